"""A workbook with a sheet for each of the study's tables."""

import io
import json
import math
from typing import Any

import xlsxwriter

from haspi_assets.auditing.rows import grouped_by
from haspi_assets.auditing.schemas import TABLES
from haspi_assets.report.report import Report
from haspi_assets.report.results import Results
from haspi_assets.report.words import clipped
from haspi_assets.text import printable
from warehouse.schema import OWN_TABLES
from warehouse.tables import Table

_MOST_ROWS, _MOST_CHARACTERS = 200_000, 32_000
_FIRST = ("findings", "requirements", "disparities", "performance", "fairness", "comparisons")
_OF_SINGLE_WORDS = ("document_words", "explanations")
_DESCRIBED_COLUMNS = """
    SELECT table_name, t.comment, column_name, data_type, c.comment
    FROM duckdb_tables() t JOIN duckdb_columns() c USING (database_name, schema_name, table_name)
    WHERE schema_name = 'main' QUALIFY bool_or(column_name = 'study') OVER (PARTITION BY table_name)
    ORDER BY table_name, column_index"""


class _Writer:
    def __init__(self, file: io.BytesIO) -> None:
        self.book = xlsxwriter.Workbook(file, {"in_memory": True})
        # Text stays text even after its cell is edited.
        self._bold, self._quoted = self.book.add_format({"bold": True}), self.book.add_format({"quote_prefix": True})

    def _cell(self, sheet: Any, row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float) and math.isfinite(value):
            sheet.write_number(row, column, value)
        elif value is not None:
            text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
            text = clipped(printable(text), _MOST_CHARACTERS)
            style = self._quoted if text.lstrip().startswith(("=", "+", "-", "@")) else None
            if text.startswith("<r>") and text.endswith("</r>"):  # the library would take it for its own rich text
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, column, text, style)

    def fill(self, sheet: Any, columns: list[str], rows: list[Any]) -> None:
        sheet.write_row(0, 0, columns, self._bold)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)
        for column, name in enumerate(columns):
            longest = max((len(row[column]) for row in rows[:200] if isinstance(row[column], str)), default=8)
            sheet.set_column(column, column, min(max(longest, len(name) + 3) + 1, 90))
        for place, row in enumerate(rows, 1):
            for column, value in enumerate(row):
                self._cell(sheet, place, column, value)


def _declared_by_steps(results: Results) -> dict[str, Table]:
    """The tables of the study's results that have no schema in `auditing`, as the warehouse describes them."""
    rows = results.connection.execute(_DESCRIBED_COLUMNS).fetchall()
    return {
        name: Table(name, "", comment, {column: (kind, meaning) for _, _, column, kind, meaning in columns})
        for (name, comment), columns in grouped_by(rows, lambda row: row[:2]).items()
        if name not in TABLES | OWN_TABLES
    }


def render(report: Report) -> bytes:
    results, writer = report.results, _Writer(file := io.BytesIO())
    further = _declared_by_steps(results) if results.texts else {}  # nothing says that those hold no texts
    tables = TABLES | OWN_TABLES | further
    contents, glossary = writer.book.add_worksheet("contents"), []
    listed: list[list[Any]] = [["", None, f"{results.study}: {report.summary.headline} Made by {report.made_by}."]]
    for name in dict.fromkeys([*_FIRST, *tables]):
        table, query = tables[name], f"FROM {name} WHERE study = $study"
        [[count]] = results.connection.execute(results.sql(f"SELECT count(*) {query}")).fetchall()
        is_private = table.is_of_the_data or name == "checks" or "doc_id" in table.columns  # an id may be a text
        if not count or name in _OF_SINGLE_WORDS or (is_private and not results.texts):
            continue
        if count > _MOST_ROWS:
            listed.append([name, count, f"Left out, as it has over {_MOST_ROWS:,} rows: query it. {table.comment}"])
            continue
        query = f"SELECT * REPLACE (NULL AS examples) {query}" if name == "slices" and not results.texts else query
        order = " ORDER BY rank" if name == "findings" else ""
        writer.fill(
            writer.book.add_worksheet(name),
            results.connection.sql(f"FROM {name}").columns,  # a snapshot of an earlier release may lack one
            results.connection.execute(results.sql(query + order)).fetchall(),
        )
        listed.append([name, count, table.comment])
        glossary += [[name, column, comment] for column, (_, comment) in table.columns.items()]
    writer.fill(contents, ["sheet", "rows", "about"], listed)
    writer.fill(writer.book.add_worksheet("columns"), ["sheet", "column", "meaning"], glossary)
    writer.book.close()
    return file.getvalue()
