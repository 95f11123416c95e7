"""What the cells of a label column mean."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.sections import LabelRule, TableFile
from haspi_assets.corpora.votes import Votes
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import (
    MISSING,
    ClassNumber,
    as_list,
    canonical,
    cell_text,
    coded,
    counted,
    distinct,
    each,
    items_of,
    named,
    number_of,
)
from haspi_assets.tables.numbers import with_points
from haspi_assets.tables.paths import unpacked
from haspi_assets.text import is_short

UNLABELLED = "unlabelled"
_LISTED = 8

Counts = list[tuple[Any, int]]
"""A column's different cells, each with its number of rows."""


def holds(items: Sequence[Any], classes: Iterable[Any] | None) -> bool:
    """Whether any of a cell's items is one of these classes."""
    return any(_is_class(item, choice) for choice in classes or () for item in items)


def _is_class(item: Any, choice: Any) -> bool:
    # By name or by number, never both: a class may be called "yes" and have the number 0.
    is_number = isinstance(choice, bool) or number_of(cell_text(choice)) is not None
    return canonical(item if is_number else named(item)) == canonical(choice)


def label_of(cell: Any, rule: LabelRule) -> str | None:
    """What a cell means under the rule: "1", "0", UNLABELLED, None if empty, or else its text, for the checks."""
    if isinstance(cell, ClassNumber) and cell.name is None:
        return UNLABELLED
    value, items = canonical(cell), [cell, *items_of(cell, rule.separator)]
    if holds(items, rule.positive or ([1] if rule.negative else None)):
        return "1"
    if rule.negative is not None:
        return "0" if holds(items, rule.negative) else UNLABELLED
    if value == UNLABELLED and not rule.positive:
        return repr(value)  # a word in the file, for the checks to refuse
    if rule.positive and (isinstance(as_list(cell), list) or (rule.separator and value == "")):
        return "0"
    if value in MISSING:
        return None
    if rule.at_least is not None:
        number = number_of(value)
        return value if number is None else str(int(number >= rule.at_least))
    if not rule.positive:
        return value
    # Among numbered classes, a word is a slip rather than one more negative class.
    numbered = all(number_of(cell_text(choice)) is not None for choice in rule.positive) and not rule.separator
    return value if numbered and number_of(value) is None and value != UNLABELLED else "0"


def label_notes(file: str, label: str, rule: LabelRule, counts: Counts) -> Iterator[str]:
    """Yield notes on how the rule treated the cells that it does not name."""
    left_out = [(cell, rows) for cell, rows in counts if label_of(cell, rule) == UNLABELLED]
    negatives = [(cell, rows) for cell, rows in counts if label_of(cell, rule) == "0"]
    if left_out:
        count = f"{sum(rows for _, rows in left_out):,} of {sum(rows for _, rows in counts):,} rows of {file}"
        yield f"{count} are unlabelled for {label}, and are left out of it: {listed(left_out)}."
    if rule.positive and rule.negative is None and negatives and not is_binary([cell for cell, _ in counts]):
        advice = "If some mean “not labelled”, give `negative`."
        if separator := unnamed_separator(rule, counts):
            advice = f"If {separator!r} joins several classes, give it as `separator` (--separator). {advice}"
        yield f"Taken as negative for {label} in {file}: {listed(negatives)}. {advice}"
    if mixed := sum(rows for cell, rows in counts if _looks_like_votes(cell, rule)):
        yield (
            f"{mixed:,} cells of {file} hold both values of {label}, and count as positive. If they are raters' "
            "votes, name the rule that joins them with --votes (`votes`), such as majority."
        )
    if not rule.positive and (
        names := [cell.name for cell, _ in counts if isinstance(cell, ClassNumber) and cell == 1]
    ):
        yield f"For {label}, class 1 counts as positive, which {file} calls {names[0]!r}. Choose with `positive`."


def _looks_like_votes(cell: Any, rule: LabelRule) -> bool:
    """Whether a cell lists the positive class beside a negative one. Without `negative`, only a repeat tells."""
    items = items_of(cell, rule.separator)
    if len(items) < 2 or not holds(items, rule.positive or [1]):
        return False
    return any(label_of(item, rule) == "0" for item in items) and (
        rule.negative is not None or len(set(map(canonical, items))) < len(items) or is_binary(items)
    )


def unnamed_separator(rule: LabelRule, counts: Counts) -> str | None:
    """A character that joins the positive class to one that also occurs alone. In `not_toxic`, none does."""
    alone = {canonical(cell) for cell, _ in counts}
    for separator in "" if rule.separator else ",;|_+/ ":
        for parts in (items_of(cell, separator) for cell, _ in counts if label_of(cell, rule) != "1"):
            others = [part for part in parts if not holds([part], rule.positive)]
            if len(others) < len(parts) and any(canonical(part) in alone - {"0", "none", "not"} for part in others):
                return separator
    return None


def listed(counts: Counts) -> str:
    """List the most common cells for a note. Every report shows notes, so what may be a document is not quoted."""
    texts = Counter[str]()
    for cell, rows in counts:
        text = (cell_text(named(cell)) or cell_text(cell)).strip()
        texts["empty" if not text else repr(text) if is_short(text) else "long texts"] += rows
    entries = [f"{text} ({rows:,})" for text, rows in texts.most_common(_LISTED)]
    return ", ".join(entries) + (f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else "")


def item_counts(cells: pd.Series, separator: str | None = None) -> Counts:
    """Each item with the rows that hold it. The items of a cell that lists several count one by one."""
    return [(item, rows) for cell, rows in counted(cells) for item in items_of(cell, separator) or [""]]


def true_values(table: pd.DataFrame, file: TableFile) -> list[str]:
    """`Records.true_values`. They are stored, so there are none where they may be documents rather than classes."""
    columns = [name for rule in file.labels.values() if rule.positive for name in rule.read_columns]
    values = {cell_text(item) for name in columns if len(file.labels) == 1 for item, _ in item_counts(table[name])}
    return sorted(values) if len(values) <= limits.LABELS and all(map(is_short, values)) else []


def absent_classes(classes: Iterable[Any], cells: pd.Series, separator: str | None = None) -> list[str]:
    present = [*distinct(cells)[1], *(item for item, _ in item_counts(cells, separator))]
    return [cell_text(choice) for choice in classes if not holds(present, [choice])]


def never_holds(path: Path, cells: pd.Series, absent: Any, separator: str | None = None) -> InputError:
    """It lists what is there and picks none, since the nearest spelling is often the opposite class."""
    found = listed(item_counts(cells, separator))
    return InputError(f"{path}: column {cells.name!r} never holds {absent!r}. It holds: {found}.")


def refuse_near_miss(path: Path, rule: LabelRule, cells: pd.Series) -> None:
    """Refuse a positive class that nearly matches a cell, as a typing error. A class may simply be absent, though."""
    present = {canonical(named(cell)) for cell in distinct(cells)[1] if not holds([cell], rule.negative)}
    for choice in rule.positive or []:
        if difflib.get_close_matches(canonical(choice), present, n=1, cutoff=0.8):
            raise never_holds(path, cells, choice, rule.separator)


def classes_in(path: Path, cells: pd.Series, separator: str | None = None, *, by_name: bool = False) -> list[str]:
    """The column's distinct values, sorted. A value with several spellings gets the most common one.

    With `by_name`, a numbered class goes by the name that its file gives it.
    """
    counts = Counter[str]()
    for item, rows in item_counts(cells, separator):
        counts[cell_text(named(item) if by_name or named(item) is None else item).strip()] += rows
    spellings = {canonical(name): name for name, _ in counts.most_common()[::-1]}
    names = {
        key: key if key[0].isdigit() and number_of(name) is not None else name
        for key, name in spellings.items()
        if key not in MISSING
    }
    if len(names) > limits.LABELS:
        raise InputError(
            f"{path}: column {cells.name!r} has {len(names):,} classes, and the limit is {limits.LABELS}. "
            "Check that it is the column of labels."
        )
    return [names[key] for key in sorted(names, key=lambda key: (number_of(key) or 0, key))]


def is_binary(classes: Iterable[Any]) -> bool:
    return set(map(canonical, classes)) <= {"0", "1"}


def read_labels(
    path: Path, table: pd.DataFrame, file: TableFile, known_classes: Collection[str] | None = None
) -> tuple[dict[str, pd.Series], list[str]]:
    """Return each label's column of `Records.labels`, and notes on how the cells were read."""
    rules = dict(file.labels)
    if file.classes:
        if not (classes := known_classes or classes_in(path, table[file.classes])):
            raise InputError(f"{path}: column {file.classes!r} holds no class. Check that it is the column of labels.")
        rules = {name: LabelRule(column=file.classes, positive=[name]) for name in classes} | rules
    labels, notes = {}, list[str]()
    for name, rule in rules.items():
        if rule.unlabelled:
            labels[name] = pd.Series(pd.Categorical([UNLABELLED]).repeat(len(table)), table.index)
            continue
        if rule.votes:
            votes, cells = (
                read_votes(path, table, rule),
                pd.Series(_all_votes(table, rule), name=rule.column, dtype=object),
            )
            labels[name] = (
                pd.Series(votes.truth(rule.votes), table.index).map({True: "1", False: "0"}).fillna(UNLABELLED)
            )
            if n_tied := votes.is_tied.sum() if rule.votes == "majority" else 0:
                notes.append(f"{n_tied:,} documents of {path.name} have a tied vote on {name}, and are unlabelled.")
            rule = rule.model_copy(update={"votes": None, "separator": None})
        else:
            cells = table[rule.column] if rule.at_least is None else with_points(path, table[rule.column])
            labels[name] = coded(cells, partial(label_of, rule=rule))
        if name not in file.labels or cells.empty or rule.at_least is not None:
            continue
        counts = counted(cells)
        # Where each class of a column is a label, the other classes are plainly its negatives.
        if rule.negative or sum(other.column == rule.column for other in rules.values()) == 1:
            notes += label_notes(path.name, name, rule, counts)
        if {label_of(cell, rule) for cell, _ in counts} <= {"0", UNLABELLED}:
            refuse_near_miss(path, rule, cells)
        if absent := absent_classes([*(rule.positive or []), *(rule.negative or [])], cells, rule.separator):
            notes.append(f"Column {rule.column!r} of {path.name} never holds {' or '.join(map(repr, absent))}.")
    return labels, notes


def ballots(cell: Any, separator: str | None) -> list[Any]:
    """The votes in a cell, without the empty ones."""
    votes = listed_votes if isinstance(listed_votes := unpacked(as_list(cell)), list) else items_of(cell, separator)
    return [vote for vote in votes if isinstance(vote, list) or canonical(vote) not in MISSING]


def _ballots_by_column(table: pd.DataFrame, rule: LabelRule) -> list[pd.Series]:
    def of_one_rater(cell: Any) -> list[Any]:
        return [] if canonical(cell) in MISSING else [cell]

    read = of_one_rater if rule.columns else partial(ballots, separator=rule.separator)
    return [each(table[name], read) for name in rule.read_columns]


def _all_votes(table: pd.DataFrame, rule: LabelRule) -> list[Any]:
    return [vote for column in _ballots_by_column(table, rule) for votes in column for vote in votes]


def read_votes(path: Path, table: pd.DataFrame, rule: LabelRule) -> Votes:
    """Count each row's votes. Each is read by the rule as a label is, and one that it leaves unlabelled is no vote."""
    counts = np.zeros((len(table), 2), int)
    for column in _ballots_by_column(table, rule):
        codes, cells = distinct(column)
        meanings = [[label_of(vote, rule) for vote in votes] for votes in cells]
        for code, of_cell in enumerate(meanings):
            if wrong := [meaning for meaning in of_cell if meaning not in ("0", "1", UNLABELLED)]:
                raise InputError(
                    f"{path}, row {table.index[(codes == code).argmax()]}: the vote {str(wrong[0])[:40]!r} in column "
                    f"{column.name!r} is neither positive nor negative. Name both with --positive and --negative, or "
                    "give the --separator between votes."
                )
        counts += np.array([(of_cell.count("0"), of_cell.count("1")) for of_cell in meanings], int).reshape(-1, 2)[
            codes
        ]
    if counts.sum(axis=1).max(initial=2) == 1:
        raise InputError(
            f"{path}: no row has more than one vote in {', '.join(map(repr, rule.read_columns))}. For a row a rater, "
            "give --item. For votes that are joined in a cell, give their --separator."
        )
    return Votes(counts.sum(axis=1), counts[:, 1])


def require_binary(path: Path, labels: Mapping[str, pd.Series]) -> None:
    """Refuse a label that is not 0, 1 or unlabelled. This is for callers that have no asset checks to do so."""
    for name, values in labels.items():
        if len(wrong := values[~values.isin(["0", "1", UNLABELLED])]):
            first = wrong.iloc[0]
            problem = "is empty" if pd.isna(first) else f"is {first[:40]!r}"
            raise InputError(
                f"{path}, row {wrong.index[0]}: the label {name} {problem}, and {len(wrong):,} rows in all are neither "
                "positive nor negative. To leave them out, name both classes with --positive and --negative."
                + (" If the cells hold raters' votes, give --votes." if str(first).startswith("[") else "")
                + (
                    " If `sample` chose the others, give its design with --sample."
                    if len(wrong) > len(values) / 2
                    else ""
                )
            )
