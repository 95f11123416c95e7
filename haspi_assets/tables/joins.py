"""Matching another table's rows to a table's own, by id or by line. What does not match is always told."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import canonical, cell_text, each
from haspi_assets.text import is_short


def id_texts(cells: pd.Series) -> pd.Series:
    """Ids as texts without the spaces around them, so that a number in one file finds its digits in another."""
    if cells.dtype.kind in "iu" or pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return cells.astype("str").str.strip().fillna("")
    return pd.Series([cell_text(cell).strip() for cell in cells.tolist()], cells.index, "str")


def by_id(
    ids: pd.Series, other: pd.DataFrame, key: str, path: Path, other_path: Path
) -> tuple[pd.DataFrame, list[str]]:
    """The rows of `other` whose column `key` holds each of `ids`, with empty cells where none does; and notes."""
    own_ids, other_ids = id_texts(ids), id_texts(other[key])
    if len(repeated := other_ids[other_ids.duplicated() & (other_ids != "")]):
        raise InputError(
            f"{other_path}, row {repeated.index[0]}: the id {repeated.iloc[0]!r} in column {key!r} is used twice, so "
            "it cannot be joined. Keep one row for each id."
        )
    with_id = other[other_ids != ""]
    places = pd.Index(other_ids[other_ids != ""]).get_indexer(own_ids)
    if len(ids) and len(other) and not (places >= 0).any():
        raise InputError(
            f"No id of {path} (column {ids.name!r}, such as {own_ids.iloc[0]!r}) is in {other_path} (column {key!r}, "
            f"such as {other_ids.iloc[0]!r}). Name the columns that hold the same ids with --id and --join-id."
        )
    unmatched = [
        (own_ids[places < 0], len(ids), path, other_path, "have empty cells in its columns"),
        (
            other_ids[pd.Index(own_ids.unique()).get_indexer(other_ids) < 0],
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
    columns = {name: np.append(cells.to_numpy(object), np.array([None]))[places] for name, cells in with_id.items()}
    return pd.DataFrame(columns, ids.index, dtype=object), notes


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


def merged_column(own: pd.Series | None, joined: pd.Series, path: Path, other_path: Path) -> pd.Series:
    """A column that both tables may have. Each fills the other's empty cells, and they must not disagree."""
    if own is None:
        return joined
    own_values, joined_values = (each(cells, canonical) for cells in (own, joined))
    if (differ := (own_values != joined_values) & (own_values != "") & (joined_values != "")).any():
        raise InputError(
            f"{path}, row {differ.idxmax()}: it and {other_path} both have a column {joined.name!r}, and they differ "
            "there. Rename the one that is not meant."
        )
    return own.astype(object).where(own_values != "", joined)
