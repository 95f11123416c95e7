"""Delimited text as rows of cells. DuckDB knows the dialects; the header that the study names settles a doubt."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

from haspi_assets import limits
from haspi_assets.errors import InputError

HEADER_SEARCH_ROWS = 50
PADDING_CELLS = 20_000_000
"""How many empty cells may be added to rows of uneven width to make them a rectangle."""
_END = "\x1fend"
"""A last row of our own. A quote that is never closed swallows it."""
_OPTIONS = f"null_padding = true, comment = '', max_line_size = {limits.DELIMITED_ROW_BYTES}"
_READ_CSV = (
    "FROM read_csv(?, columns = ?, delim = ?, quote = ?, escape = ?, strict_mode = ?, auto_detect = false, "
    f"header = false, parallel = false, nullstr = '{_END}?', {_OPTIONS}"
)
"""The bracket is left open for further options."""
_LINE = re.compile("[^\n]+")
_QUOTED_CELL = re.compile(r'"(?<![^,;\t|\n ]")[^"]*+(?:""[^"]*+)*+')


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _require_short_rows(path: Path, text: str) -> None:
    """DuckDB would try every dialect on a row that is too long, and then blame the quotes."""
    if len(text) * 4 <= limits.DELIMITED_ROW_BYTES:
        return
    for pattern in (_LINE, _QUOTED_CELL):
        for found in pattern.finditer(text):
            is_long = found.end() - found.start() > limits.DELIMITED_ROW_BYTES / 4
            if is_long and len(found[0].encode()) > limits.DELIMITED_ROW_BYTES:
                if pattern is _QUOTED_CELL and "\t" in text and _quotes_are_text(text):
                    return
                line = text.count("\n", 0, found.start()) + 1
                unclosed = " A quote that is never closed does this too." * (pattern is _QUOTED_CELL)
                raise InputError(
                    f"{path}, line {line}: this row is longer than {limits.DELIMITED_ROW_BYTES / 1e6:g} MB. "
                    f"A text may have up to {limits.TEXT_CHARACTERS:,} characters.{unclosed}"
                )


def delimited_rows(path: Path, text: str, fit: Callable[[Sequence[str]], int], *, verbatim: bool) -> list[list[Any]]:
    """Empty rows included, since messages count them. `fit` says how well a row would serve as the header."""
    import duckdb

    plain = with_newlines(text)
    text = text if verbatim else plain
    _require_short_rows(path, plain)
    top = plain.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        (copy := Path(folder) / "table.csv").write_text(plain, encoding="utf-8")
        try:
            sniff = f"SELECT Delimiter, Escape FROM sniff_csv(?, all_varchar = true, sample_size = -1, {_OPTIONS})"
            [(sniffed, escape)] = connection.execute(sniff, [str(copy)]).fetchall()
        except duckdb.OutOfMemoryException:
            raise _too_wide_for_memory(path, plain) from None
        except duckdb.Error:
            raise InputError(f"{path} is not a table with one separator and matching quotes.") from None
        # Commas in the texts can outvote the true separator of a narrow table.
        candidates = ((mark, line.replace('"', "").split(mark)) for mark in [sniffed, *",;\t|"] for line in top)
        mark, header = max(candidates, key=lambda candidate: fit(candidate[1]))
        quote = "" if mark == "\t" and _quotes_are_text(plain) else '"'
        if quote and not verbatim:  # DuckDB allows one space before a quoted cell, and aligned columns have more
            text = plain = re.sub(rf'(?<={re.escape(mark)}) {{2,}}(?="[^"\n{re.escape(mark)}])', "", plain)
        copy.write_text(f"{text}\n{_END}", encoding="utf-8", newline="")
        dialect = [mark, quote, escape if quote and escape == "\\" else quote]
        most_cells = len(header) + min(1000, max(20, PADDING_CELLS // (plain.count("\n") + 1)))
        try:
            # In strict mode DuckDB records an error, with the whole line, for each cell too many.
            is_strict = not verbatim and not _has_wider_row(connection, copy, most_cells, dialect)
            rows = _read(connection, path, copy, len(header), most_cells, [*dialect, is_strict])
        except duckdb.OutOfMemoryException:
            raise _too_wide_for_memory(path, plain) from None
    closed = rows[-1:] == [[_END]]
    rows = list(_in_place(rows[:-1], plain.split("\n"), verbatim))
    if too_wide := next((number for number, row in enumerate(rows, 1) if len(row) > most_cells), None):
        raise _too_many_cells(path, too_wide, most_cells)
    if not closed:
        raise InputError(f"{path}, row {len(rows) + 1}: the quotes do not match.")
    return rows


def _too_many_cells(path: Path, row: int, most_cells: int) -> InputError:
    return InputError(
        f"{path}, row {row}: over {most_cells:,} cells, far more than the header has. Delete the extra cells, or put "
        "quotes around a text that holds the separator."
    )


def _too_wide_for_memory(path: Path, text: str) -> InputError:
    """DuckDB takes 32 kB or more for each cell of the widest row."""
    counts = [max(map(line.count, ",;\t|")) for line in text.split("\n")]
    return InputError(
        f"{path} does not fit in memory. Its widest row, on line {counts.index(max(counts)) + 1}, has "
        f"{max(counts):,} separators. Delete the cells that you do not need, or save the table as Parquet."
    )


def _text_columns(count: int) -> dict[str, str]:
    return {f"c{position}": "VARCHAR" for position in range(count)}


def _has_wider_row(connection: Any, copy: Path, cells: int, dialect: list[Any]) -> bool:
    statement = f"SELECT count(c{cells}) {_READ_CSV}, ignore_errors = true)"
    return connection.execute(statement, [str(copy), _text_columns(cells + 1), *dialect, False]).fetchone()[0] > 0


def _read(connection: Any, path: Path, copy: Path, width: int, most_cells: int, dialect: list[Any]) -> list[list[Any]]:
    """Each row with as many cells as it has. A row with over `most_cells` is refused, or cut to one cell more."""
    statement = f"{_READ_CSV}, store_rejects = true, rejects_limit = 1)"
    rows = connection.execute(statement, [str(copy), _text_columns(width + 1), *dialect]).fetchall()
    rejected = connection.execute("SELECT line, error_type FROM reject_errors ORDER BY line").fetchone()
    connection.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
    if rejected and rejected[1] != "TOO MANY COLUMNS":
        cause = "the quotes do not match" if rejected[1] == "UNQUOTED VALUE" else rejected[1].lower()
        raise InputError(f"{path}, row {rejected[0]}: {cause}.")
    if width < most_cells and (rejected or any(row[-1] is not None for row in rows)):
        del rows
        return _read(connection, path, copy, min(2 * width, most_cells), most_cells, dialect)
    if rejected:
        raise _too_many_cells(path, rejected[0], most_cells)
    return [list(row[: row.index(None)] if row[-1] is None else row) for row in rows]


def _in_place(rows: list[list[Any]], lines: list[str], verbatim: bool) -> Iterator[list[Any]]:
    """With the empty lines that DuckDB skips, and without the spaces that follow a separator."""
    at = 0
    for row in rows:
        while not lines[at]:
            at += 1
            yield []
        cells = "\t".join(row)
        start, at = at, at + 1 + (with_newlines(cells) if "\r" in cells else cells).count("\n")
        if not verbatim and (cells.startswith(" ") or "\t " in cells):
            written = "\n".join(lines[start:at])
            row = [cell if '"' + cell.partition('"')[0] in written else cell.lstrip(" ") for cell in row]
        yield row


def _quotes_are_text(text: str) -> bool:
    """Most tab-separated corpora quote nothing: each line is a whole row, and a cell may open with a stray quote."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    rows = list(dropwhile(lambda row: len(row) == 1, rows))  # a title
    stray = (cell.startswith('"') and not re.fullmatch(r'"([^"]|"")*"', cell) for row in rows for cell in row)
    return len(set(map(len, rows))) == 1 and any(stray)
