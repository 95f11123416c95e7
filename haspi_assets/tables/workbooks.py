"""The rows of the one sheet of a workbook that holds the table.

calamine lays a sheet out as a full rectangle, and ends the process if that does not fit in memory. So one far-off
cell is looked for before a sheet is loaded.
"""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

from haspi_assets.errors import InputError, suggestion
from haspi_assets.tables.delimited import HEADER_SEARCH_ROWS

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>(?!</)""")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class _Extent:
    """How far a sheet reaches from A1, and how many of its cells are filled."""

    rows: int = 0
    columns: int = 0
    filled_cells: int = 0

    @property
    def is_mostly_empty(self) -> bool:
        return self.rows * self.columns > max(5_000_000, 20 * self.filled_cells)


def _xlsx_extent(sheet: IO[bytes]) -> _Extent:
    """Measure a sheet by scanning its XML for the addresses of filled cells."""
    from openpyxl.utils import column_index_from_string

    extent, overlap = _Extent(), b""
    while chunk := sheet.read(1 << 22):
        if cells := _FILLED_CELL.findall(text := overlap + chunk):
            column_letters, row_numbers = zip(*cells, strict=True)
            extent.columns = max(
                extent.columns, *(column_index_from_string(column.decode()) for column in set(column_letters))
            )
            extent.rows, extent.filled_cells = (
                max(extent.rows, *map(int, row_numbers)),
                extent.filled_cells + len(cells),
            )
        overlap = text[-200:]  # a tag may span two chunks
    return extent


def _xlsx_extents(archive: zipfile.ZipFile, only_sheet: str | None) -> Iterator[tuple[str, _Extent]]:
    """Yield the name and extent of each sheet of an xlsx workbook, or of `only_sheet` if it is given."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    members = {link.get("Id"): str(PurePosixPath("/xl", link.get("Target", ""))).lstrip("/") for link in links}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if only_sheet in (None, sheet.attrib["name"]) and members.get(link) in archive.namelist():
            with archive.open(members[link]) as content:
                yield sheet.attrib["name"], _xlsx_extent(content)


def _ods_extents(archive: zipfile.ZipFile) -> Iterator[tuple[str, _Extent]]:
    """Yield the name and extent of each sheet of an ods workbook."""
    extent, row = _Extent(), 0
    with archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == f"{_ODS_TABLE}table-row":
                row, column = row + int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1)), 0
                for cell in element:
                    column += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
                    if _ODS_VALUE_TYPE in cell.attrib:
                        extent = _Extent(row, max(extent.columns, column), extent.filled_cells + 1)
                element.clear()
            elif element.tag == f"{_ODS_TABLE}table":
                yield element.get(f"{_ODS_TABLE}name", ""), extent
                extent, row = _Extent(), 0


def _far_off_cell(path: Path, sheet: str, extent: _Extent) -> InputError:
    return InputError(
        f"{path}: the sheet {sheet!r} reaches row {extent.rows:,} and column {extent.columns:,}, and is nearly all "
        "empty. Delete the cells that lie far from the table, or save the table as CSV."
    )


def _mostly_empty_sheets(path: Path, only_sheet: str | None) -> dict[str, _Extent]:
    """Find the sheets that are too empty to load. An ods workbook with such a sheet is refused."""
    if not zipfile.is_zipfile(path):  # an xls sheet is small enough, whatever it holds
        return {}
    with zipfile.ZipFile(path) as archive:
        is_ods = "content.xml" in archive.namelist()
        extents = _ods_extents(archive) if is_ods else _xlsx_extents(archive, only_sheet)
        mostly_empty = {name: extent for name, extent in extents if extent.is_mostly_empty}
    if mostly_empty and is_ods:  # calamine loads all its sheets at once
        raise _far_off_cell(path, *mostly_empty.popitem())
    return mostly_empty


def _streamed_top_rows(path: Path, sheet: str) -> list[Any]:
    """Read the rows that may hold a sheet's header, without loading the whole sheet."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        book[sheet].reset_dimensions()
        return list(book[sheet].iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True))


def worksheet_rows(path: Path, header_fit: Callable[[Sequence[Any]], int], sheet: str | None) -> list[list[Any]]:
    """Return the rows of the named sheet, or else of the sheet with the row that `header_fit` scores highest."""
    from python_calamine import CalamineError, CalamineWorkbook

    def best_header_fit(name: str) -> int:
        if name in mostly_empty:
            rows = _streamed_top_rows(path, name)
        else:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS)
        return max(map(header_fit, rows), default=-1)

    try:
        mostly_empty = _mostly_empty_sheets(path, sheet)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is None and len(book.sheet_names) > 1:
                scores = {name: best_header_fit(name) for name in book.sheet_names}
                sheet, *tied_sheets = (name for name, score in scores.items() if score == max(scores.values()))
                if tied_sheets and scores[sheet] > 0:
                    names = ", ".join([sheet, *tied_sheets])
                    raise InputError(f"{path}: the sheets {names} all have these columns. Choose one with `sheet`.")
            sheet = book.sheet_names[0] if sheet is None else sheet
            if sheet not in book.sheet_names:
                raise InputError(f"{path} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
            if sheet in mostly_empty:
                raise _far_off_cell(path, sheet, mostly_empty[sheet])
            return book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except InputError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not a workbook: {error}") from None
