"""The arms that are not fitted here: a deployed model, and a table of scores."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from haspi_assets.study.any_arm import AnyArm
from haspi_assets.study.data_sections import LabelRule
from haspi_assets.study.fields import Strings, Word


class PretrainedArm(AnyArm):
    method: Literal["pretrained"]
    model: Word
    positive: dict[str, Strings] = {}
    threshold: Annotated[float, Field(ge=0, le=1)] | dict[str, Annotated[float, Field(ge=0, le=1)]] = 0.5

    @property
    def named_labels(self) -> list[str]:
        return [*self.positive, *(self.threshold if isinstance(self.threshold, dict) else ())]


def _columns(value: Any) -> Any:
    """`{toxic: p}` is short for `{toxic: {column: p}}`."""
    if not isinstance(value, dict):
        return value
    return {label: rule if isinstance(rule, dict) else {"column": rule} for label, rule in value.items()}


class ScoresArm(AnyArm):
    method: Literal["scores"]
    path: Path
    id: str | None = None
    scores: Annotated[dict[str, LabelRule], BeforeValidator(_columns), Field(min_length=1)]
    threshold: float | dict[str, float] | None = None
    columns: list[str] | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    @property
    def named_labels(self) -> list[str]:
        return [*self.scores, *(self.threshold if isinstance(self.threshold, dict) else ())]

    @property
    def thresholds(self) -> dict[str, float | None]:
        """None where it is left to validation."""
        given = self.threshold if isinstance(self.threshold, dict) else dict.fromkeys(self.scores, self.threshold)
        return {label: given.get(label) for label in self.scores}
