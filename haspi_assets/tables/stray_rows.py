"""Rows of a spreadsheet that are no documents: units under the header, and totals at the end."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import MISSING, cell_text, number_of

_TOTALS = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_LOOKED_AT = 50


def refuse_stray_rows(path: Path, numbered: Sequence[tuple[int, Sequence[Any]]], wanted: Sequence[int]) -> None:
    """`wanted` are the places of the columns that are read."""
    if len(numbered) < 4:
        return
    first, *body, last = (
        {place: cell_text(cell).strip() for place, cell in enumerate(row)}
        for _, row in (*numbered[:-1][:_LOOKED_AT], numbered[-1])
    )
    columns = {place: [row.get(place, "") for row in body] for place in {*first, *last, *wanted}}
    numeric = [place for place, cells in columns.items() if all(_number(cell) is not None for cell in cells)]
    units = [cell for place in numeric if (cell := first.get(place, "")).casefold() not in MISSING]
    looks_like_units = len(units) > 1 or any(re.fullmatch(r"[(\[].*[)\]]|%", cell) for cell in units)
    if looks_like_units and all(_number(cell) is None for cell in units):
        raise InputError(f"{path}, row {numbered[0][0]}: this looks like a units row ({units[0]!r}). Delete it.")
    for place, cell in last.items():
        if _TOTALS.fullmatch(cell.rstrip(":")) and cell not in columns[place]:
            lacking = any(not last.get(own) and all(columns[own]) for own in wanted)
            summed = any(set(columns[own]) <= {"0", "1"} and last.get(own) not in ("0", "1") for own in numeric)
            if lacking or summed or place in numeric:
                raise InputError(f"{path}, row {numbered[-1][0]}: this looks like a totals row ({cell!r}). Delete it.")


def _number(cell: str) -> float | None:
    return number_of(cell.removesuffix("%").replace(",", "."))
