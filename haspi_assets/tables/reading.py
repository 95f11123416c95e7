"""A user's table as a frame of cells, whatever it was saved as."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError, suggestion
from haspi_assets.tables.cell_limits import require_usable_cells
from haspi_assets.tables.cells import cell_text, column_key, is_blank
from haspi_assets.tables.delimited import HEADER_SEARCH_ROWS
from haspi_assets.tables.formats import Rows, rows_of
from haspi_assets.tables.stray_rows import refuse_stray_rows

_kept: ContextVar[dict[Hashable, pd.DataFrame] | None] = ContextVar("kept", default=None)


@contextmanager
def reading_each_file_once() -> Iterator[None]:
    """Within this, a read of an unchanged file is served from an earlier one that had all the wanted columns."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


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
    `every_column` adds all the other columns. `verbatim` keeps the spaces that open a cell and the line ends within it.
    """
    kept, status = _kept.get(), path.stat()
    key = (path.resolve(), status.st_size, status.st_mtime_ns, verbatim, tuple(names or ()), sheet, encoding)
    if kept and key in kept and not every_column and {*wanted, *optional} <= set(kept[key]):
        return kept[key][list(dict.fromkeys([*wanted, *optional]))]
    table = _read(path, wanted, optional, every_column, verbatim, names, sheet, encoding)
    if kept is not None and not every_column:  # the other columns are not held to the limit on a text's length
        kept[key] = table
    return table


def _read(
    path: Path,
    wanted: Collection[str],
    optional: Collection[str],
    every_column: bool,
    verbatim: bool,
    names: Sequence[str] | None,
    sheet: str | None,
    encoding: str,
) -> pd.DataFrame:
    header_fit = partial(_count_wanted, wanted=() if names else wanted)
    asked_for = [*wanted, *optional]
    read_keys = {column_key(outer) for name in asked_for for outer in _outer_names(name)}
    stored_names, rows = rows_of(
        path,
        header_fit,
        lambda name: every_column or column_key(name) in read_keys,
        sheet=sheet,
        encoding=encoding,
        verbatim=verbatim,
    )
    names = names if stored_names is None else stored_names
    numbers = [number for number, row in enumerate(rows, 1) if not is_blank(row)]
    if len(numbers) < len(rows):
        rows = [rows[number - 1] for number in numbers]
    if names is None:
        if not rows:
            raise InputError(f"{path} is empty.")
        header_position = _header_position(rows, wanted)
        names = [cell_text(cell) for cell in rows[header_position]]
        numbers, rows = numbers[header_position + 1 :], rows[header_position + 1 :]
    for number, row in zip(numbers, rows, strict=True) if max(map(len, rows), default=0) > len(names) else ():
        if not is_blank(row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cells for {len(names)} columns. "
                "A text that holds the separator needs quotes around it."
            )
    optional = [*optional, *(name.strip() for name in names if name.strip() and every_column)]
    columns = {name: _column(path, name, names, rows) for name in dict.fromkeys([*wanted, *optional])}
    if missing := next((name for name in wanted if columns[name] is None), None):
        first_row_paths = _dotted_paths(zip(names, rows[0], strict=False)) if rows else ()
        known_names = dict.fromkeys(name.strip()[:80] for name in [*names, *first_row_paths])
        raise InputError(f"{path} has no column {missing!r}. {suggestion(missing, filter(None, known_names))}")
    wanted_positions = [position for position, name in enumerate(names) if column_key(name) in map(column_key, wanted)]
    refuse_stray_rows(path, numbers, rows, wanted_positions)
    cells = {name: column for name, column in columns.items() if column is not None}
    table = pd.DataFrame(cells, index=pd.Index(np.array(numbers, int)), dtype=object)
    for name in cells:
        require_usable_cells(path, name, table[name], any_length=name not in asked_for)
    return table


def _outer_names(name: str) -> list[str]:
    """List the columns that a dotted path may lead into: `a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return list(accumulate(name.split("."), "{}.{}".format))


def _count_wanted(row: Sequence[Any], wanted: Collection[str]) -> int:
    """Count the wanted columns that a row's cells name."""
    return len(set(map(column_key, wanted)) & set(map(column_key, row)))


def _header_position(rows: Rows, wanted: Collection[str]) -> int:
    """Return the position of the first row that names the most wanted columns."""
    scores = [_count_wanted(row, wanted) for row in rows[:HEADER_SEARCH_ROWS]]
    return scores.index(max(scores))


def _column(path: Path, name: str, names: Sequence[str], rows: Rows) -> list[Any] | None:
    """Return the cells of the column called `name`, or at that dotted path into a nested column, or else None."""
    positions = [position for position, header in enumerate(names) if header == name]
    positions = positions or [
        position for position, header in enumerate(names) if column_key(header) == column_key(name)
    ]
    if same_named := [[row[position] if position < len(row) else None for row in rows] for position in positions]:
        if any(list(map(cell_text, copy)) != list(map(cell_text, same_named[0])) for copy in same_named[1:]):
            raise InputError(f"{path} has {len(positions)} columns called {name!r} that differ. Rename all but one.")
        return same_named[0]
    outer, dot, key = name.rpartition(".")
    if not dot or (cells := _column(path, outer, names, rows)) is None:
        return None
    inner = [inside(cell, key) for cell in cells]
    return inner if any(cell is not None for cell in inner) else None


def inside(cell: Any, key: str) -> Any:
    """Return the item of a nested cell at a dict's key or a list's index, or None if there is none."""
    if isinstance(cell, list):
        return cell[int(key)] if key.isdecimal() and int(key) < len(cell) else None
    return cell.get(key) if isinstance(cell, dict) else None


def _dotted_paths(items: Iterable[tuple[Any, Any]]) -> Iterator[str]:
    """Yield the dotted path of each value in these pairs of key and value, descending into dicts."""
    for key, value in items:
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _dotted_paths(value.items()))
        else:
            yield str(key)
