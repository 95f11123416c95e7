"""Parquet files. A few bytes of one can stand for gigabytes, so a column is measured before it is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import as_written, is_blank

_SLOT_BYTES = 8
"""What a value takes in memory apart from the characters of a text."""


@contextmanager
def _refusing_damage(origin: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (MemoryError, InputError, FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{origin} is not a Parquet file: {error}") from None


def _text_bytes(array: Any) -> int:
    """Of the texts in an Arrow array, once its dictionaries are written out."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _sizes(source: Any, name: str) -> Iterator[int]:
    """Parts of the bytes that a column takes in memory: first what the file's index tells, then what it hides."""
    import pyarrow.parquet as pq

    index = pq.read_metadata(source)
    leaves = {
        place: leaf for place, leaf in enumerate(index.schema) if f"{leaf.path}.".startswith(f"{name}.")
    }  # a nested column has several
    chunks = [(index.row_group(group).column(at), leaves[at]) for group in range(index.num_row_groups) for at in leaves]
    texts = [chunk for chunk, leaf in chunks if leaf.physical_type == "BYTE_ARRAY"]
    yield sum(chunk.num_values * max(_SLOT_BYTES, leaf.length) for chunk, leaf in chunks)
    yield (stated := sum(chunk.total_uncompressed_size for chunk, _ in chunks))
    # Both encodings store a repeated text once. Arrow can keep the first as it is, and the second is read in sips.
    with_prefixes = {chunk.path_in_schema for chunk in texts if "DELTA_BYTE_ARRAY" in chunk.encodings}
    with_dictionary = {chunk.path_in_schema for chunk in texts if "DICTIONARY" in "".join(chunk.encodings)}
    if with_prefixes or with_dictionary:
        yield -stated
        file = pq.ParquetFile(source, read_dictionary=sorted(with_dictionary - with_prefixes))
        for batch in file.iter_batches(64 if with_prefixes else limits.ROWS, columns=[name]):
            yield sum(map(_text_bytes, batch.columns))


def read_parquet(source: Any, origin: str, names: Sequence[str] | None = None, *, most_bytes: int) -> Any:
    """An Arrow table of these columns, or of all. `origin` is what messages call the path or buffer `source`."""
    import pyarrow.parquet as pq

    with _refusing_damage(origin):
        file, total = pq.ParquetFile(source), 0
        names = list(dict.fromkeys(file.schema_arrow.names if names is None else names))
        for name in names:
            for size in _sizes(source, name):
                if (total := total + size) > most_bytes:
                    raise InputError(
                        f"{origin} unpacks to more than {limits.FILE_BYTES / 1e9:g} GB, which is the limit, once its "
                        f"column {name!r} is read. Use a sample."
                    )
        return file.read(names)


def row_count(path: Path) -> int:
    import pyarrow.parquet as pq

    with _refusing_damage(str(path)):
        return pq.read_metadata(path).num_rows


def _cells(column: Any) -> list[Any]:
    import pyarrow as pa

    is_short_float = column.type in (pa.float16(), pa.float32())
    return (pa.array(as_written(column.to_numpy()), from_pandas=True) if is_short_float else column).to_pylist()


def parquet_rows(path: Path, is_read: Callable[[str], bool]) -> tuple[list[str], list[list[Any]]]:
    """All the columns' names, with those that are read first, and rows that hold only those."""
    import pyarrow.parquet as pq

    with _refusing_damage(str(path)):
        all_names = pq.read_schema(path).names
        table = read_parquet(path, str(path), list(filter(is_read, all_names)), most_bytes=limits.FILE_BYTES)
        rows = [list(row) for row in zip(*map(_cells, table.columns), strict=True)]
        unread = [name for name in all_names if name not in table.column_names]
        # A row that is empty only in the columns that are read is a document that lacks them, and must not vanish.
        blank = [number for number, row in enumerate(rows) if is_blank(row)]
        for name in unread:
            if blank:
                column = read_parquet(path, str(path), [name], most_bytes=limits.FILE_BYTES).column(0)
                for number in blank:
                    rows[number].append(column[number].as_py())
                blank = [number for number in blank if is_blank(rows[number])]
    return [*table.column_names, *unread], rows
