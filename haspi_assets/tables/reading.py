"""A user's table as a frame of cells, whatever it was saved as."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.errors import InputError, suggestion
from haspi_assets.tables.cell_limits import require_usable_cells
from haspi_assets.tables.cells import cell_text, is_blank
from haspi_assets.tables.delimited import HEADER_SEARCH_ROWS
from haspi_assets.tables.formats import Rows, rows_of
from haspi_assets.tables.stray_rows import refuse_stray_rows


def read_table(
    path: Path,
    wanted: Collection[str],
    *,
    optional: Collection[str] = (),
    every_column: bool = False,
    verbatim: bool = False,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """The `wanted` columns and those of `optional` that exist, indexed by their row in the file.

    Empty rows, and rows above the header, are left out. `names` is the header of a file that has none.
    `verbatim` keeps the spaces that open a cell and the line ends within it.
    """
    fit = partial(_matches, wanted=() if names else wanted)
    asked_for = [*wanted, *optional]
    read = {column_key(outer) for name in asked_for for outer in _outer_names(name)}
    own_names, rows = rows_of(
        path,
        fit,
        lambda name: every_column or column_key(name) in read,
        sheet=sheet,
        encoding=encoding,
        verbatim=verbatim,
    )
    names = names if own_names is None else own_names
    numbered = [(number, row) for number, row in enumerate(rows, 1) if not is_blank(row)]
    if names is None:
        if not numbered:
            raise InputError(f"{path} is empty.")
        header = _header_position([row for _, row in numbered], wanted)
        names, numbered = [cell_text(cell) for cell in numbered[header][1]], numbered[header + 1 :]
    for number, row in numbered:
        if len(row) > len(names) and not is_blank(row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cells for {len(names)} columns. "
                "A text that holds the separator needs quotes around it."
            )
    rows = [row for _, row in numbered]
    optional = [*optional, *(name.strip() for name in names if name.strip() and every_column)]
    found = {name: _column(path, name, names, rows) for name in dict.fromkeys([*wanted, *optional])}
    if missing := next((name for name in wanted if found[name] is None), None):
        known = dict.fromkeys(
            own.strip()[:80] for own in [*names, *_paths(zip(names, *rows[:1], strict=False) if rows else ())]
        )
        raise InputError(f"{path} has no column {missing!r}. {suggestion(missing, filter(None, known))}")
    refuse_stray_rows(
        path, numbered, [at for at, own in enumerate(names) if column_key(own) in map(column_key, wanted)]
    )
    cells = {name: column for name, column in found.items() if column is not None}
    table = pd.DataFrame(cells, index=pd.Index([number for number, _ in numbered], dtype=int), dtype=object)
    for name in cells:
        require_usable_cells(path, name, table[name], any_length=name not in asked_for)
    return table


def _outer_names(name: str) -> list[str]:
    """The name, and those of the nested columns that it may be a dotted path into."""
    return list(accumulate(name.split("."), "{}.{}".format))


def column_key(name: Any) -> str:
    return re.sub(r"[\s_]+", "_", cell_text(name).strip().casefold())


def _matches(row: Sequence[Any], wanted: Collection[str]) -> int:
    return len(set(map(column_key, wanted)) & set(map(column_key, row)))


def _header_position(rows: Rows, wanted: Collection[str]) -> int:
    """The first row that names most of the wanted columns."""
    scores = [_matches(row, wanted) for row in rows[:HEADER_SEARCH_ROWS]]
    return scores.index(max(scores))


def _column(path: Path, name: str, names: Sequence[str], rows: Rows) -> list[Any] | None:
    """By its name, or by a dotted path into a column of nested objects."""
    places = [at for at, found in enumerate(names) if found == name]
    places = places or [at for at, found in enumerate(names) if column_key(found) == column_key(name)]
    if copies := [[row[at] if at < len(row) else None for row in rows] for at in places]:
        if any(list(map(cell_text, copy)) != list(map(cell_text, copies[0])) for copy in copies[1:]):
            raise InputError(f"{path} has {len(places)} columns called {name!r} that differ. Rename all but one.")
        return copies[0]
    outer, dot, key = name.rpartition(".")
    if not dot or (cells := _column(path, outer, names, rows)) is None:
        return None
    inner = [inside(cell, key) for cell in cells]
    return inner if any(cell is not None for cell in inner) else None


def inside(cell: Any, key: str) -> Any:
    if isinstance(cell, list):
        return cell[int(key)] if key.isdecimal() and int(key) < len(cell) else None
    return cell.get(key) if isinstance(cell, dict) else None


def _paths(items: Iterable[tuple[Any, Any]]) -> Iterator[str]:
    for key, value in items:
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _paths(value.items()))
        else:
            yield str(key)
