"""A frame in memory as the table that a file would give. The frame itself is never changed."""

import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.tables.cell_limits import fault_of, require_usable_cells
from haspi_assets.tables.cells import as_written, cell_text, column_key
from haspi_assets.tables.class_names import class_names, with_class_names
from haspi_assets.tables.paths import cells_at, leaves_of
from haspi_assets.tables.reading import PATHS_OFFERED, FoundColumns
from warehouse.files import sha256_of

FRAME = Path("the frame")
"""What messages call a frame. Its rows count from 1, whatever its index."""


def is_frame(value: Any) -> bool:
    """Whether a value is a pandas, Polars or Arrow table, as opposed to a single column or anything else."""
    return isinstance(value, pd.DataFrame) or (hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype"))


def as_pandas(frame: Any) -> pd.DataFrame:
    """The frame in pandas, with its column names as text. A named index that is not also a column becomes one."""
    if not isinstance(frame, pd.DataFrame):
        import pyarrow as pa

        if not is_frame(frame):
            advice = " Collect it first." if hasattr(frame, "collect") else ""
            raise InputError(f"Expected a pandas, Polars or Arrow frame, not a {type(frame).__name__}.{advice}")
        arrow = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        frame = arrow.to_pandas(integer_object_nulls=True)
        for name, names in class_names(arrow.schema).items():
            if name in frame:
                frame[name] = pd.Series(with_class_names(arrow[name].to_pylist(), names), frame.index, object)
    if not 0 < len(frame) <= limits.ROWS:
        raise InputError(f"The frame has {len(frame):,} rows. It needs from 1 to {limits.ROWS:,}.")
    if fault := fault_of([*frame.columns, *frame.index.names]):
        raise InputError(f"The name of one of the frame's columns {fault}.")
    row_numbers = pd.RangeIndex(1, len(frame) + 1)
    index_values = {name: frame.index.get_level_values(level) for level, name in enumerate(frame.index.names)}
    index_columns = {
        name: pd.Series(values, row_numbers, values.dtype)
        for name, values in index_values.items()
        if isinstance(name, str)
    }
    table = frame.set_axis(list(map(cell_text, frame.columns)), axis=1).set_axis(row_numbers)
    return table.assign(**{name: values for name, values in index_columns.items() if name not in table})


def frame_columns(frame: pd.DataFrame, asked_for: Sequence[str]) -> FoundColumns:
    """The columns of a frame from `as_pandas`, matched by name and path as a file's columns are."""

    def outer(name: str) -> list[Any] | None:
        return None if (cells := _column(frame, name, any_length=True)) is None else cells.tolist()

    columns = {}
    for name in asked_for:
        if (cells := _column(frame, name)) is not None:
            columns[name] = cells
        elif (values := cells_at(name, outer)) is not None:
            columns[name] = _with_plain_types(pd.Series(values, frame.index, object))
            require_usable_cells(FRAME, name, columns[name])
    table = pd.DataFrame(columns, frame.index, copy=False)
    if columns and table.iloc[:, 0].hasnans:  # an empty row is no document, as in a file
        table = table[frame.notna().any(axis=1)]
    leaves = islice(leaves_of(frame.iloc[0].to_dict()), PATHS_OFFERED) if len(columns) < len(asked_for) else ()
    return FoundColumns(table, [*frame.columns, *(leaf for leaf, _ in leaves)])


def _column(frame: pd.DataFrame, name: str, *, any_length: bool = False) -> pd.Series | None:
    positions = [position for position, header in enumerate(frame.columns) if header == name]
    positions = positions or [
        position for position, header in enumerate(frame.columns) if column_key(header) == column_key(name)
    ]
    for position in positions:
        require_usable_cells(FRAME, name, frame.iloc[:, position], any_length=any_length)
    copies = [_with_plain_types(frame.iloc[:, position]) for position in positions]
    if copies and not all(map(copies[0].equals, copies[1:])):
        raise InputError(f"The frame has {len(positions)} columns called {name!r} that differ. Rename all but one.")
    return copies[0] if copies else None


def _with_plain_types(cells: pd.Series) -> pd.Series:
    """The cells in plain types: arrays, tuples and sets become lists, and short floats are widened as written."""
    if cells.dtype.kind == "f" and (item_bytes := getattr(cells.dtype, "itemsize", 8)) < 8:
        return pd.Series(as_written(cells.to_numpy(f"f{item_bytes}", na_value=np.nan)), cells.index)
    if isinstance(cells.dtype, pd.ArrowDtype | pd.SparseDtype):
        cells = pd.Series(cells.tolist(), cells.index)
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return cells
    list_like_types = np.ndarray | tuple | set | frozenset
    return pd.Series([list(cell) if isinstance(cell, list_like_types) else cell for cell in cells], cells.index, object)


def store_frame(frame: Any, folder: Path) -> Path:
    """Write the frame to a Parquet file that is named by its content, and return the file's path."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(cells: pd.Series) -> Any:
        try:
            return pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # cells of several types
            return pa.array(map(cell_text, cells), pa.string())

    table = as_pandas(frame)
    for name, cells in table.items():
        require_usable_cells(FRAME, name, cells, any_length=True)  # length matters only in the columns that are read
    columns = [(name, array(_with_plain_types(cells))) for name, cells in table.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        written = Path(scratch) / "frame"
        pq.write_table(pa.table([values for _, values in columns], [name for name, _ in columns]), written)
        return written.replace(folder / f"frame-{sha256_of(written)[:16]}.parquet")
