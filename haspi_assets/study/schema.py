"""The study file. docs/study-file.md explains each key."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from haspi_assets.corpora.lexicons import KEYWORDS
from haspi_assets.corpora.sources import SOURCES
from haspi_assets.errors import suggestion

SPLITS = ("train", "validation", "test")


def slug(name: str) -> str:
    """The name in the characters that Dagster allows."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}", name):
        raise ValueError(f"{name!r} is no valid name: use up to 80 ASCII letters, digits, '_', '-' and '.'")
    return name


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _label_rules(value: Any) -> Any:
    """`[toxic]` is short for `{toxic: {column: toxic}}`."""
    value = _listed(value)
    if isinstance(value, list):
        value = {str(name): {} for name in value}
    if not isinstance(value, dict):
        return value
    return {name: {"column": name} | rule if isinstance(rule, dict) else rule for name, rule in value.items()}


def _one_of(word: str, choices: Iterable[str], kind: str) -> None:
    if word not in (known := list(choices)):
        raise ValueError(f"there is no {kind} {word!r}. {suggestion(word, known)}")


Name = Annotated[str, AfterValidator(_valid_name)]
Word = Annotated[str, Field(pattern=r"\S")]
Strings = Annotated[list[Word], BeforeValidator(_listed), AfterValidator(_distinct), Field(min_length=1)]
Count = Annotated[int, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return values


class LabelRule(Section):
    column: str
    positive: Annotated[list[bool | int | float | str], BeforeValidator(_listed), Field(min_length=1)] | None = None
    at_least: float | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.positive is not None and self.at_least is not None:
            raise ValueError("give either `positive` or `at_least`, not both")
        return self


class GroupRule(Section):
    column: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    keywords: str | Strings | dict[str, str | Strings] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.column is None) == (self.keywords is None):
            raise ValueError("give either `column` or `keywords`")
        if self.separator and self.column is None:
            raise ValueError("`separator` goes with `column`")
        for words in self.keywords.values() if isinstance(self.keywords, dict) else [self.keywords]:
            if isinstance(words, str):
                _one_of(words, KEYWORDS, "built-in keyword list (write your own words in [brackets])")
        return self

    def word_lists(self, axis: str) -> dict[str, list[str]]:
        """Each group's keywords. A single list makes one group, named after the list or else the axis."""
        if self.keywords is None:
            return {}
        lists = self.keywords
        if not isinstance(lists, dict):
            lists = {lists if isinstance(lists, str) else axis: lists}
        return {name: list(KEYWORDS[words]) if isinstance(words, str) else words for name, words in lists.items()}


class TableFile(Section):
    path: Path | None = None
    text: str | None = None
    labels: Annotated[dict[str, LabelRule], BeforeValidator(_label_rules)] = {}
    id: str | None = None
    cluster: str | None = None
    columns: list[str] | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    limit: Count | None = None


class CorpusSection(TableFile):
    source: str | None = None
    data_dir: Path | None = None
    split: str | None = None

    @model_validator(mode="after")
    def _file_or_source(self) -> Self:
        if self.source is None:
            if missing := [key for key in ("path", "text", "labels") if not getattr(self, key)]:
                raise ValueError(f"`{missing[0]}` is missing. Give `path`, `text` and `labels`, or a `source`")
            if self.data_dir:
                raise ValueError("--data-dir holds a built-in source's files, but this corpus has a `path`")
            return self
        _one_of(self.source, SOURCES, "source")
        if extra := [
            key for key in ("path", "text", "labels", "id", "cluster", "split", "columns") if getattr(self, key)
        ]:
            raise ValueError(f"a built-in `source` knows its own columns: remove `{extra[0]}`")
        return self

    @property
    def label_names(self) -> list[str]:
        return list(SOURCES[self.source].labels if self.source else self.labels)


class EvaluateSection(TableFile):
    path: Path
    groups: dict[str, GroupRule] = {}


class FrozenArm(Section):
    method: Literal["frozen"]
    head: Literal["mean"] = "mean"
    encoders: Strings | None = None
    components: Count = 512
    c: Annotated[float, Field(gt=0)] = 0.5
    d: Annotated[float, Field(ge=0)] = 0.1


Arm = FrozenArm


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
        BeforeValidator(_listed),
        AfterValidator(_distinct),
        Field(min_length=1),
    ] = [42]
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]
    reference: str | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    truncation: Literal["head", "head_tail"] = "head"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    fairness: FairnessSection = FairnessSection()
    base_dir: Path = Path()
    """Where relative encoder folders are looked for: the study file's own folder."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for section, names in {"arms": list(self.arms), "evaluate": self.splits}.items():
            if len({slug(name).lower() for name in names}) < len(names):
                raise ValueError(f"{section}: these need distinct names: {', '.join(names)}")
        for name in self.arms:
            if not self.encoders_of(name):
                raise ValueError(f"arms.{name} needs an encoder: list one under `encoders`")
        if self.reference is not None:
            _one_of(self.reference, self.arms, "reference arm")
        for label in self.fairness.reliable_labels or []:
            _one_of(label, self.corpus.label_names, "label for fairness.reliable_labels called")
        for name, file in self.evaluate.items():
            for label in file.labels:
                _one_of(label, self.corpus.label_names, f"label in the corpus for evaluate.{name} called")
            if self.corpus.source and not (file.text and file.labels):
                raise ValueError(f"evaluate.{name} needs `text` and `labels`")
        return self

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
