"""A user's table as a frame of cells, whatever it was saved as."""

import codecs
import csv
import gzip
import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any

import pandas as pd
import pydantic_core
import webencodings

from haspi_assets import limits
from haspi_assets.corpora.cells import cell_text
from haspi_assets.corpora.stray_rows import refuse_stray_rows
from haspi_assets.errors import InputError, suggestion

Rows = list[list[Any]]
_HEADER_SEARCH_ROWS = 50
_LONGEST_ROW = 20_000_000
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
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require_readable_size(path)
    if suffix in _PARQUET:
        names, rows = _parquet(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        names, rows = _json_records(path, _decode(path, encoding))
    elif suffix in _WORKBOOKS:
        rows = _worksheet(path, wanted, sheet)
    else:
        rows = _delimited(path, _decode(path, encoding, verbatim), () if names else wanted, verbatim)
    numbered = [(number, row) for number, row in enumerate(rows, 1) if not _is_blank(row)]
    if names is None:
        if not numbered:
            raise InputError(f"{path} is empty.")
        header = _header_position([row for _, row in numbered], wanted)
        names, numbered = [cell_text(cell) for cell in numbered[header][1]], numbered[header + 1 :]
    for number, row in numbered:
        if len(row) > len(names) and not _is_blank(row[len(names) :]):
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
    refuse_stray_rows(path, numbered, [at for at, own in enumerate(names) if _key(own) in map(_key, wanted)])
    cells = {name: column for name, column in found.items() if column is not None}
    return pd.DataFrame(cells, index=pd.Index([number for number, _ in numbered], dtype=int), dtype=object)


def _is_blank(row: Sequence[Any]) -> bool:
    return not row or not (cell_text(row[0]).strip() or "".join(map(cell_text, row)).strip())


def _key(name: Any) -> str:
    return re.sub(r"[\s_]+", "_", cell_text(name).strip().casefold())


def _matches(row: Sequence[Any], wanted: Collection[str]) -> int:
    return len(set(map(_key, wanted)) & set(map(_key, row)))


def _header_position(rows: Rows, wanted: Collection[str]) -> int:
    """The first row that names most of the wanted columns."""
    scores = [_matches(row, wanted) for row in rows[:_HEADER_SEARCH_ROWS]]
    return scores.index(max(scores))


def _column(path: Path, name: str, names: Sequence[str], rows: Rows) -> list[Any] | None:
    """By its name, or by a dotted path into a column of nested objects."""
    places = [at for at, found in enumerate(names) if found == name]
    places = places or [at for at, found in enumerate(names) if _key(found) == _key(name)]
    if copies := [[row[at] if at < len(row) else None for row in rows] for at in places]:
        if any(list(map(cell_text, copy)) != list(map(cell_text, copies[0])) for copy in copies[1:]):
            raise InputError(f"{path} has {len(places)} columns called {name!r} that differ. Rename all but one.")
        return copies[0]
    outer, dot, key = name.rpartition(".")
    if not dot or (cells := _column(path, outer, names, rows)) is None:
        return None
    inner = [_inside(cell, key) for cell in cells]
    return inner if any(cell is not None for cell in inner) else None


def _inside(cell: Any, key: str) -> Any:
    if isinstance(cell, list):
        return cell[int(key)] if key.isdecimal() and int(key) < len(cell) else None
    return cell.get(key) if isinstance(cell, dict) else None


def _paths(items: Iterable[tuple[Any, Any]]) -> Iterator[str]:
    for key, value in items:
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _paths(value.items()))
        else:
            yield str(key)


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
    text = text if verbatim else _with_newlines(text)
    if text.count("\n") > limits.ROWS:  # a text with line breaks has two quotes, whatever the number of its lines
        _require_rows(path, re.sub(r'"[^"]*"', "", text).count("\n") - 1)
    return text


def _with_newlines(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def _dialect(path: Path, text: str, wanted: Collection[str]) -> tuple[str, str]:
    """The delimiter and the escape character."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        copy = Path(folder) / "table.csv"
        copy.write_text(text, encoding="utf-8")
        try:
            [(delimiter, escape)] = connection.execute(
                "SELECT Delimiter, Escape FROM sniff_csv(?, all_varchar = true, null_padding = true, "
                f"comment = '', sample_size = -1, max_line_size = {_LONGEST_ROW})",
                [str(copy)],
            ).fetchall()
        except duckdb.Error:
            raise InputError(f"{path} is not a table with one separator and matching quotes.") from None
    # Commas in the texts can outvote the true separator of a narrow table. The header that the study names settles it.
    top = text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]
    return max(
        [delimiter, *",;\t|"], key=lambda mark: max(_matches(line.replace('"', "").split(mark), wanted) for line in top)
    ), escape


def _delimited(path: Path, text: str, wanted: Collection[str], verbatim: bool) -> Rows:
    delimiter, escape = _dialect(path, plain := _with_newlines(text), wanted)
    # DuckDB finds the dialect. The csv module reads it, because it keeps the empty rows that row numbers count.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if delimiter == "\t" and _quotes_are_text(plain) else csv.QUOTE_MINIMAL,
        escapechar="\\" if escape == "\\" else None,
        skipinitialspace=not verbatim,
        strict=True,
    )
    rows: Rows = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(f"{path}, row {len(rows) + 1}: the quotes do not match ({error}).") from None
    return rows


def _quotes_are_text(text: str) -> bool:
    """Most tab-separated corpora quote nothing: each line is a whole row, and a cell may open with a stray quote."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    rows = list(dropwhile(lambda row: len(row) == 1, rows))  # a title
    stray = (cell.startswith('"') and not re.fullmatch(r'"([^"]|"")*"', cell) for row in rows for cell in row)
    return len(set(map(len, rows))) == 1 and any(stray)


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
    return table.column_names, [list(row) for row in zip(*(column.to_pylist() for column in table), strict=True)]


def _worksheet(path: Path, wanted: Collection[str], sheet: str | None) -> Rows:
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
    scores = {
        name: max((_matches(row, wanted) for row in rows[:_HEADER_SEARCH_ROWS]), default=-1)
        for name, rows in sheets.items()
    }
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] > 0:
        raise InputError(f"{path}: the sheets {', '.join(best)} all have these columns. Choose one with `sheet`.")
    return sheets[best[0]]
