"""The sections of a study file that say how results are judged: `fairness`, `margins` and `require`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from haspi_assets.study.fields import Count, Section, Strings, one_of

_PERFORMANCE = ("auroc", "auprc", "f1", "precision", "recall", "macro_f1", "micro_f1")
_GAPS = ("dpd", "eod", "tpr_gap", "fpr_gap", "mean_dpd")
_FAIRNESS = (*_GAPS, "di", "base_rate_gap", "worst_eod", "subgroup_auc", "bpsn_auc", "bnsp_auc")
_FAITHFULNESS = [
    f"{kind}{name}" for kind in ("", "aopc_", "normalised_aopc_") for name in ("sufficiency", "comprehensiveness")
]
TABLE_OF_METRIC = (
    dict.fromkeys(_PERFORMANCE, "performance")
    | dict.fromkeys(_FAIRNESS, "fairness")
    | dict.fromkeys(_FAITHFULNESS, "faithfulness")
    | dict.fromkeys(["token_f1", "iou_f1", "pooled_auroc"], "plausibility")
    | dict.fromkeys(["flip_rate", "mean_score_change", "mean_absolute_score_change"], "counterfactuals")
)
_COMPARED = ("auroc", "f1", "macro_f1", *_GAPS, *_FAITHFULNESS)
Margin = Annotated[float, Field(gt=0)]


class FairnessSection(Section):
    draws: Annotated[int, Field(ge=100, le=100_000)] = 10_000
    min_group: Count = 30
    min_positives: Count = 30
    reliable_labels: Strings | None = None


class MarginsSection(Section):
    performance: Margin = 0.02
    fairness: Margin = 0.05
    faithfulness: Margin = 0.02


def _metric(name: str) -> str:
    one_of(name.lower(), TABLE_OF_METRIC, "metric")
    return name.lower()


class Requirement(Section):
    metric: Annotated[str, AfterValidator(_metric)]
    arm: str | None = None
    encoder: str | None = None
    split: str | None = None
    label: str | None = None
    axis: str | None = None
    group: str | None = None
    explainer: str | None = None
    removal: Literal["mask", "delete"] | None = None
    top_fraction: float | None = None
    rationale_rule: Literal["majority", "union"] | None = None
    min: float | None = None
    max: float | None = None
    no_worse_than_reference_by: Annotated[float, Field(ge=0)] | None = None
    interval: bool = False
    reliable_only: bool = False

    @model_validator(mode="after")
    def _has_one_kind_of_limit(self) -> Self:
        if (self.min is None and self.max is None) == (self.no_worse_than_reference_by is None):
            raise ValueError("give `min`, `max` or both, or else `no_worse_than_reference_by`")
        if self.no_worse_than_reference_by is not None:
            one_of(self.metric, _COMPARED, "comparison with the reference on")
        return self

    @property
    def table(self) -> str:
        return TABLE_OF_METRIC[self.metric] if self.no_worse_than_reference_by is None else "comparisons"

    @property
    def sentence(self) -> str:
        limits = {"at least": self.min, "at most": self.max}
        limits["no worse than the reference's by more than"] = self.no_worse_than_reference_by
        skipped = {"metric", "min", "max", "no_worse_than_reference_by", "interval", "reliable_only"}
        where = ", ".join(
            f"{key} {value}" for key, value in self.model_dump(exclude=skipped, exclude_none=True).items()
        )
        limit = " and ".join(f"{words} {number:g}" for words, number in limits.items() if number is not None)
        sentence = f"{self.metric} {limit} over its whole interval" if self.interval else f"{self.metric} {limit}"
        return f"{sentence} ({where})" if where else sentence
