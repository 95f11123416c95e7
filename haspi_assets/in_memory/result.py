"""What `audit` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from haspi_assets.errors import InputError, suggestion
from haspi_assets.metrics.findings import with_kind
from haspi_assets.spec.schema import Study
from haspi_assets.steps import TABLES
from haspi_assets.text import printable
from warehouse.files import write_atomically
from warehouse.schema import OWN_TABLES, create_schema

_TYPES = {"VARCHAR": "str", "INTEGER": "Int64", "DOUBLE": "float", "BOOLEAN": "boolean"}
_SHOWN = 8
_REPORTED = ("performance", "fairness", "disparities", "comparisons", "findings")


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

    def report(self, path: str | Path) -> Path:
        """Writes the HTML report that the command would."""
        import duckdb

        from haspi_assets.report import page
        from haspi_assets.report.results import results_in

        study, models = self.study, self._shaped("models", pd.DataFrame({"arm": list(self.study.arms)}))
        manifest = {"study": study.name, "description": study.description, "provenance": " ".join(self.notes)}
        cells = [{"arm": arm, "encoder": None, "model_id": f"{study.name}/{arm}"} for arm in study.arms]
        with duckdb.connect() as connection:
            create_schema(connection, TABLES)
            for name, rows in {"models": models, **{name: self.table(name) for name in _REPORTED}}.items():
                connection.from_df(rows).insert_into(name)
            rows_only = "INSERT INTO documents (study, split) SELECT ?, 'test' FROM range(?)"
            connection.execute(rows_only, [study.name, self.documents])
            results = results_in(connection, manifest | {"files": {"in memory": "–"}}, cells)
        write_atomically(path := Path(path), page.render(results, page.plates(results)))
        return path

    def __repr__(self) -> str:
        rows = self.findings
        lines = [f"- {with_kind(kind, own)}" for kind, own in rows[["kind", "sentence"]].to_numpy()]
        more = [f"{len(lines) - _SHOWN:,} more are in .findings."] * (len(lines) > _SHOWN)
        return printable("\n".join([f"An audit of {self.documents:,} documents", *lines[:_SHOWN], *more]))
