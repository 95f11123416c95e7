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

import webencodings

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.tables.cell_limits import require_row_limit
from haspi_assets.tables.delimited import delimited_rows, with_newlines
from haspi_assets.tables.json_rows import json_rows
from haspi_assets.tables.parquet import parquet_rows, row_count
from haspi_assets.tables.workbooks import worksheet_rows

Rows = list[list[Any]]
HeaderFit = Callable[[Sequence[Any]], int]
"""Scores how well a row would serve as the header."""

_PARQUET, _WORKBOOKS, _JSON = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods"), (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*_PARQUET, *_WORKBOOKS, *_JSON, ".csv", ".tsv")
"""By these, a folder's tables are told from its other files."""
_CHARACTER_SETS = re.compile("utf-(8|16|32)|ascii|cp|iso|mac|euc|gb|big5|shift|koi|kz|johab|hz|hp|tis|ptcp|palmos")
"""The names of Python's codecs that are character sets. Other codecs, such as zlib, unpack or unescape."""


def suffix_of(path: Path) -> str:
    """The suffix that names a file's format, in lower case and whether or not it is gzipped."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_json(path: Path) -> bool:
    return suffix_of(path) in _JSON


def require_readable_size(path: Path) -> None:
    """Refuse a file that its size or its index shows to be over a limit, without reading its rows.

    Of a Parquet file only the rows are counted here, since its size depends on the columns that are read.
    """
    if path.suffix.lower() in _PARQUET:
        require_row_limit(path, row_count(path))
        return
    size = path.stat().st_size
    if path.suffix.lower() in _WORKBOOKS:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limits.FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB, and the limit is {limits.FILE_BYTES / 1e9:g} GB. Use a sample."
        )


def rows_of(
    path: Path,
    header_fit: HeaderFit,
    is_read: Callable[[str], bool],
    *,
    sheet: str | None,
    encoding: str,
    rows_key: str | None,
    verbatim: bool,
) -> tuple[list[str] | None, Rows]:
    """Return a file's column names and its rows. The names are None for a format whose header is one of its rows.

    Rows may lack the columns for whose name `is_read` is false.
    """
    suffix = suffix_of(path)
    require_readable_size(path)
    if rows_key and suffix not in _JSON:
        raise InputError(f"{path} is no JSON file, so its rows are under no key. Leave out `rows` (--rows).")
    if suffix in _PARQUET:
        return parquet_rows(path, is_read)
    if suffix in _WORKBOOKS:
        return None, worksheet_rows(path, header_fit, sheet)
    _require_text_limits(path, row_ends=b"\n\r}" if suffix in _JSON and _is_json_array(path) else b"\n\r")
    if suffix in _JSON:
        return json_rows(path, with_newlines(_decode(path, encoding)), is_read, rows_key)
    return None, delimited_rows(path, _decode(path, encoding), header_fit, verbatim=verbatim)


def lines_of(path: Path, encoding: str) -> list[str]:
    """A text file's lines as they stand, with their separators and quotes."""
    require_readable_size(path)
    _require_text_limits(path, row_ends=b"\n\r")
    text = _decode(path, encoding)
    # A lone carriage return is a line's end only in a file that has no other. In a post it is part of the text.
    return re.split("\r?\n" if "\n" in text else "\r", text)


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
        require_row_limit(path, n_rows - 1)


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
            "with --encoding, or in a study beside `path`, such as `encoding: windows-1252`."
        ) from None
