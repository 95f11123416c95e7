"""The study that `audit` runs: an arm for each of the table's own columns of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.sections import ScoreRule
from haspi_assets.corpora.user_files.labels import classes_in, is_binary
from haspi_assets.corpora.user_files.scores import score_column
from haspi_assets.errors import InputError, suggestion
from haspi_assets.study_file.inferring import arm_names, label_rules, read_columns
from haspi_assets.study_file.loading import Settings, validate
from haspi_assets.study_file.registry import Request
from haspi_assets.study_file.requirements import refuse_unknown_names, requirement_of
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.cells import canonical, cell_text, distinct, number_of, plain_numbers
from haspi_assets.tables.numbers import with_points

KEYS_OF_A_COLUMN = ("text", "id", "cluster", "weight")


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """The options of the command `audit`, which are also the keywords of the function."""

    truth: str
    predicted: Sequence[str]
    groups: Sequence[str]
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    truth_at_least: float | None = None
    predicted_positive: Sequence[str] = ()
    confidence: str | None = None
    threshold: float | None = None
    unknown_group: Sequence[str] = ()
    require: Sequence[str | Settings] = ()
    primary: str | Settings | None = None
    slices: bool = False
    exclusive: bool = False

    @property
    def columns(self) -> list[str]:
        return [self.truth, *self.predicted, *filter(None, [self.confidence]), *self.groups]

    def columns_with(self, corpus: Settings) -> list[str]:
        """All the columns that an audit reads, with those that these keys of a study's `corpus` name."""
        return [*self.columns, *filter(None, map(corpus.get, KEYS_OF_A_COLUMN)), *corpus.get("keep", ())]

    def request(self, path: Path, name: str, corpus: Settings) -> Request:
        """The study to run in a home. `corpus` has further keys of the study's section of that name."""
        table = read_columns(path, self.columns_with(corpus), corpus)
        labels = self.labels(path, table)
        arms = self.on_one_scale(path, table, self.arms(path, table, labels))
        return Request(self.study(path.resolve(), name, labels, arms, corpus), "", {})

    def labels(self, path: Path, table: pd.DataFrame) -> Settings:
        return label_rules(path, table[self.truth], self.positive, self.negative, self.truth_at_least)

    def arms(self, path: Path, table: pd.DataFrame, labels: Settings) -> Settings:
        """The study's arms, still without `path`. One column is the arm `predictions`; several keep their names."""
        if self.confidence and len(self.predicted) != 1:
            raise InputError(
                "--confidence goes with one column of --predicted. "
                "Audit each model on its own, or leave --confidence out."
            )
        columns, threshold = list(dict.fromkeys(self.predicted)), 0.5 if self.threshold is None else self.threshold
        return {
            name: {"method": "scores", "scores": self._scores(path, table, column, labels), "threshold": threshold}
            for name, column in zip(["predictions"] if len(columns) == 1 else arm_names(columns), columns, strict=True)
        }

    def on_one_scale(self, path: Path, table: pd.DataFrame, arms: Settings) -> Settings:
        """Refuse one threshold for scores on different scales, and keep it from arms whose values are 0 and 1."""
        if self.threshold is None or len(arms) == 1:
            return arms
        rules = {name: ScoreRule(**next(iter(arm["scores"].values()))) for name, arm in arms.items()}
        columns = {name: score_column(path, table, rule) for name, rule in rules.items()}
        scores = {name: values for name, values in columns.items() if not values.isin([0, 1]).all()}
        arm_by_scale = {bool(values.between(0, 1).all()): name for name, values in scores.items()}
        if len(arm_by_scale) > 1:
            raise InputError(
                f"{arm_by_scale[True]!r} has scores from 0 to 1 and {arm_by_scale[False]!r} has others, so one "
                "threshold cannot be for both. Compare their verdicts, or give each its own in a study."
            )
        return {name: arm if name in scores else arm | {"threshold": 0.5} for name, arm in arms.items()}

    def group_rules(self) -> Settings:
        unknown = {"unknown": list(self.unknown_group)} if self.unknown_group else {}
        return {group: {"column": group} | unknown for group in self.groups}

    def study(self, path: Path, name: str, labels: Settings, arms: Settings, corpus: Settings) -> Study:
        if not (self.groups or self.slices):
            raise InputError("Name a column of groups with --group, or search for them with --slices.")
        if self.slices and not (self.groups or corpus.get("text") or corpus.get("keep")):
            raise InputError("--slices needs something to search in: --text, --keep or --group.")
        settings = {
            "name": name,
            "description": f"An audit of the predictions in {path.name}.",
            "corpus": {"path": str(path), "labels": labels} | corpus | {"exclusive": self.exclusive or None},
            "groups": self.group_rules(),
            "arms": {name: arm | {"path": str(path)} for name, arm in arms.items()},
            "slices": self.slices,
            **({} if self.primary is None else {"primary": self.primary}),
            "require": [requirement_of(entry) if isinstance(entry, str) else entry for entry in self.require],
        }
        refuse_unknown_names(study := validate(settings, "audit"))
        return study

    def _scores(self, path: Path, table: pd.DataFrame, name: str, labels: Settings) -> Settings:
        """For each label, the rule that reads its scores from the column `name`."""
        cells, column = table[name], {"column": name}
        if self.confidence and not self.predicted_positive:
            raise InputError(
                "--confidence is that of a winning class. Say which class counts with --predicted-positive."
            )
        if self.predicted_positive and len(labels) == 1:
            if set(map(canonical, self.predicted_positive)).isdisjoint(
                map(canonical, found := classes_in(path, cells))
            ):
                wanted = self.predicted_positive[0]
                raise InputError(f"{path}: column {name!r} never holds {wanted!r}. {suggestion(wanted, found)}")
            confidence = {"confidence": self.confidence} if self.confidence else {}
            return dict.fromkeys(labels, column | {"positive": list(self.predicted_positive)} | confidence)
        if self.threshold and self.threshold > 1 and cell_text(cells.iloc[0]).strip().endswith("%"):
            raise InputError(f"{path}: column {name!r} holds percentages. Give the threshold {self.threshold / 100:g}.")
        plain = plain_numbers(cells := with_points(path, cells))
        if plain is not None and len(first := plain.head(20 * limits.LABELS).unique()) > limits.LABELS:
            cells = pd.Series([plain.min(), plain.max(), *first[: limits.LABELS]])  # they are no classes
        values = set(map(canonical, distinct(cells)[1])) - {""}
        numbers = [number_of(value) for value in values]
        # Where the truth is yes/no too, --positive says which of the two counts, in both columns.
        named = (
            [*self.positive, *self.negative] if self.negative else self.positive and classes_in(path, table[self.truth])
        )
        yes_no = len(labels) == 1 and is_binary(list(values)) and not (self.positive and is_binary(list(named)))
        classes = set(map(canonical, [*distinct(table[self.truth])[1], *self.positive]))
        names_classes = values <= classes and all("positive" in rule for rule in labels.values())
        if self.threshold is None and not yes_no and names_classes and not self.predicted_positive:
            return {label: column | {"positive": rule["positive"]} for label, rule in labels.items()}
        if len(labels) > 1:
            such = f", such as {min(values - classes)!r}" if 0 < len(values - classes) < 5 else ""
            raise InputError(
                f"{path}: column {self.truth!r} has the classes {', '.join(list(labels)[:6])}, and column "
                f"{name!r} holds other values{such}. Say which class it predicts with --positive, and if some "
                "rows are unlabelled, which is --negative."
            )
        if values and all(number is None for number in numbers):
            raise InputError(
                f"{path}: column {name!r} holds classes, such as {cells.iloc[0]!r}. Say which count with "
                "--predicted-positive."
            )
        if self.threshold is None and not all(number is None or 0 <= number <= 1 for number in numbers):
            raise InputError(f"{path}: column {name!r} holds scores outside 0 to 1. Give their --threshold.")
        return dict.fromkeys(labels, column)
