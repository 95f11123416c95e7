"""Delimited text as rows of cells. DuckDB knows the dialects; the header that the study names settles a doubt."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from haspi_assets import limits
from haspi_assets.errors import InputError

HEADER_SEARCH_ROWS = 50
PADDING_CELLS = 20_000_000
"""How many empty cells may be added to rows of uneven width to make them a rectangle."""
_END_MARKER = "\x1fend"
"""Appended as a last row. If it is not read back, a quote that is never closed has swallowed it."""
_OPTIONS = f"null_padding = true, comment = '', max_line_size = {limits.DELIMITED_ROW_BYTES}"
_READ_CSV = (
    "FROM read_csv(?, columns = ?, delim = ?, quote = ?, escape = ?, strict_mode = ?, auto_detect = false, "
    f"header = false, parallel = false, nullstr = '{_END_MARKER}?', {_OPTIONS}"
)
"""The bracket is left open for further options."""
_UNMATCHED_QUOTES = "the quotes do not match. Close each quoted cell, and double any quote inside one"
_LINE = re.compile("[^\n]+")
_QUOTED_CELL = re.compile(r'"(?<![^,;\t|\n ]")[^"]*+(?:""[^"]*+)*+')


def with_newlines(text: str) -> str:
    """Turn Windows and old Mac line ends into `\\n`."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _require_short_rows(path: Path, text: str, lines: Sequence[str]) -> None:
    """Refuse a line or quoted cell over the limit. DuckDB would try every dialect on it, and blame the quotes."""
    if len(text) * 4 <= limits.DELIMITED_ROW_BYTES:
        return
    has_long_line = max(map(len, lines)) * 4 > limits.DELIMITED_ROW_BYTES
    for pattern in (_LINE, _QUOTED_CELL) if has_long_line else (_QUOTED_CELL,):
        for match in pattern.finditer(text):
            is_long = match.end() - match.start() > limits.DELIMITED_ROW_BYTES / 4
            if is_long and len(match[0].encode()) > limits.DELIMITED_ROW_BYTES:
                if pattern is _QUOTED_CELL and "\t" in text and _quotes_are_text(text):
                    return
                line = text.count("\n", 0, match.start()) + 1
                hint = " Or is a quote there never closed?" if pattern is _QUOTED_CELL else ""
                raise InputError(
                    f"{path}, line {line}: this row is longer than {limits.DELIMITED_ROW_BYTES / 1e6:g} MB. "
                    f"A text may have up to {limits.TEXT_CHARACTERS:,} characters.{hint}"
                )


def delimited_rows(
    path: Path, text: str, header_fit: Callable[[Sequence[str]], int], *, verbatim: bool
) -> list[list[Any]]:
    """Split delimited text into rows of cells. Empty rows are kept, so that messages number rows correctly.

    `header_fit` scores how well a row would serve as the header. `verbatim` keeps the spaces that open a cell and the
    line ends within it.
    """
    import duckdb

    normalised = with_newlines(text)
    text = text if verbatim else normalised
    _require_short_rows(path, normalised, normalised.split("\n"))
    top_lines = normalised.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        (copy := Path(folder) / "table.csv").write_text(normalised, encoding="utf-8")
        try:
            sniff = f"SELECT Delimiter, Escape FROM sniff_csv(?, all_varchar = true, sample_size = -1, {_OPTIONS})"
            [(sniffed_separator, escape)] = connection.execute(sniff, [str(copy)]).fetchall()
        except duckdb.OutOfMemoryException:
            raise _too_wide_for_memory(path, normalised) from None
        except duckdb.Error:
            raise InputError(
                f"{path} is not a table with one separator and matching quotes. Save it again as CSV."
            ) from None
        # Commas in the texts can outvote the true separator of a narrow table.
        candidates = (
            (separator, line.replace('"', "").split(separator))
            for separator in [sniffed_separator, *",;\t|"]
            for line in top_lines
        )
        separator, header = max(candidates, key=lambda candidate: header_fit(candidate[1]))
        quote = "" if separator == "\t" and _quotes_are_text(normalised) else '"'
        # DuckDB allows one space before a quoted cell, and aligned columns have more.
        if quote and not verbatim and '  "' in normalised:
            text = normalised = re.sub(
                rf'(?<={re.escape(separator)}) {{2,}}(?="[^"\n{re.escape(separator)}])', "", normalised
            )
        copy.write_text(f"{text}\n{_END_MARKER}", encoding="utf-8", newline="")
        dialect = [separator, quote, escape if quote and escape == "\\" else quote]
        # Every row is padded to the widest, so a long file has less room for extra cells.
        cells_a_line = (PADDING_CELLS + normalised.count(separator)) // (normalised.count("\n") + 1)
        most_cells = len(header) + min(1000, max(20, cells_a_line))
        try:
            # In strict mode DuckDB records an error, with the whole line, for each cell too many.
            is_strict = not verbatim and not _has_wider_row(connection, copy, most_cells, dialect)
            rows = _read_rows(connection, path, copy, len(header), most_cells, [*dialect, is_strict])
        except duckdb.OutOfMemoryException:
            raise _too_wide_for_memory(path, normalised) from None
    are_quotes_closed = rows[-1:] == [[_END_MARKER]]
    del rows[-1:]
    is_a_row_a_line = len(rows) == normalised.removesuffix("\n").count("\n") + 1
    has_leading_spaces = normalised.startswith(" ") or any(f"{start} " in normalised for start in (separator, "\n"))
    if has_leading_spaces or not is_a_row_a_line:
        rows = list(_aligned_with_lines(rows, normalised.split("\n"), verbatim))
    if max(map(len, rows), default=0) > most_cells:
        raise _too_many_cells(path, next(at for at, row in enumerate(rows, 1) if len(row) > most_cells), most_cells)
    if not are_quotes_closed:
        raise InputError(f"{path}, row {len(rows) + 1}: {_UNMATCHED_QUOTES}.")
    return rows


def _too_many_cells(path: Path, row: int, most_cells: int) -> InputError:
    return InputError(
        f"{path}, row {row}: over {most_cells:,} cells, far more than the header has. Delete the extra cells, or put "
        "quotes around a text that holds the separator."
    )


def _too_wide_for_memory(path: Path, text: str) -> InputError:
    """Name the widest row as the cause of a lack of memory: DuckDB takes 32 kB or more for each of its cells."""
    counts = [max(map(line.count, ",;\t|")) for line in text.split("\n")]
    return InputError(
        f"{path} does not fit in memory. Its widest row, on line {counts.index(max(counts)) + 1}, has "
        f"{max(counts):,} separators. Delete the cells that you do not need, or save the table as Parquet."
    )


def _text_columns(count: int) -> dict[str, str]:
    return {f"c{position}": "VARCHAR" for position in range(count)}


def _has_wider_row(connection: Any, copy: Path, cells: int, dialect: list[Any]) -> bool:
    """Whether any row of the file `copy` has more than `cells` cells."""
    statement = f"SELECT count(c{cells}) {_READ_CSV}, ignore_errors = true)"
    [(count,)] = connection.execute(statement, [str(copy), _text_columns(cells + 1), *dialect, False]).fetchall()
    return bool(count)


def _read_rows(
    connection: Any, path: Path, copy: Path, width: int, most_cells: int, dialect: list[Any]
) -> list[list[Any]]:
    """Read the file `copy` into rows without padding, doubling `width` until the widest row fits.

    A row with over `most_cells` is refused, or returned with `most_cells + 1` cells. Messages name `path`.
    """
    statement = f"{_READ_CSV}, store_rejects = true, rejects_limit = 1)"
    table = connection.sql(statement, params=[str(copy), _text_columns(width + 1), *dialect]).to_arrow_table()
    rejected = connection.execute("SELECT line, error_type FROM reject_errors ORDER BY line").fetchall()
    connection.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
    rejected_row, error_type = rejected[0] if rejected else (0, "")
    if rejected and error_type != "TOO MANY COLUMNS":
        cause = _UNMATCHED_QUOTES if error_type == "UNQUOTED VALUE" else error_type.lower()
        raise InputError(f"{path}, row {rejected_row}: {cause}.")
    if width < most_cells and (rejected or table.columns[-1].null_count < len(table)):
        del table
        return _read_rows(connection, path, copy, min(2 * width, most_cells), most_cells, dialect)
    if rejected:
        raise _too_many_cells(path, rejected_row, most_cells)
    columns = [column for column in table.columns if column.null_count < len(table)]
    rows: list[list[Any]] = np.column_stack([column.to_numpy() for column in columns]).tolist() if columns else []
    for short in np.flatnonzero(columns[-1].is_null()) if columns else ():
        del rows[short][rows[short].index(None) :]
    return rows


def _aligned_with_lines(rows: list[list[Any]], lines: list[str], verbatim: bool) -> Iterator[list[Any]]:
    """Yield the rows with the empty lines that DuckDB skipped, and without the spaces that follow a separator."""
    next_line = 0
    for row in rows:
        while not lines[next_line]:
            next_line += 1
            yield []
        joined_cells = "\t".join(row)
        first_line = next_line
        next_line += 1 + (with_newlines(joined_cells) if "\r" in joined_cells else joined_cells).count("\n")
        if not verbatim and (joined_cells.startswith(" ") or "\t " in joined_cells):
            source_text = "\n".join(lines[first_line:next_line])
            row = [cell if '"' + cell.partition('"')[0] in source_text else cell.lstrip(" ") for cell in row]
        yield row


def _quotes_are_text(text: str) -> bool:
    """Whether tab-separated text quotes nothing: each line is a whole row, and a cell opens with a stray quote."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    rows = list(dropwhile(lambda row: len(row) == 1, rows))  # a title
    has_stray_quote = (cell.startswith('"') and not re.fullmatch(r'"([^"]|"")*"', cell) for row in rows for cell in row)
    return len(set(map(len, rows))) == 1 and any(has_stray_quote)
