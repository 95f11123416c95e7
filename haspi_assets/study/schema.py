"""The study file. docs/study-file.md explains each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haspi_assets.study.arms import Arm, Training, with_training_defaults
from haspi_assets.study.data_sections import CorpusSection, EvaluateSection, GroupRule
from haspi_assets.study.explain_section import ExplainSection
from haspi_assets.study.fields import Count, Name, Section, Strings, distinct, listed, one_of, slug

SPLITS = ("train", "validation", "test")


class FairnessSection(Section):
    draws: Annotated[int, Field(ge=100, le=100_000)] = 10_000
    min_group: Count = 30
    min_positives: Count = 30
    reliable_labels: Strings | None = None


class Study(Section):
    name: Name
    description: str = ""
    corpus: CorpusSection
    groups: dict[str, GroupRule] = {}
    evaluate: dict[Name, EvaluateSection] = {}
    encoders: Strings | None = None
    seeds: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**31)]],
        BeforeValidator(listed),
        AfterValidator(distinct),
        Field(min_length=1),
    ] = [42]
    finetune: Training = Training()
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]
    reference: str | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    truncation: Literal["head", "head_tail"] = "head"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    fairness: FairnessSection = FairnessSection()
    explain: ExplainSection = ExplainSection()
    base_dir: Path = Path()
    """Where relative encoder folders are looked for: the study file's own folder."""

    @model_validator(mode="before")
    @classmethod
    def _apply_finetune_section(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and all(isinstance(values.get(key), dict) for key in ("arms", "finetune"))):
            return values
        return values | {
            "arms": {name: with_training_defaults(arm, values["finetune"]) for name, arm in values["arms"].items()}
        }

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for section, names in {"arms": list(self.arms), "evaluate": self.splits}.items():
            if len({slug(name).lower() for name in names}) < len(names):
                raise ValueError(f"{section}: these need distinct names: {', '.join(names)}")
        for name in self.arms:
            if not self.encoders_of(name):
                raise ValueError(f"arms.{name} needs an encoder: list one under `encoders`")
        if self.reference is not None:
            one_of(self.reference, self.arms, "reference arm")
        for label in self.fairness.reliable_labels or []:
            one_of(label, self.corpus.label_names, "label for fairness.reliable_labels called")
        for name, file in self.evaluate.items():
            for label in file.labels:
                one_of(label, self.corpus.label_names, f"label in the corpus for evaluate.{name} called")
            if self.corpus.source and not (file.text and file.labels):
                raise ValueError(f"evaluate.{name} needs `text` and `labels`")
        return self

    @model_validator(mode="after")
    def _where_can_be_met(self) -> Self:
        where = self.explain.where
        for split in where.split or []:
            one_of(split, self.result_splits, "split for explain.where called")
        if where.axis:
            one_of(
                where.axis,
                {axis: None for split in self.splits for axis in self.groups_of(split)},
                "axis for explain.where called",
            )
        if where.label:
            one_of(where.label, self.corpus.label_names, "label for explain.where called")
        return self

    @property
    def reference_arm(self) -> str:
        return self.reference or next(iter(self.arms))

    @property
    def splits(self) -> list[str]:
        return [*SPLITS, *self.evaluate]

    @property
    def result_splits(self) -> list[str]:
        return ["test", *self.evaluate]

    def encoders_of(self, arm: str) -> list[str]:
        return self.arms[arm].encoders or self.encoders or []

    def groups_of(self, split: str) -> dict[str, GroupRule]:
        """The study's axes; for a file under `evaluate`, its own as well."""
        return self.groups | self.evaluate[split].groups if split in self.evaluate else self.groups
