"""Rows as a terminal table, CSV or JSON."""

import csv
import json
import logging
import math
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from haspi_assets.text import printable, spreadsheet_safe

Rows = Iterable[Sequence[Any]]


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is. Into a pipe or a file, lines are never wrapped."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 10_000)


def say(text: str = "", *, style: str = "", stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), stderr=True)


def show_log(name: str) -> None:
    """Print a module's progress lines."""
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [_Lines()], False
    logger.setLevel(logging.INFO)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: Any, decimals: int, missing: str) -> Text:
    if value is None:
        return Text(missing, "dim")
    if isinstance(value, float):
        return Text(f"{value:.{decimals}f}" if value == 0 or abs(value) >= 10**-decimals else f"{value:.1e}")
    return Text(printable(str(value)))


def print_table(columns: Sequence[str], rows: Rows, *, decimals: int = 4, missing: str = "NULL") -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        numeric = any(_is_number(row[index]) for row in rows)
        table.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold", no_wrap=numeric
        )
    for row in rows:
        table.add_row(*(_cell(value, decimals, missing) for value in row))
    console().print(table)


def print_csv(columns: Sequence[str], rows: Rows) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower()
        return value if value is None or _is_number(value) else spreadsheet_safe(printable(str(value)))

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def print_json(columns: Sequence[str], rows: Rows) -> None:
    """An array of objects, in which text is exact."""

    def cell(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def other(value: Any) -> Any:
        return float(value) if isinstance(value, Decimal) else str(value)

    names = [name if name not in columns[:at] else f"{name}_{at + 1}" for at, name in enumerate(columns)]
    json.dump([dict(zip(names, map(cell, row), strict=True)) for row in rows], sys.stdout, default=other, indent=1)
    sys.stdout.write("\n")
