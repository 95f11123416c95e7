"""The kinds of arm in a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from haspi_assets import limits
from haspi_assets.models.heads import HEADS
from haspi_assets.models.pairs import PAIR_SETS
from haspi_assets.study.any_arm import AnyArm
from haspi_assets.study.fields import Count, Section, Strings, distinct, listed, one_of, split_reference
from haspi_assets.study.given_arms import PretrainedArm, ScoresArm

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
LEARNED_DEPTH = 0.67
PAIR_KEYS = ("match", "margin", "instance_weighting")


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


def _head(name: str) -> str:
    if ".py" in name:
        split_reference(name)
    else:
        one_of(name, ["mean", *HEADS], "head")
    return name


def _loss(reference: str) -> str:
    split_reference(reference)
    return reference


class FrozenArm(AnyArm):
    method: Literal["frozen"]
    head: Annotated[str, AfterValidator(_head)] = "mean"
    encoders: Strings | None = None
    layers: Annotated[int, Field(strict=True, ge=1)] | Annotated[float, Field(gt=0, le=1)] | Literal["all"] | None = (
        None
    )
    c: Positive = 0.5
    components: Count = 512
    d: NotNegative = 0.1
    epochs: Count = 8
    learning_rate: Positive = 1e-3
    batch_size: Count = 64
    weight_decay: NotNegative = 0.01
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    options: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        if idle := sorted(self.idle_keys & self.model_fields_set):
            raise ValueError(f"`{idle[0]}` has no effect on the head {self.head}")
        if self.head in HEADS:
            HEADS[self.head].check_options(self.options)
        return self

    @property
    def depth(self) -> float | None:
        """The layers that run; None for all. Learned heads did better on validation without the last third."""
        if self.layers is None and self.reads == "token_states":
            return LEARNED_DEPTH
        is_whole = isinstance(self.layers, float) and self.layers == 1
        return None if isinstance(self.layers, str) or is_whole else self.layers

    @property
    def reads(self) -> str:
        """The stage whose cache the head is fitted on."""
        if self.head == "mean":
            return "features"
        return HEADS[self.head].reads if self.head in HEADS else "token_states"

    @property
    def idle_keys(self) -> set[str]:
        learning = {"epochs", "learning_rate", "batch_size", "weight_decay", "dropout", "options"}
        if self.head == "mean":
            return learning
        return {"components", "d", *(("layers", "c") if self.reads == "policy_states" else ())}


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
    lambdas: Annotated[
        list[NotNegative],
        BeforeValidator(listed),
        AfterValidator(distinct),
        Field(min_length=1, max_length=limits.GRID),
    ] = [0.01, 0.05, 0.1, 0.5]


class FinetuneArm(Training, AnyArm):
    method: Literal["finetune"]
    encoders: Strings | None = None
    pairs: Annotated[str | list[tuple[str, str]] | None, BeforeValidator(_pairs)] = None
    loss: Annotated[str, AfterValidator(_loss)] | None = None
    options: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _pair_keys_have_an_effect(self) -> Self:
        if self.pairs is None and (idle := [key for key in PAIR_KEYS if key in self.model_fields_set]):
            raise ValueError(f"`{idle[0]}` has no effect without `pairs`")
        if self.pairs and self.loss:
            raise ValueError("λ weighs one extra loss: give `pairs` or `loss`, not both")
        if "lambdas" in self.model_fields_set and not self.strengths:
            raise ValueError("`lambdas` has no effect without `pairs` or `loss`")
        if self.options and not self.loss:
            raise ValueError("`options` has no effect without `loss`")
        if self.instance_weighting and self.match == "standalone":
            raise ValueError("`instance_weighting` counts pairs in documents: set `match` to word_piece or whole_word")
        return self

    @property
    def strengths(self) -> tuple[float, ...]:
        return tuple(sorted(self.lambdas)) if self.pairs or self.loss else ()


Arm = Annotated[FrozenArm | FinetuneArm | PretrainedArm | ScoresArm, Field(discriminator="method")]


def with_training_defaults(arm: Any, defaults: dict[str, Any]) -> Any:
    if not (isinstance(arm, dict) and arm.get("method") == "finetune"):
        return arm
    idle = () if arm.get("pairs") else PAIR_KEYS if arm.get("loss") else (*PAIR_KEYS, "lambdas")
    return {key: value for key, value in defaults.items() if key not in idle} | arm
