"""Matching another table's rows to a table's own, by id or by line. What does not match is always told."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import ABSENT, canonical, cell_text, each
from haspi_assets.tables.paths import cells_at
from haspi_assets.text import is_short

_WHOLE_FLOAT = r"^([0-9]+)\.0$"


def id_texts(cells: pd.Series) -> pd.Series:
    """Ids as texts without the spaces around them, so that a number in one file finds its digits in another."""
    if cells.dtype.kind in "iu":
        return pd.Series(pa.array(cells).cast(pa.large_string()), dtype="str").set_axis(cells.index).fillna("")
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return cells.astype("str").str.strip().fillna("")
    return pd.Series([cell_text(cell).strip() for cell in cells.tolist()], cells.index, "str")


def among(ids: pd.Series, others: pd.Series) -> np.ndarray:
    """A faster `ids.isin(others)`, which on Arrow strings goes through Python for each of `others`."""
    if ids.empty or ids.array.equals(others.array):
        return np.ones(len(ids), bool)
    if len(ids) < len(others):  # only the shorter is hashed
        distinct_ids = pd.Index(ids).unique()
        is_found = np.zeros(len(distinct_ids) + 1, bool)
        is_found[distinct_ids.get_indexer(others)] = True
        return is_found[distinct_ids.get_indexer(ids)]
    is_among: np.ndarray = pd.Index(others).unique().get_indexer(ids) >= 0
    return is_among


def _respelt(ids: pd.Series, others: pd.Series, pattern: str) -> pd.Series:
    """The ids, with those that match the pattern and are not among `others` cut to its group."""
    if (cut := ids.str.replace(pattern, r"\1", regex=True)).equals(ids):
        return ids
    return ids.where(among(ids, others), cut)


def by_id(
    ids: pd.Series, other: pd.DataFrame, key: str, path: Path, other_path: Path, *, is_sampled: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """The rows of `other` whose column `key` holds each of `ids`, with empty cells where none does; and notes."""
    own_ids, other_ids = id_texts(ids), id_texts(other[key])
    if is_sampled:  # the file for raters guards some ids from spreadsheets with an apostrophe
        other_ids = _respelt(other_ids, own_ids, "^'(.*)")
    # pandas saves whole numbers as 110.0 where their column has an empty cell.
    other_ids = _respelt(other_ids, own_ids, _WHOLE_FLOAT)
    own_ids = _respelt(own_ids, other_ids, _WHOLE_FLOAT) if own_ids.str.endswith(".0").any() else own_ids
    if len(repeated := other_ids[other_ids.duplicated() & (other_ids != "")]):
        advice = "Keep one row for each id, or if each is a rater's, give --item and --votes."
        if re.fullmatch(r"[0-9][.,][0-9]+E\+[0-9]+", repeated.iloc[0]):
            advice = "A spreadsheet has rounded the ids. Take them from the file as it was, and keep them as text."
        raise InputError(
            f"{other_path}, row {repeated.index[0]}: the id {repeated.iloc[0]!r} in column {key!r} is used twice, so "
            "it cannot be joined. " + advice
        )
    with_id = other[other_ids != ""]
    places = pd.Index(other_ids[other_ids != ""]).get_indexer(own_ids)
    if len(ids) and len(other) and not (places >= 0).any():
        raise InputError(
            f"No id of {path} (column {ids.name!r}, such as {own_ids.iloc[0]!r}) is in {other_path} (column {key!r}, "
            f"such as {other_ids.iloc[0]!r}). Name the columns that hold the same ids with --id and --join-id."
        )
    unmatched = [
        (own_ids[(places < 0) & (not is_sampled)], len(ids), path, other_path, "have empty cells in its columns"),
        (
            other_ids[~among(other_ids, own_ids[places >= 0])],
            len(other),
            other_path,
            path,
            "are left out",
        ),
    ]
    notes = [
        f"{len(alone):,} of {total:,} rows of {one.name} have no match in {another.name}"
        + (f", such as the id {alone.iloc[0]!r}" if is_short(alone.iloc[0]) else "")
        + f". They {fate}."
        for alone, total, one, another, fate in unmatched
        if len(alone)
    ]
    columns = {
        name: np.append(cells.to_numpy(object), np.array([ABSENT], object))[places] for name, cells in with_id.items()
    }
    return pd.DataFrame(columns, ids.index, dtype=object), notes


def by_item(
    table: pd.DataFrame, key: str, vote_columns: Collection[str], path: Path, *, checked: Collection[str]
) -> pd.DataFrame:
    """One row for each value of the column `key`, with its rows' votes as lists. They must agree in the `checked`."""
    items = id_texts(table[key])
    if (items == "").any():
        raise InputError(
            f"{path}, row {(items == '').idxmax()}: the item in column {key!r} is empty. Give every row one."
        )
    codes = pd.factorize(items)[0]
    firsts = np.unique(codes, return_index=True)[1]
    if len(firsts) == len(table):
        return table
    gathered = table.iloc[firsts].copy()
    for name in table:
        if name in vote_columns:
            votes: list[list[Any]] = [[] for _ in firsts]
            for code, cell in zip(codes.tolist(), table[name].tolist(), strict=True):
                votes[code].append(cell)
            gathered[name] = pd.Series(votes, gathered.index, object)
        elif name in checked:
            values = pd.factorize(each(table[name], canonical))[0]
            if len(differing := np.flatnonzero(values != values[firsts][codes])):
                raise InputError(
                    f"{path}, row {table.index[differing[0]]}: column {name!r} differs from an earlier row of the item "
                    f"{items.iloc[differing[0]]!r}. Only the votes may differ between an item's rows."
                )
    return gathered


def by_line(lines: list[str], n_rows: int, path: Path, other_path: Path) -> list[Any]:
    """One line for each of a table's rows. Nothing but their order ties them, so their numbers have to be equal."""
    n_filled = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    if not n_filled <= n_rows <= len(lines):
        n_empty = sum(not line.strip() for line in lines[:n_filled])
        cause = f" {n_empty:,} of its lines are empty, and count." if n_empty else ""
        cause = cause or (" A file that is joined by line has no header." if n_filled == n_rows + 1 else "")
        raise InputError(
            f"{other_path} has {n_filled:,} lines, and {path} has {n_rows:,} rows that are not empty. To be joined by "
            f"line they need the same number.{cause}"
        )
    return list(lines[:n_rows])


def require_own_texts(own: pd.Series, joined: pd.Series, other_path: Path) -> None:
    """Refuse a raters' file in which ids stand beside other rows' texts, as after sorting one column alone."""
    rows = joined.notna().to_numpy()
    ours, theirs = ([" ".join(cell_text(cell).lstrip("'").split()) for cell in cells[rows]] for cells in (own, joined))
    known = set(ours) - {""}
    if (n_moved := sum(other != text and other in known for text, other in zip(ours, theirs, strict=True))) > 1:
        raise InputError(
            f"{other_path}: {n_moved:,} ids stand beside another row's text, so their labels are not theirs. If one "
            "column was sorted alone, undo that."
        )


def require_same_order(ids: pd.Series, lines: list[str], path: Path, other_path: Path) -> None:
    """Refuse lines that hold a table's own ids in another order."""
    in_lines = cells_at(f"line.{ids.name}", lambda name: lines if name == "line" else None) or ()
    own_ids, other_ids = id_texts(ids), id_texts(pd.Series(in_lines, dtype=object))
    if len(other_ids) and among(other_ids, own_ids).all() and not own_ids.array.equals(other_ids.array):
        raise InputError(
            f"The lines of {other_path} have the ids of {path} in another order. Join it by id: --join {other_path}"
        )


def merged_column(own: pd.Series | None, joined: pd.Series, path: Path, other_path: Path) -> pd.Series:
    """A column that both tables may have. Each fills the other's empty cells, and they must not disagree."""
    if own is None:
        return joined
    own_values, joined_values = (each(cells, canonical) for cells in (own, joined))
    if (differ := (own_values != joined_values) & (own_values != "") & (joined_values != "")).any():
        raise InputError(
            f"{path}, row {differ.idxmax()}: {other_path} and an earlier table both have a column {joined.name!r}, and "
            "they differ there. Rename one. If they are two raters' votes, then give each with --truth, and --votes."
        )
    return own.astype(object).where(own_values != "", joined)
