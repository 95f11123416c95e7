"""`method: pretrained`: a deployed Hugging Face classifier, as it is."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from haspi_assets.sections import Strings, Word, unless_given
from haspi_assets.study_file.arms.base import AnyArm


class PretrainedArm(AnyArm):
    method: Literal["pretrained"]
    model: Word
    positive: dict[str, Strings] = {}
    threshold: Annotated[float, Field(ge=0, le=1)] | dict[str, Annotated[float, Field(ge=0, le=1)]] = 0.5
    activation: Literal["sigmoid", "softmax"] | None = unless_given()

    @property
    def named_labels(self) -> list[str]:
        return [*self.positive, *(self.threshold if isinstance(self.threshold, dict) else ())]

    def encoders_among(self, listed: Sequence[str]) -> list[str | None]:
        return [self.model]
