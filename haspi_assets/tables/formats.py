"""The rows of a file, in each format that a table is saved in."""

import codecs
import gzip
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic_core
import webencodings

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import UNREAD, is_blank
from haspi_assets.tables.delimited import PADDING_CELLS, delimited_rows, with_newlines
from haspi_assets.tables.parquet import parquet_rows, row_count
from haspi_assets.tables.workbooks import worksheet_rows

Rows = list[list[Any]]
HeaderFit = Callable[[Sequence[Any]], int]
"""Scores how well a row would serve as the header."""

_PARQUET, _WORKBOOKS, _JSON = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods"), (".jsonl", ".ndjson", ".json")
_CHARACTER_SETS = re.compile("utf-(8|16|32)|ascii|cp|iso|mac|euc|gb|big5|shift|koi|kz|johab|hz|hp|tis|ptcp|palmos")
"""The names of Python's codecs that are character sets. Other codecs, such as zlib, unpack or unescape."""


def require_readable_size(path: Path) -> None:
    """Refuse a file that its size or its index shows to be over a limit, without reading its rows.

    Of a Parquet file only the rows are counted here, since its size depends on the columns that are read.
    """
    if path.suffix.lower() in _PARQUET:
        _require_row_limit(path, row_count(path))
        return
    size = path.stat().st_size
    if path.suffix.lower() in _WORKBOOKS:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limits.FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, and the limit is {limits.FILE_BYTES / 1e9:g} GB. Use a sample."
        )


def _require_row_limit(path: Path, n_rows: int) -> None:
    if n_rows > limits.ROWS:
        raise InputError(f"{path} has more than {limits.ROWS:,} rows, which is the limit. Use a sample.")


def rows_of(
    path: Path,
    header_fit: HeaderFit,
    is_read: Callable[[str], bool],
    *,
    sheet: str | None,
    encoding: str,
    verbatim: bool,
) -> tuple[list[str] | None, Rows]:
    """Return a file's column names and its rows. The names are None for a format whose header is one of its rows.

    Rows may lack the columns for whose name `is_read` is false.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require_readable_size(path)
    if suffix in _PARQUET:
        return parquet_rows(path, is_read)
    if suffix in _WORKBOOKS:
        return None, worksheet_rows(path, header_fit, sheet)
    _require_text_limits(path, row_ends=b"\n\r}" if suffix in _JSON and _is_json_array(path) else b"\n\r")
    if suffix in _JSON:
        return _json_records(path, with_newlines(_decode(path, encoding)), is_read)
    return None, delimited_rows(path, _decode(path, encoding), header_fit, verbatim=verbatim)


def _chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes in chunks, unpacked if it is a `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while chunk := file.read(1 << 22):
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}. Download or pack it again.") from None


def _is_json_array(path: Path) -> bool:
    """Whether the file opens with `[`, after any byte order mark and the zero bytes of UTF-16."""
    return next(_chunks(path), b"").lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff").startswith(b"[")


def _require_text_limits(path: Path, row_ends: bytes) -> None:
    """Refuse a text file with too many bytes or rows, or too long a line, without holding it in memory.

    Each byte of `row_ends` ends a line.
    """
    n_bytes = n_lines = n_quotes = n_rows = bytes_since_row_end = 0
    for chunk in _chunks(path):
        if (n_bytes := n_bytes + len(chunk)) > limits.FILE_BYTES:
            raise InputError(
                f"{path} holds more than {limits.FILE_BYTES / 1e9:g} GB, which is the limit. Use a sample."
            )
        last_end = max(map(chunk.rfind, row_ends))
        bytes_since_row_end = bytes_since_row_end + len(chunk) if last_end < 0 else len(chunk) - last_end
        if bytes_since_row_end > limits.LINE_BYTES:
            raise InputError(
                f"{path}, line {n_lines + 1}: this line is longer than {limits.LINE_BYTES / 1e6:g} MB. "
                f"A text may have up to {limits.TEXT_CHARACTERS:,} characters."
            )
        parts = chunk.split(b'"')  # a line break between quotes ends no row
        n_rows += b"".join(parts[n_quotes % 2 :: 2]).count(b"\n")
        n_lines, n_quotes = n_lines + chunk.count(b"\n"), n_quotes + len(parts) - 1
        _require_row_limit(path, n_rows - 1)


def _decode(path: Path, encoding: str) -> str:
    """Read a file as text. A byte order mark overrides `encoding`."""
    try:
        if (codec := webencodings.lookup(encoding)) is None:
            codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
            if not _CHARACTER_SETS.match(codec.codec_info.name):
                raise LookupError(encoding)
        return webencodings.decode(b"".join(_chunks(path)), codec, errors="strict")[0]
    except LookupError:
        raise InputError(f"{path}: there is no `encoding` called {encoding!r}. Try utf-8 or windows-1252.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: not {encoding} text. Save the file as UTF-8, or name its encoding "
            "beside `path`, such as `encoding: windows-1252`."
        ) from None


def _json_records(path: Path, text: str, is_read: Callable[[str], bool]) -> tuple[list[str], Rows]:
    """Return all the keys, with those that are read first, and a row of the read keys' values for each object."""
    records = _json_array(path, text) if text.lstrip().startswith("[") else _json_lines(path, text)
    all_names = dict.fromkeys(name for record in records for name in record)
    read_names = list(filter(is_read, all_names))
    if len(records) * len(read_names) > max(PADDING_CELLS, 20 * sum(map(len, records))):
        raise InputError(
            f"{path}: its {len(records):,} rows have {len(read_names):,} different keys to read, so the table is "
            "nearly all empty. Delete the keys that you do not need: `expectations` read all of them."
        )
    names = list(dict.fromkeys([*read_names, *all_names]))
    rows = [[record.get(name) for name in read_names] for record in records]
    for row, record in zip(rows, records, strict=True):
        if is_blank(row) and not is_blank(list(record.values())):
            row.append(UNREAD)
    # The first object stays whole, since its nested keys are suggested for a misspelt column.
    if (first := next((position for position, row in enumerate(rows) if not is_blank(row)), None)) is not None:
        rows[first] = list(map(records[first].get, names))
    return names, rows


def _json_array(path: Path, text: str) -> list[dict[str, Any]]:
    try:
        records: list[dict[str, Any]] = pydantic_core.from_json(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from None
    _require_row_limit(path, len(records))
    if bad_row := next((number for number, record in enumerate(records, 1) if not isinstance(record, dict)), None):
        raise InputError(f"{path}, row {bad_row}: each item of the array should be one JSON object.")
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
