"""What every kind of arm has: an optional intervention."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from haspi_assets.study.fields import Section


class AnyArm(Section):
    intervention: Literal["leace", "conditional_leace", "reweighting", "group_thresholds"] | None = None
    axis: str | None = None
    amount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far to go from the plain arm towards the full intervention."""
    parity: Literal["dpd", "tpr_gap", "fpr_gap"] = "dpd"

    @model_validator(mode="after")
    def _intervention_applies(self) -> Self:
        if not self.intervention and (self.axis or self.amount != 1):
            raise ValueError(f"`{'axis' if self.axis else 'amount'}` has no effect without `intervention`")
        if "parity" in self.model_fields_set and self.intervention != "group_thresholds":
            raise ValueError("`parity` goes with `intervention: group_thresholds`")
        if "leace" in str(self.intervention) and getattr(self, "head", None) != "mean":
            raise ValueError("LEACE folds into a linear head: it needs `method: frozen` and `head: mean`")
        if self.intervention == "reweighting" and getattr(self, "method", None) not in ("frozen", "finetune"):
            raise ValueError("`reweighting` changes training, and this arm is not trained here")
        if self.intervention == "group_thresholds" and "threshold" in self.model_fields_set:
            raise ValueError("`group_thresholds` would retune the `threshold` that you gave: remove one of them")
        return self
