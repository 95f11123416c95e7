"""Groups from a table's columns: names, bins of a number, or a column for each identity."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.cells import MISSING, as_list, canonical, cell_text, each, number_of
from haspi_assets.corpora.numbers import with_points
from haspi_assets.corpora.sections import GroupRule
from haspi_assets.encoding.words import normalise, term_of
from haspi_assets.errors import InputError

_FRACTIONS_LISTED, _NUMBERS_LISTED = 5, 50
"""With more different values than this, a column of fractions, or of whole numbers, is a measurement."""


def column_memberships(
    doc_ids: pd.Series, table: pd.DataFrame, axis: str, rule: GroupRule, file: str
) -> tuple[pd.DataFrame, list[str]]:
    """The memberships, and notes on what may not be meant. `table` has the index of `doc_ids`."""
    cells, notes = table[rule.read_columns[0]], []
    if rule.columns:
        names = _identities(table[rule.columns], rule.at_least, Path(file))
    elif rule.bins:
        names = _binned(cells, rule.bins, rule.unknown or (), Path(file))
    else:
        unknown = set(map(canonical, rule.unknown or ()))
        names = _spelt_alike(each(cells, lambda cell: _names(cell, rule.separator, unknown)), axis)
        notes = list(_notes(names, cells, axis, rule))
    rows = {"doc_id": doc_ids[names.index].to_numpy(), "axis": axis, "group_name": names.to_numpy()}
    return pd.DataFrame(rows, dtype="str").drop_duplicates(), notes


def _names(cell: Any, separator: str | None, unknown: Collection[str]) -> list[str | None]:
    cell = as_list(cell)
    items = [cell_text(item) for item in (cell if isinstance(cell, list) else [cell])]
    parts = [part for item in items for part in (item.split(separator) if separator else [item])]
    names = [name for part in parts if (name := " ".join(normalise(part).split()))]
    known: list[str | None] = [name for name in names if canonical(name) not in unknown]
    return known or ([None] if names or "" in unknown else [])


def _same(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _spelt_alike(lists: pd.Series, axis: str) -> pd.Series:
    """Spellings that differ in letter case, width or form are one group, under the most common of them."""
    names = lists[lists.map(len) > 0].explode().astype("str")
    spelling = {_same(name): name for name in names.value_counts().index[::-1]}
    numbers = [number for name in spelling if (number := number_of(name)) is not None]
    whole = all(number.is_integer() for number in numbers)
    if len(numbers) > (_NUMBERS_LISTED if whole else _FRACTIONS_LISTED) and len(spelling) - len(numbers) < 3:
        raise InputError(
            f"groups.{axis}: column {lists.name!r} holds {len(numbers):,} different numbers, which is no "
            "list of groups. In a study file, give `bins`, or for a share of raters, `columns` and `at_least`."
        )
    if len(spelling) > limits.GROUPS:
        raise InputError(
            f"groups.{axis}: column {lists.name!r} has {len(spelling):,} different values, and an axis takes "
            f"{limits.GROUPS}. If a cell lists several groups, give its `separator`."
        )
    return each(names, lambda name: spelling[_same(name)] if isinstance(name, str) else None)


def _notes(names: pd.Series, cells: pd.Series, axis: str, rule: GroupRule) -> Iterator[str]:
    counts = names.value_counts()
    if unknown := names.isna().sum():
        yield f"{unknown:,} rows have an unknown group on {axis}, and are in neither a group nor the rest."
    doubtful = [
        f"{count:,} {'holds' if count == 1 else 'hold'} {name!r}, which is taken as a group"
        for name, count in counts.items()
        if canonical(name) in MISSING
    ]
    if empty := sum(isinstance(cell, str | float | None) for cell in cells[~cells.index.isin(names.index)]):
        doubtful.insert(
            0, f"{empty:,} {'is empty, and counts' if empty == 1 else 'are empty, and count'} among the rest"
        )
    if doubtful and rule.unknown is None:
        advice = "If their group is not known, give `unknown` (--unknown-group)."
        yield f"Of the rows in column {cells.name!r}, {'; '.join(doubtful)}. {advice}"
    alike = defaultdict(list)
    for name in counts.index:
        alike[term_of(_same(name)).strip() if number_of(name) is None else name].append(name)
    for spellings in (own for own in alike.values() if len(own) > 1):
        yield f"On {axis}, {' and '.join(map(repr, spellings))} differ only in punctuation, yet are two groups."


def _numbers(cells: pd.Series, path: Path, unknown: Collection[Any] = ()) -> pd.Series:
    """NaN where a cell is empty or unknown."""
    blank = {*MISSING, *map(canonical, unknown)}
    texts = each(with_points(path, cells), canonical)
    numbers = each(texts, lambda text: None if text in blank else number_of(text)).astype(float)
    if (wrong := numbers.isna() & ~texts.isin(blank)).any():
        row = wrong.idxmax()
        raise InputError(
            f"{path}, row {row}: column {cells.name!r} holds {cell_text(cells[row])[:40]!r}, not a number."
        )
    return numbers


def _binned(cells: pd.Series, edges: list[float], unknown: Collection[Any], path: Path) -> pd.Series:
    """Each bin holds its lower edge. A cell without a number is unknown."""
    numbers, marks = _numbers(cells, path, unknown), list(map(cell_text, edges))
    names = np.array([f"under {marks[0]}", *(f"{a} to under {b}" for a, b in pairwise(marks)), f"{marks[-1]} and over"])
    return pd.Series(names[np.searchsorted(edges, numbers, side="right")], cells.index, object).mask(numbers.isna())


def _identities(table: pd.DataFrame, at_least: float | None, path: Path) -> pd.Series:
    """A row in which all of them are empty is unknown."""
    shares = pd.DataFrame({name: _numbers(cells, path) for name, cells in table.items()})
    if at_least is None and not (shares.isin([0, 1]) | shares.isna()).all(axis=None):
        raise InputError(f"{path}: the columns {', '.join(table)} hold more than 0 and 1. Give `at_least`.")
    rows, columns = np.nonzero((shares >= (1 if at_least is None else at_least)).to_numpy())
    named = pd.Series(table.columns.to_numpy()[columns], table.index[rows], object)
    return pd.concat([named, pd.Series(None, table.index[shares.isna().all(axis=1)], object)])
