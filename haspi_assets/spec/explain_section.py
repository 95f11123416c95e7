"""The `explain` section of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.sections import Count, Section, Strings, distinct, listed, one_of

OUTCOMES = {
    "true_positive": (True, True),
    "false_positive": (False, True),
    "false_negative": (True, False),
    "true_negative": (False, False),
}
"""Each outcome's truth and prediction."""


def _known_explainers(names: list[str]) -> list[str]:
    for name in names:
        one_of(name, EXPLAINERS, "explainer")
    return names


def _outcome(name: str) -> str:
    name = name.lower().replace(" ", "_").removesuffix("s")
    one_of(name, OUTCOMES, "outcome")
    return name


def _word_for(word: str, meaning: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: meaning if value == word else value)


class Where(Section):
    split: Strings | None = None
    axis: str | None = None
    group: str | None = None
    outcome: Annotated[str, AfterValidator(_outcome)] | None = None
    label: str | None = None

    @model_validator(mode="after")
    def _label_needs_outcome(self) -> Self:
        if self.label and not self.outcome:
            raise ValueError("`label` says whose `outcome` counts, and there is none")
        return self


class ExplainSection(Section):
    explainers: Annotated[Strings, AfterValidator(_known_explainers)] = ["exact"]
    documents: Annotated[Count | None, _word_for("all", None)] = 200
    models: Literal["selected", "all"] = "selected"
    where: Where = Where()
    background: Annotated[int, Field(ge=0, le=100), _word_for("mask", 0)] = 0
    coalitions: Annotated[int, Field(ge=2, le=100_000)] = 512
    steps: Annotated[int, Field(ge=1, le=2000)] = 50
    baseline: Literal["mask", "zero"] = "mask"
    gradient: Literal["signed", "norm"] = "signed"
    top_fractions: Annotated[
        list[Annotated[float, Field(gt=0, le=1)]],
        BeforeValidator(listed),
        AfterValidator(distinct),
        Field(min_length=1),
    ] = [0.01, 0.05, 0.1]
    normalised_aopc: bool = False
    beam: Count = 5

    def options_of(self, explainer: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in EXPLAINERS[explainer].options}
