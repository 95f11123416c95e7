"""One file's table as a frame of cells, whatever it was saved as."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cell_limits import require_usable_cells
from haspi_assets.tables.cells import cell_text, column_key, is_blank
from haspi_assets.tables.delimited import HEADER_SEARCH_ROWS
from haspi_assets.tables.formats import Rows, rows_of
from haspi_assets.tables.paths import cells_at, columns_behind, leaves_of
from haspi_assets.tables.stray_rows import refuse_stray_rows

PATHS_OFFERED = 200


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a file is read."""

    names: tuple[str, ...] | None = None
    """The header of a file that has none."""
    sheet: str | None = None
    encoding: str = "utf-8"
    rows: str | None = None
    """The path in a JSON object at which the rows are."""
    verbatim: bool = False
    """Keeps the spaces that open a cell, and the line ends within it."""


@dataclass(frozen=True)
class FoundColumns:
    cells: pd.DataFrame
    """Those of the asked-for columns that exist, indexed by their row in the file."""
    offered: list[str]
    """The names of all columns, and paths into the first row, for a message about a column that is missing."""


_kept: ContextVar[dict[Hashable, tuple[set[str], FoundColumns]] | None] = ContextVar("kept", default=None)


@contextmanager
def reading_each_file_once() -> Iterator[None]:
    """Within this, a read of an unchanged file is served from an earlier one that asked for all its columns."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def read_file(
    path: Path, asked_for: Sequence[str], options: FileOptions, *, every_column: bool = False
) -> FoundColumns:
    """Empty rows, and rows above the header, are left out. `every_column` adds the columns that are not asked for."""
    kept, status = _kept.get(), path.stat()
    key = (path.resolve(), status.st_size, status.st_mtime_ns, options)
    if kept and key in kept and not every_column and set(asked_for) <= kept[key][0]:
        found = kept[key][1]
        return FoundColumns(found.cells[[name for name in asked_for if name in found.cells]], found.offered)
    found = _read(path, asked_for, options, every_column)
    if kept is not None and not every_column:  # the other columns are not held to the limit on a text's length
        kept[key] = set(asked_for), found
    return found


def _read(path: Path, asked_for: Sequence[str], options: FileOptions, every_column: bool) -> FoundColumns:
    read_keys = {column_key(column) for name in asked_for for column in columns_behind(name)}
    stored_names, rows = rows_of(
        path,
        partial(_count_wanted, wanted=() if options.names else read_keys),
        lambda name: every_column or column_key(name) in read_keys,
        sheet=options.sheet,
        encoding=options.encoding,
        rows_key=options.rows,
        verbatim=options.verbatim,
    )
    names = options.names if stored_names is None else stored_names
    numbers = [number for number, row in enumerate(rows, 1) if not is_blank(row)]
    if len(numbers) < len(rows):
        rows = [rows[number - 1] for number in numbers]
    if names is None:
        if not rows:
            raise InputError(f"{path} is empty.")
        header_position = _header_position(rows, read_keys)
        names = [cell_text(cell) for cell in rows[header_position]]
        numbers, rows = numbers[header_position + 1 :], rows[header_position + 1 :]
    for number, row in zip(numbers, rows, strict=True) if max(map(len, rows), default=0) > len(names) else ():
        if not is_blank(row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cells for {len(names)} columns. "
                "A text that holds the separator needs quotes around it."
            )
    column = partial(_column, path, names, rows)
    cells = {}
    for name in dict.fromkeys([*asked_for, *(name.strip() for name in names if name.strip() and every_column)]):
        if (values := column(name)) is not None or (values := cells_at(name, column)) is not None:
            cells[name] = values
    wanted_keys = set(map(column_key, asked_for))
    refuse_stray_rows(
        path, numbers, rows, [place for place, name in enumerate(names) if column_key(name) in wanted_keys]
    )
    table = pd.DataFrame(cells, index=pd.Index(np.array(numbers, int)), dtype=object)
    for name in cells:
        require_usable_cells(path, name, table[name], any_length=name not in asked_for)
    leaves = islice(leaves_of(dict(zip(names, rows[0] if rows else (), strict=False))), PATHS_OFFERED)
    return FoundColumns(table, [*names, *(leaf for leaf, _ in leaves)])


def _count_wanted(row: Sequence[Any], wanted: Collection[str]) -> int:
    """Count the wanted columns that a row's cells name."""
    return len(set(map(column_key, wanted)) & set(map(column_key, row)))


def _header_position(rows: Rows, wanted: Collection[str]) -> int:
    """Return the position of the first row that names the most wanted columns."""
    scores = [_count_wanted(row, wanted) for row in rows[:HEADER_SEARCH_ROWS]]
    return scores.index(max(scores))


def _column(path: Path, names: Sequence[str], rows: Rows, name: str) -> list[Any] | None:
    """Return the cells of the column called `name`, or else None."""
    positions = [position for position, header in enumerate(names) if header == name]
    positions = positions or [
        position for position, header in enumerate(names) if column_key(header) == column_key(name)
    ]
    same_named = [[row[position] if position < len(row) else None for row in rows] for position in positions]
    if any(list(map(cell_text, copy)) != list(map(cell_text, same_named[0])) for copy in same_named[1:]):
        raise InputError(f"{path} has {len(positions)} columns called {name!r} that differ. Rename all but one.")
    return same_named[0] if same_named else None
