"""The study that `audit` runs: one arm, which is the table's own column of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.cells import canonical, each, number_of, plain_numbers
from haspi_assets.corpora.labels import classes_in, is_binary
from haspi_assets.corpora.numbers import with_points
from haspi_assets.errors import InputError, suggestion
from haspi_assets.spec.drafting import label_rules, read_columns
from haspi_assets.spec.loading import Settings, validate
from haspi_assets.spec.registry import Request
from haspi_assets.spec.requirements import refuse_unknown_names, requirement_of


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The command's options."""

    truth: str
    predicted: str
    groups: Sequence[str]
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    truth_at_least: float | None = None
    predicted_positive: Sequence[str] = ()
    confidence: str | None = None
    threshold: float | None = None
    unknown_group: Sequence[str] = ()
    require: Sequence[str] = ()

    def request(self, path: Path, name: str, corpus: Settings) -> Request:
        """`corpus` has further keys of that section."""
        table = read_columns(path, [self.truth, self.predicted, self.confidence, *self.groups], corpus)
        labels = label_rules(path, table[self.truth], self.positive, self.negative, self.truth_at_least)
        arm = {
            "method": "scores",
            "path": str(path.resolve()),
            "scores": self._scores(path, table, labels),
            "threshold": 0.5 if self.threshold is None else self.threshold,
        }
        unknown = {"unknown": list(self.unknown_group)} if self.unknown_group else {}
        settings = {
            "name": name,
            "description": f"An audit of the predictions in {path.name}.",
            "corpus": {"path": arm["path"], "labels": labels} | corpus,
            "groups": {group: {"column": group} | unknown for group in self.groups},
            "arms": {"predictions": arm},
            "require": [requirement_of(text) for text in self.require],
        }
        refuse_unknown_names(study := validate(settings, "audit"))
        return Request(study, "", {})

    def _scores(self, path: Path, table: pd.DataFrame, labels: Settings) -> Settings:
        cells, column = table[self.predicted], {"column": self.predicted}
        if self.confidence and not self.predicted_positive:
            raise InputError(
                "--confidence is that of a winning class. Say which class counts with --predicted-positive."
            )
        if self.predicted_positive and len(labels) == 1:
            if set(map(canonical, self.predicted_positive)).isdisjoint(
                map(canonical, found := classes_in(path, cells))
            ):
                wanted = self.predicted_positive[0]
                raise InputError(
                    f"{path}: column {self.predicted!r} never holds {wanted!r}. {suggestion(wanted, found)}"
                )
            confidence = {"confidence": self.confidence} if self.confidence else {}
            return dict.fromkeys(labels, column | {"positive": list(self.predicted_positive)} | confidence)
        if (plain := plain_numbers(cells := with_points(path, cells))) is not None and plain.nunique() > limits.LABELS:
            cells = pd.concat(
                [plain.drop_duplicates().head(limits.LABELS + 1), plain.agg(["min", "max"])]
            )  # no classes
        values = set(each(cells, canonical)) - {""}
        numbers = [number_of(value) for value in values]
        # Where the truth is yes/no too, --positive says which of the two counts, in both columns.
        named = (
            [*self.positive, *self.negative] if self.negative else self.positive and classes_in(path, table[self.truth])
        )
        yes_no = len(labels) == 1 and is_binary(list(values)) and not (self.positive and is_binary(list(named)))
        classes = {*each(table[self.truth], canonical), *map(canonical, self.positive)}
        names_classes = values <= classes and all("positive" in rule for rule in labels.values())
        if self.threshold is None and not yes_no and names_classes and not self.predicted_positive:
            return {label: column | {"positive": rule["positive"]} for label, rule in labels.items()}
        if len(labels) > 1:
            raise InputError(
                f"{path}: column {self.truth!r} has the classes {', '.join(list(labels)[:6])}, and column "
                f"{self.predicted!r} holds other values. Say which class it predicts with --positive, and if some "
                "rows are unlabelled, which is --negative."
            )
        if values and all(number is None for number in numbers):
            raise InputError(
                f"{path}: column {self.predicted!r} holds classes, such as {cells.iloc[0]!r}. Say which count with "
                "--predicted-positive."
            )
        if self.threshold is None and not all(number is None or 0 <= number <= 1 for number in numbers):
            raise InputError(f"{path}: column {self.predicted!r} holds scores outside 0 to 1. Give their --threshold.")
        return dict.fromkeys(labels, column)
