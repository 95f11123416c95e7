"""What the cells of a label column mean."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.cells import MISSING, as_list, canonical, cell_text, each, number_of
from haspi_assets.corpora.sections import LabelRule
from haspi_assets.errors import InputError

UNLABELLED = "unlabelled"
_LISTED = 8


def label_of(cell: Any, rule: LabelRule) -> str | None:
    value = canonical(cell)
    positive = [canonical(choice) for choice in rule.positive or []]
    if rule.negative is not None:
        found = {canonical(item) for item in items} if isinstance(items := as_list(cell), list) else {value}
        if not found.isdisjoint(positive or ["1"]):
            return "1"
        return UNLABELLED if found.isdisjoint(map(canonical, rule.negative)) else "0"
    if value == UNLABELLED and not positive:
        return repr(value)  # a word in the file, for the checks to refuse
    if positive and isinstance(classes := as_list(cell), list):
        return str(int(any(canonical(item) in positive for item in classes)))
    if value in positive:
        return "1"
    if value in MISSING:
        return None
    if rule.at_least is not None:
        number = number_of(value)
        return value if number is None else str(int(number >= rule.at_least))
    if not positive:
        return value
    # Among numbered classes, a word is a slip rather than one more negative class.
    numbered = all(number_of(cell_text(choice)) is not None for choice in rule.positive or [])
    return value if numbered and number_of(value) is None and value != UNLABELLED else "0"


def label_notes(file: str, label: str, rule: LabelRule, cells: pd.Series, values: pd.Series) -> Iterator[str]:
    """What the rule decided about cells that it does not name."""
    if (left_out := values == UNLABELLED).any():
        count = f"{left_out.sum():,} of {len(cells):,} rows of {file}"
        yield f"{count} are unlabelled for {label}, and are left out of it: {_counted(cells[left_out])}."
    negatives = cells[values == "0"]
    if rule.positive and rule.negative is None and not is_binary(list(set(each(cells, cell_text)))) and len(negatives):
        advice = "If some mean “not labelled”, give `negative`."
        yield f"Taken as negative for {label} in {file}: {_counted(negatives)}. {advice}"


def _counted(cells: pd.Series) -> str:
    counts = each(cells, lambda cell: cell_text(cell).strip()[:40]).value_counts()
    shown = [f"{repr(text) if text else 'empty'} ({count:,})" for text, count in counts.head(_LISTED).items()]
    return ", ".join(shown) + (f" and {len(counts) - _LISTED:,} more" if len(counts) > _LISTED else "")


def absent_classes(rule: LabelRule, cells: pd.Series) -> list[str]:
    found = set(map(canonical, each(each(cells, as_list).explode(), cell_text).unique()))
    return [
        cell_text(choice)
        for choice in [*(rule.positive or []), *(rule.negative or [])]
        if canonical(choice) not in found
    ]


def refuse_near_miss(path: Path, rule: LabelRule, cells: pd.Series) -> None:
    """A class may be absent from a file. One that is almost there is a typing error."""
    found = set(each(cells, canonical))
    for choice in rule.positive or []:
        if nearest := difflib.get_close_matches(canonical(choice), found, n=1, cutoff=0.8):
            raise InputError(f"{path}: column {rule.column!r} never holds {choice!r}. Did you mean {nearest[0]!r}?")


def classes_in(path: Path, cells: pd.Series) -> list[str]:
    """The column's distinct values, sorted. Of several spellings, the most common one."""
    items = each(each(cells, as_list).explode(), lambda cell: cell_text(cell).strip())
    spellings = {canonical(name): name for name in items.value_counts().index[::-1]}
    names = {
        key: key if key[0].isdigit() and number_of(name) is not None else name
        for key, name in spellings.items()
        if key not in MISSING
    }
    if len(names) > limits.LABELS:
        raise InputError(f"{path}: column {cells.name!r} has {len(names):,} classes, and the limit is {limits.LABELS}.")
    return [names[key] for key in sorted(names, key=lambda key: (number_of(key) or 0, key))]


def is_binary(classes: list[str]) -> bool:
    return set(map(canonical, classes)) <= {"0", "1"}
