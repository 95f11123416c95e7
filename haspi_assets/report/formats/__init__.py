"""The formats that a report is written in. Each module has `render`, from a Report to text or bytes."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from haspi_assets.errors import InputError, suggestion
from warehouse.files import write_atomically

if TYPE_CHECKING:
    from haspi_assets.report.report import Report

SUFFIXES = {"html": ".html", "markdown": ".md", "junit": ".xml", "json": ".json", "xlsx": ".xlsx", "latex": ".tex"}
DETAILED = ("html", "xlsx")
"""The formats that show single documents, calibration and threshold curves."""


def format_of(name: str | None, path: Path | None) -> str:
    """The one that is named, or that the file's suffix stands for, or else HTML."""
    if name is None:
        return next(
            (format_name for format_name, suffix in SUFFIXES.items() if path and path.suffix.lower() == suffix), "html"
        )
    if name.lower() not in SUFFIXES:
        raise InputError(f"There is no format {name!r}. {suggestion(name, SUFFIXES)}")
    return name.lower()


def write_report(report: "Report", name: str, path: Path) -> None:
    write_atomically(path, importlib.import_module(f"{__name__}.{name}").render(report))
