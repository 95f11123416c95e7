"""What every kind of arm has, and what the rest of a study file asks of it."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haspi_assets import limits
from haspi_assets.auditing.gaps.registry import MINIMISED
from haspi_assets.corpora.sections import CorpusSection
from haspi_assets.models.fixes.interventions import INTERVENTIONS, Access
from haspi_assets.sections import Section, choice_of, distinct, listed
from haspi_assets.study_file.swap_terms import SwapTerms

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


Share = Annotated[float, Field(gt=0, le=1)]


class Costs(Section):
    fp: Positive
    fn: Positive

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        names = {"false_positive": "fp", "false_alarm": "fp", "false_negative": "fn", "miss": "fn"}
        values = {names.get(key, key): own for key, own in values.items()} if isinstance(values, dict) else values
        return super()._known_keys(values)  # type: ignore[operator]


class OperatingPoint(Section):
    fpr: Annotated[float, Field(gt=0, lt=1)] | None = None
    precision: Share | None = None
    recall: Share | None = None
    costs: Costs | None = None

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of `fpr`, `precision`, `recall` and `costs: {fp: 1, fn: 5}`")
        return self

    @property
    def goal(self) -> tuple[str, float]:
        [given] = self.model_dump(exclude_none=True).items()
        return ("costs", self.costs.fn / self.costs.fp) if self.costs else given


class Select(Section):
    minimise: Annotated[str, choice_of(MINIMISED, "gap to minimise called")] = "fpr_gap"
    f1_within: Annotated[float, Field(ge=0, lt=1)] = 0.02
    axis: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            values = {"minimise" if key == "minimize" else key: own for key, own in values.items()}
        return super()._known_keys(values)  # type: ignore[operator]


Amounts = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]],
    BeforeValidator(listed),
    AfterValidator(distinct),
    Field(min_length=1, max_length=limits.GRID),
]


class AnyArm(Section):
    method: str
    intervention: Annotated[str, choice_of(INTERVENTIONS, "intervention")] | None = None
    axis: str | None = None
    amount: Share = 1.0
    """How far to go from the plain arm towards the full intervention."""
    amounts: Amounts | None = None
    select: Select | None = None
    terms: SwapTerms | None = None
    parity: Literal["dpd", "tpr_gap", "fpr_gap"] = "dpd"
    operating_point: OperatingPoint | None = None

    @model_validator(mode="after")
    def _intervention_applies(self) -> Self:
        given = {"axis": self.axis, "amount": self.amount != 1, "amounts": self.amounts}
        if not self.intervention and (idle := [key for key, own in given.items() if own]):
            raise ValueError(f"`{idle[0]}` has no effect without `intervention`")
        if "parity" in self.model_fields_set and self.access is not Access.THRESHOLDS:
            raise ValueError("`parity` goes with `intervention: group_thresholds`")
        if self.terms and (self.axis or self.access is not Access.TEXTS):
            raise ValueError("`terms` goes with `intervention: counterfactual_training`, in place of an `axis`")
        if self.access and self.access not in self.offers:
            raise ValueError(f"`{self.intervention}` {self.access.value}")
        if self.retunes and "threshold" in self.model_fields_set:
            raise ValueError(f"`{self.retunes}` would retune the `threshold` that you gave: remove one of them")
        return self

    @model_validator(mode="after")
    def _has_one_grid(self) -> Self:
        if self.amounts and (self.amount != 1 or self.loss_weights):
            raise ValueError(f"give `amounts` or {'`lambdas`' if self.loss_weights else '`amount`'}, not both")
        if self.selects and len(self.strengths) < 2:
            raise ValueError("`select` needs something to choose from: `amounts`, or `lambdas` with `pairs` or `loss`")
        return self

    @property
    def access(self) -> Access | None:
        return INTERVENTIONS[self.intervention].access if self.intervention else None

    @property
    def loss_weights(self) -> list[float]:
        """Its λ."""
        return []

    @property
    def selects(self) -> Select | None:
        """By F1 alone the least amount would always win, so a grid of them is never without a gap to go by."""
        usual = Select(minimise=self.parity) if self.access is Access.THRESHOLDS else Select()
        return self.select or (usual if self.amounts else None)

    @property
    def strengths(self) -> tuple[float, ...]:
        """Its grid. A choice by fairness is against the plain model, which is the strength 0."""
        return tuple(sorted({*(self.amounts or self.loss_weights), *[0.0] * bool(self.selects)}))

    @property
    def retunes(self) -> str | None:
        """The key that sets its thresholds after the model has."""
        if self.access is Access.THRESHOLDS:
            return self.intervention
        return "operating_point" if self.operating_point else None

    @property
    def offers(self) -> set[Access]:
        """What an intervention can change in it."""
        return {Access.THRESHOLDS}

    @property
    def fitted_on(self) -> list[str]:
        """The splits, other than test, that it needs."""
        return ["validation"] if self.retunes else []

    @property
    def named_labels(self) -> list[str]:
        """Those that the corpus has to have."""
        return []

    @property
    def reads_texts(self) -> bool:
        return True

    @property
    def reads_tokens(self) -> bool:
        """Whether explainers hide its encoder's tokens, rather than words."""
        return self.reads_texts

    @property
    def reads_windows(self) -> bool:
        return True

    def encoders_among(self, listed: Sequence[str]) -> list[str | None]:
        """From the study's `encoders`. An arm that has none gives the one encoder None."""
        return [None]

    def objection_to(self, corpus: CorpusSection, *, folds: bool) -> str | None:
        return None

    def fingerprinted(self) -> dict[str, Any]:
        """What shapes its model. Encoders and files count by content, and the intervention where it acts."""
        return self.model_dump(mode="json", exclude={"encoders", "model", "path", *AnyArm.model_fields} - {"method"})
