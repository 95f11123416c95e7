"""What `audit` returns."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from haspi_assets.auditing.findings import with_kind
from haspi_assets.auditing.rows import grouped
from haspi_assets.auditing.schemas import TABLES
from haspi_assets.errors import InputError, suggestion
from haspi_assets.study_file.schema import Study
from haspi_assets.text import printable
from warehouse.schema import OWN_TABLES, create_schema

if TYPE_CHECKING:
    from haspi_assets.report.report import Report

_TYPES = {"VARCHAR": "str", "INTEGER": "Int64", "DOUBLE": "float", "BOOLEAN": "boolean"}
_SHOWN = 8


def _table(name: str) -> property:
    return property(lambda result: result.table(name), doc=TABLES[name].comment)


@dataclass(frozen=True, repr=False)
class AuditResult:
    """Frames with the columns of the warehouse's tables of the same names."""

    study: Study
    documents: int
    notes: list[str]
    """What may not have been meant. Each was given as a warning too."""
    _measured: Mapping[str, pd.DataFrame]
    _on_demand: Mapping[str, Callable[[], pd.DataFrame]]
    _documents: Callable[[bool], dict[str, pd.DataFrame]]
    """The tables with a row a document, for a report with or without texts."""
    _frames: dict[str, pd.DataFrame] = field(default_factory=dict)

    findings = _table("findings")
    performance = _table("performance")
    fairness = _table("fairness")
    disparities = _table("disparities")
    calibration = _table("calibration")
    comparisons = _table("comparisons")
    requirements = _table("requirements")
    slices = _table("slices")
    slice_members = _table("slice_members")

    @property
    def broken(self) -> list[str]:
        """A sentence for each requirement that does not hold: where the command would exit with status 3."""
        return list(self.findings.loc[self.findings["kind"] == "requirement_broken", "sentence"])

    def table(self, name: str) -> pd.DataFrame:
        """Also confusion, threshold_curves, group_performance and confirming_documents."""
        known = [*self._measured, *self._on_demand, "confusion", "confirming_documents"]
        if name not in known and not isinstance(getattr(AuditResult, name, None), property):
            raise InputError(f"An audit has no table {name!r}. {suggestion(name, dict.fromkeys(known))}")
        if name not in self._frames:
            rows = self._on_demand[name]() if name in self._on_demand else self._measured.get(name)
            self._frames[name] = self._shaped(name, pd.DataFrame({"arm": []}, dtype="str") if rows is None else rows)
        return self._frames[name]

    def _shaped(self, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        study, columns = self.study.name, {**TABLES, **OWN_TABLES}[name].columns
        rows = rows.assign(study=study, model_id=f"{study}/" + rows["arm"].astype("str"), selected=True)
        cells = {own: rows[own] if own in rows else [None] * len(rows) for own in columns}
        return pd.DataFrame(
            {own: pd.Series(cells[own], dtype=_TYPES.get(kind, object)) for own, (kind, _) in columns.items()}
        )

    @contextmanager
    def _opened(self, tables: Mapping[str, pd.DataFrame], *, texts: bool = True) -> Iterator["Report"]:
        """A warehouse in memory, with these tables."""
        import duckdb

        from haspi_assets.report.report import Report
        from haspi_assets.report.results import Results

        study, model = self.study, {"is_model": True, "selected": True, "encoder": None, "seed": None}
        manifest: dict[str, Any] = {
            "study": study.name,
            "description": study.description,
            "provenance": "",
            "label_meanings": study.corpus.label_meanings,
            "reference": study.reference_arm,
            "files": {},
            "cells": [model | {"arm": arm} for arm in study.arms],
        }
        with duckdb.connect() as connection:
            create_schema(connection, TABLES)
            notes = {"check_name": [f"note_{at + 1}" for at in range(len(self.notes))], "detail": self.notes}
            warned = pd.DataFrame(notes, dtype="str").assign(passed=False, severity="warn", asset="/the audit")
            for name, rows in {"checks": warned, **tables}.items():
                connection.register("given", rows.assign(study=study.name))
                connection.execute(f"INSERT INTO {name} BY NAME FROM given")
            yield Report(Results(connection, manifest, texts=texts))

    def report(self, path: str | Path, format: str | None = None, *, texts: bool = True) -> Path:
        """Writes what the command `report` would. The format follows the file's suffix, unless it is named."""
        from haspi_assets.report.formats import format_of, write_report

        style = format_of(format, path := Path(path))
        tables = {name: self.table(name) for name in (*self._measured, *self._on_demand)}
        tables["models"] = self._shaped("models", pd.DataFrame({"arm": list(self.study.arms)}))
        with self._opened(tables | self._documents(texts), texts=texts) as report:
            write_report(report, style, path)
        return path

    def _repr_html_(self) -> str:
        from haspi_assets.report.formats.html import template

        with self._opened({name: self.table(name) for name in ("findings", "requirements")}) as report:
            shown = {"summary": report.summary, "kinds": grouped(report.results.findings, "kind"), "most": _SHOWN}
        return template("notebook.html").render(**shown, notes=self.notes, documents=self.documents)

    def __repr__(self) -> str:
        rows = self.findings
        lines = [f"- {with_kind(kind, own)}" for kind, own in rows[["kind", "sentence"]].to_numpy()]
        more = [f"{len(lines) - _SHOWN:,} more are in .findings."] * (len(lines) > _SHOWN)
        return printable("\n".join([f"An audit of {self.documents:,} documents", *lines[:_SHOWN], *more]))
