"""Parquet files. A few bytes of one can stand for gigabytes, so a column is measured before it is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import UNREAD, as_written, is_blank
from haspi_assets.tables.class_names import class_names, with_class_names

_SLOT_BYTES = 8
"""What a value takes in memory apart from the characters of a text."""
_UNREAD_BYTES = 100_000_000
"""How much of the columns that were not asked for may be read to tell which rows are empty."""


@contextmanager
def _refusing_damage(origin: str) -> Iterator[None]:
    """Turn Arrow's errors about a damaged file into an InputError that names `origin`."""
    import pyarrow as pa

    try:
        yield
    except (MemoryError, InputError, FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{origin} is not a Parquet file: {error}") from None


def _text_bytes(array: Any) -> int:
    """Count the bytes of the texts in an Arrow array, as if its dictionaries were written out."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _chunks(metadata: Any, name: str) -> list[tuple[Any, Any]]:
    """List a column's stored chunks, each with its leaf of the schema. A nested column has several leaves."""
    leaves = {position: leaf for position, leaf in enumerate(metadata.schema) if f"{leaf.path}.".startswith(f"{name}.")}
    return [
        (metadata.row_group(group).column(position), leaves[position])
        for group in range(metadata.num_row_groups)
        for position in leaves
    ]


def _with_encoding(chunks: list[Any], encoding: str) -> set[str]:
    """Return the paths of the text columns of which any chunk has this encoding."""
    texts = (chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY")
    return {chunk.path_in_schema for chunk in texts if encoding in "".join(chunk.encodings)}


def _with_dictionary(chunks: list[Any]) -> set[str]:
    """Return the paths of the text columns that Arrow can read as the dictionaries that they are stored as."""
    return _with_encoding(chunks, "DICTIONARY") - _with_encoding(chunks, "DELTA_BYTE_ARRAY")


def _sizes(source: Any, name: str) -> Iterator[int]:
    """Yield terms that sum to a column's size in memory. Those that need no reading come first."""
    import pyarrow.parquet as pq

    chunks = _chunks(pq.read_metadata(source), name)
    yield sum(chunk.num_values * max(_SLOT_BYTES, leaf.length) for chunk, leaf in chunks)
    stored_chunks = [chunk for chunk, _ in chunks]
    yield (stated_bytes := sum(chunk.total_uncompressed_size for chunk in stored_chunks))
    # Dictionaries and shared prefixes store a repeated text once, so the stated size is replaced by a measured one.
    # Arrow keeps a dictionary as it is. Prefixes are expanded, and so are read in small batches.
    with_dictionary, with_prefixes = _with_dictionary(stored_chunks), _with_encoding(stored_chunks, "DELTA_BYTE_ARRAY")
    if with_prefixes or with_dictionary:
        yield -stated_bytes
        file = pq.ParquetFile(source, read_dictionary=sorted(with_dictionary))
        for batch in file.iter_batches(64 if with_prefixes else limits.ROWS, columns=[name]):
            yield sum(map(_text_bytes, batch.columns))


def read_parquet(
    source: Any, origin: str, names: Sequence[str] | None = None, *, most_bytes: int, keep_dictionaries: bool = False
) -> Any:
    """Read the named columns, or all, as an Arrow table. Refuse them if they would take over `most_bytes`.

    `origin` is what messages call the path or buffer `source`. With `keep_dictionaries`, a text that the file stores
    once for many rows is held once.
    """
    import pyarrow.parquet as pq

    with _refusing_damage(origin):
        file, total_bytes = pq.ParquetFile(source), 0
        names = list(dict.fromkeys(file.schema_arrow.names if names is None else names))
        for name in names:
            for size in _sizes(source, name):
                if (total_bytes := total_bytes + size) > most_bytes:
                    raise InputError(
                        f"{origin} unpacks to more than {limits.FILE_BYTES / 1e9:g} GB, which is the limit, once its "
                        f"column {name!r} is read. Use a sample."
                    )
        if keep_dictionaries:
            chunks = [chunk for name in names for chunk, _ in _chunks(file.metadata, name)]
            file = pq.ParquetFile(source, read_dictionary=sorted(_with_dictionary(chunks) & set(names)))
        return file.read(names)


def row_count(path: Path) -> int:
    """Return the number of rows that a Parquet file's index states."""
    import pyarrow.parquet as pq

    with _refusing_damage(str(path)):
        return pq.read_metadata(path).num_rows


def _cells(column: Any) -> list[Any]:
    """Convert an Arrow column to Python values, with short floats widened to the decimals that they print as."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):  # rows share one Python object for each distinct text
        parts = ((chunk.dictionary.to_pylist(), chunk.indices.to_pylist()) for chunk in column.chunks)
        return [None if code is None else values[code] for values, codes in parts for code in codes]
    is_short_float = column.type in (pa.float16(), pa.float32())
    return (pa.array(as_written(column.to_numpy()), from_pandas=True) if is_short_float else column).to_pylist()


def _empty_rows(path: Path, names: list[str], positions: list[int]) -> list[int]:
    """Return those of the rows at `positions` that are empty in all the named columns.

    A column that is too large to read counts as empty in them if the file's index gives it enough nulls for that.
    """
    import pyarrow.parquet as pq

    bytes_left = _UNREAD_BYTES
    for name in names:
        if not positions:
            break
        try:
            column = read_parquet(path, str(path), [name], most_bytes=bytes_left).column(0)
        except InputError:
            bytes_left //= 2  # measuring the column was work too
            chunks = _chunks(pq.read_metadata(path), name)
            statistics = [chunk.statistics for chunk, leaf in chunks if leaf is chunks[0][1]]
            if sum(counts.null_count or 0 for counts in statistics if counts) < len(positions):
                return []
        else:
            bytes_left -= column.nbytes
            positions = [position for position in positions if is_blank([column[position].as_py()])]
    return positions


def parquet_rows(path: Path, is_read: Callable[[str], bool]) -> tuple[list[str], list[list[Any]]]:
    """Return all the columns' names, with those that are read first, and rows that hold only the read columns."""
    import pyarrow.parquet as pq

    with _refusing_damage(str(path)):
        all_names = pq.read_schema(path).names
        read_names = list(filter(is_read, all_names))
        table = read_parquet(path, str(path), read_names, most_bytes=limits.FILE_BYTES, keep_dictionaries=True)
        columns = dict(enumerate(map(_cells, table.columns)))
        for place, names in enumerate(map(class_names(pq.read_schema(path)).get, table.column_names)):
            columns[place] = with_class_names(columns[place], names) if names else columns[place]
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        unread_names = [name for name in all_names if name not in table.column_names]
        blank_positions = [position for position, row in enumerate(rows) if is_blank(row)]
        for position in set(blank_positions).difference(_empty_rows(path, unread_names, blank_positions)):
            rows[position].append(UNREAD)
    return [*table.column_names, *unread_names], rows
