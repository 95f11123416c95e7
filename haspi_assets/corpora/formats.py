"""The rows of a file, in each format that a table is saved in."""

import codecs
import gzip
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic_core
import webencodings

from haspi_assets import limits
from haspi_assets.corpora.cells import as_written
from haspi_assets.corpora.delimited import HEADER_SEARCH_ROWS, delimited_rows, with_newlines
from haspi_assets.errors import InputError, suggestion

Rows = list[list[Any]]
Fit = Callable[[Sequence[Any]], int]
"""How well a row would serve as the header."""

_PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")


def require_readable_size(path: Path) -> None:
    """From the file's size and its own index, without reading it."""
    size, rows = path.stat().st_size, 0
    if path.suffix.lower() in _PARQUET:
        import pyarrow.parquet as pq

        with suppress(ValueError, OSError):  # reading it reports that
            index = pq.read_metadata(path)
            size, rows = sum(index.row_group(n).total_byte_size for n in range(index.num_row_groups)), index.num_rows
    elif path.suffix.lower() in _WORKBOOKS and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limits.FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, and the limit is {limits.FILE_BYTES / 1e9:g}. Use a sample."
        )
    _require_rows(path, rows)


def _require_rows(path: Path, rows: int) -> None:
    if rows > limits.ROWS:
        raise InputError(f"{path} has more than {limits.ROWS:,} rows, which is the limit. Use a sample.")


def rows_of(path: Path, fit: Fit, *, sheet: str | None, encoding: str, verbatim: bool) -> tuple[list[str] | None, Rows]:
    """The names of the columns, where the format has them apart from its rows, and the rows."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require_readable_size(path)
    if suffix in _PARQUET:
        return _parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_records(path, _decode(path, encoding))
    if suffix in _WORKBOOKS:
        return None, _worksheet(path, fit, sheet)
    return None, delimited_rows(path, _decode(path, encoding, verbatim), fit, verbatim=verbatim)


def _bytes_of(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(limits.FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    if len(content) > limits.FILE_BYTES:
        raise InputError(f"{path} holds more than {limits.FILE_BYTES / 1e9:g} GB, which is the limit. Use a sample.")
    return content


def _decode(path: Path, encoding: str, verbatim: bool = False) -> str:
    try:
        codec = webencodings.lookup(encoding) or webencodings.Encoding(encoding, codecs.lookup(encoding))
        text, _ = webencodings.decode(_bytes_of(path), codec, errors="strict")
    except LookupError:
        raise InputError(f"{path}: there is no `encoding` called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: not {encoding} text. Save the file as UTF-8, or name its encoding "
            "beside `path`, such as `encoding: windows-1252`."
        ) from None
    text = text if verbatim else with_newlines(text)
    if text.count("\n") > limits.ROWS:  # a text with line breaks has two quotes, whatever the number of its lines
        _require_rows(path, re.sub(r'"[^"]*"', "", text).count("\n") - 1)
    return text


def _json_records(path: Path, text: str) -> tuple[list[str], Rows]:
    records = _json_array(path, text) if text.lstrip().startswith("[") else _json_lines(path, text)
    names = list(dict.fromkeys(name for record in records for name in record))
    return names, [[record.get(name) for name in names] for record in records]


def _json_array(path: Path, text: str) -> list[dict[str, Any]]:
    try:
        records: list[dict[str, Any]] = pydantic_core.from_json(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from None
    _require_rows(path, len(records))
    if odd := next((number for number, record in enumerate(records, 1) if not isinstance(record, dict)), None):
        raise InputError(f"{path}, row {odd}: each item of the array should be one JSON object.")
    return records


def _json_lines(path: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            # pydantic's parser refuses half an emoji, which the json module lets through to fail much later.
            record = pydantic_core.from_json(line) if line.strip() else {}
        except ValueError as error:
            raise InputError(f"{path}, row {number}: not valid JSON, with one object a line ({error}).") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number}: each line should hold one JSON object.")
        records.append(record)
    return records


def _parquet(path: Path) -> tuple[list[str], Rows]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None
    columns = (
        pa.array(as_written(own.to_numpy()), from_pandas=True) if own.type in (pa.float16(), pa.float32()) else own
        for own in table.columns
    )
    return table.column_names, [list(row) for row in zip(*(own.to_pylist() for own in columns), strict=True)]


def _worksheet(path: Path, fit: Fit, sheet: str | None) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} is not a workbook: {error}") from None
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path} has no sheet {sheet!r}. {suggestion(sheet, sheets)}")
        return sheets[sheet]
    scores = {name: max((fit(row) for row in rows[:HEADER_SEARCH_ROWS]), default=-1) for name, rows in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] > 0:
        raise InputError(f"{path}: the sheets {', '.join(best)} all have these columns. Choose one with `sheet`.")
    return sheets[best[0]]
