"""The cells that no step could work with, refused where they come in: from a file, a frame or a call."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets import limits
from haspi_assets.errors import InputError

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTAINERS = (list, tuple, set, frozenset, dict, np.ndarray)


def fault_of(cell: Any, *, any_length: bool = False) -> str | None:
    """Return what makes a cell unusable, as a clause to follow the cell's name, or None if it is usable."""
    items_at_depth, n_characters = [cell], 0
    for _ in range(limits.CELL_DEPTH + 1):
        n_characters += sum(len(item) for item in items_at_depth if isinstance(item, str | bytes))
        if n_characters > limits.TEXT_CHARACTERS and not any_length:
            return f"has over {limits.TEXT_CHARACTERS:,} characters, the limit. Shorten it, or leave it out"
        if any(isinstance(item, str) and not item.isascii() and _SURROGATE.search(item) for item in items_at_depth):
            return (
                "holds half a character (a lone surrogate), as is left when a text is cut inside an emoji. "
                'Fix it with text.encode(errors="replace").decode()'
            )
        containers = {id(item): item for item in items_at_depth if isinstance(item, _CONTAINERS)}.values()
        if not (items_at_depth := [inner for item in containers for inner in _items(item)]):
            return None
    return f"is nested more than {limits.CELL_DEPTH} levels deep, the limit. Flatten it, or leave it out"


def _items(container: Any) -> Any:
    """List what a container holds that may be or contain a text, a dict's keys included."""
    if isinstance(container, dict):
        return [*container, *container.values()]
    if isinstance(container, np.ndarray):
        return container.ravel().tolist() if container.dtype.kind in "OU" else []
    return container


def _are_short_ascii_texts(cells: list[Any]) -> bool:
    """The commonest usable column, told apart without a loop in Python."""
    are_texts = set(map(type, cells)) == {str}
    return are_texts and max(map(len, cells)) <= limits.TEXT_CHARACTERS and all(map(str.isascii, cells))


def require_usable_cells(path: Path, column: str, cells: pd.Series, *, any_length: bool = False) -> None:
    """Refuse the first unusable cell of a column. The index of `cells` has the row numbers for the message."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.drop_duplicates()
    if isinstance(cells.dtype, pd.StringDtype) and cells.dtype.storage == "pyarrow":  # it cannot hold a surrogate
        cells = cells[cells.str.len().fillna(0) > limits.TEXT_CHARACTERS]
    elif cells.dtype.kind in "biufmM" or _are_short_ascii_texts(cells.tolist()):
        return
    for position, cell in enumerate(cells.tolist()):
        is_plain_text = type(cell) is str and len(cell) <= limits.TEXT_CHARACTERS
        if is_plain_text and (cell.isascii() or not _SURROGATE.search(cell)):
            continue
        if isinstance(cell, (str, bytes, *_CONTAINERS)) and (fault := fault_of(cell, any_length=any_length)):
            raise InputError(f"{path}, row {cells.index[position]}: the cell in column {column!r} {fault}.")


def require_row_limit(path: Path, n_rows: int) -> None:
    if n_rows > limits.ROWS:
        raise InputError(f"{path} has more than {limits.ROWS:,} rows, which is the limit. Use a sample.")
