"""The kinds of arm in a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haspi_assets.models.pairs import PAIR_SETS
from haspi_assets.study.fields import Count, Section, Strings, distinct, listed, one_of

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
PAIR_KEYS = ("match", "margin", "instance_weighting", "lambdas")


def _pairs(value: Any) -> Any:
    """A built-in set's name, or pairs written as `[high, low]` or `high/low`."""
    if isinstance(value, str):
        one_of(value, PAIR_SETS, "pair set")
    if not isinstance(value, list):
        return value
    pairs = []
    for pair in value:
        words = pair.split("/") if isinstance(pair, str) else pair
        words = [str(word).strip() for word in words] if isinstance(words, list) else []
        if len(words) != 2 or not all(words) or words[0].lower() == words[1].lower():
            raise ValueError(f"{pair!r} is no pair: write two different words, as in kind/cruel")
        pairs.append(tuple(words))
    if not pairs:
        raise ValueError("the list of pairs is empty")
    return distinct(pairs)


class AnyArm(Section):
    intervention: Literal["leace", "conditional_leace", "reweighting", "group_thresholds"] | None = None
    axis: str | None = None
    parity: Literal["dpd", "tpr_gap", "fpr_gap"] = "dpd"

    @model_validator(mode="after")
    def _intervention_applies(self) -> Self:
        if self.axis and not self.intervention:
            raise ValueError("`axis` has no effect without `intervention`")
        if "parity" in self.model_fields_set and self.intervention != "group_thresholds":
            raise ValueError("`parity` goes with `intervention: group_thresholds`")
        if "leace" in str(self.intervention) and getattr(self, "head", None) != "mean":
            raise ValueError("LEACE folds into a linear head: it needs `method: frozen` and `head: mean`")
        return self


class FrozenArm(AnyArm):
    method: Literal["frozen"]
    head: Literal["mean"] = "mean"
    encoders: Strings | None = None
    components: Count = 512
    c: Positive = 0.5
    d: NotNegative = 0.1


class Training(Section):
    """The keys of a fine-tuned arm that the study's `finetune` section can set for all of them."""

    objective: Literal["bce", "chi2"] = "bce"
    epochs: Count = 3
    learning_rate: Positive = 2e-5
    batch_size: Count = 8
    weight_decay: NotNegative = 0.01
    lora: Annotated[Count | None, BeforeValidator(lambda rank: {"True": 16, "False": None}.get(str(rank), rank))] = None
    group_by_length: bool = True
    compile: bool | None = None
    c: Positive = 0.5
    d: NotNegative = 0.1
    match: Literal["word_piece", "whole_word", "standalone"] = "standalone"
    margin: float = 0.5
    instance_weighting: bool = False
    lambdas: Annotated[list[NotNegative], BeforeValidator(listed), AfterValidator(distinct), Field(min_length=1)] = [
        0.01,
        0.05,
        0.1,
        0.5,
    ]


class FinetuneArm(Training, AnyArm):
    method: Literal["finetune"]
    encoders: Strings | None = None
    pairs: Annotated[str | list[tuple[str, str]] | None, BeforeValidator(_pairs)] = None

    @model_validator(mode="after")
    def _pair_keys_have_an_effect(self) -> Self:
        if self.pairs is None and (idle := [key for key in PAIR_KEYS if key in self.model_fields_set]):
            raise ValueError(f"`{idle[0]}` has no effect without `pairs`")
        if self.instance_weighting and self.match == "standalone":
            raise ValueError("`instance_weighting` counts pairs in documents: set `match` to word_piece or whole_word")
        return self

    @property
    def strengths(self) -> tuple[float, ...]:
        return tuple(sorted(self.lambdas)) if self.pairs else ()


Arm = Annotated[FrozenArm | FinetuneArm, Field(discriminator="method")]


def with_training_defaults(arm: Any, defaults: dict[str, Any]) -> Any:
    if not (isinstance(arm, dict) and arm.get("method") == "finetune"):
        return arm
    return {key: value for key, value in defaults.items() if arm.get("pairs") or key not in PAIR_KEYS} | arm
