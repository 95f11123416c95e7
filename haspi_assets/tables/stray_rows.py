"""Rows of a spreadsheet that are no documents: units under the header, and totals at the end."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import MISSING, cell_text, number_of

_TOTALS = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_ROWS_INSPECTED = 50


def refuse_stray_rows(
    path: Path, numbers: Sequence[int], rows: Sequence[Sequence[Any]], wanted_positions: Sequence[int]
) -> None:
    """Refuse a first row of units or a last row of totals. `numbers` are those of the rows in the file."""
    if len(rows) < 4:
        return
    first_row, *body_rows, last_row = (
        {position: cell_text(cell).strip() for position, cell in enumerate(row)}
        for row in (*rows[: min(len(rows) - 1, _ROWS_INSPECTED)], rows[-1])
    )
    columns = {
        position: [row.get(position, "") for row in body_rows]
        for position in {*first_row, *last_row, *wanted_positions}
    }
    numeric_positions = [
        position for position, cells in columns.items() if all(_number(cell) is not None for cell in cells)
    ]
    units = [cell for position in numeric_positions if (cell := first_row.get(position, "")).casefold() not in MISSING]
    looks_like_units = len(units) > 1 or any(re.fullmatch(r"[(\[].*[)\]]|%", cell) for cell in units)
    if looks_like_units and all(_number(cell) is None for cell in units):
        raise InputError(f"{path}, row {numbers[0]}: this looks like a units row ({units[0]!r}). Delete it.")
    for position, cell in last_row.items():
        if _TOTALS.fullmatch(cell.rstrip(":")) and cell not in columns[position]:
            has_gaps = any(not last_row.get(column) and all(columns[column]) for column in wanted_positions)
            sums_labels = any(
                set(columns[column]) <= {"0", "1"} and last_row.get(column) not in ("0", "1")
                for column in numeric_positions
            )
            if has_gaps or sums_labels or position in numeric_positions:
                raise InputError(f"{path}, row {numbers[-1]}: this looks like a totals row ({cell!r}). Delete it.")


def _number(cell: str) -> float | None:
    """Parse a number that may have a decimal comma or a percent sign, or return None."""
    return number_of(cell.removesuffix("%").replace(",", "."))
