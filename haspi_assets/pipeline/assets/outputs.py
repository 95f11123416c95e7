"""The assets that a study ends in. They are named by the study, so they live outside the artefact store."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import dagster as dg
import pandas as pd

from haspi_assets.errors import CellError
from haspi_assets.pipeline.assets.metadata import image_metadata, table_metadata
from haspi_assets.pipeline.engine.building import build_cell
from haspi_assets.pipeline.engine.manifest import manifest_of, withdrawn
from haspi_assets.pipeline.engine.origins import sources
from haspi_assets.pipeline.engine.planner import Planner, Stale
from haspi_assets.pipeline.engine.step import Cell
from haspi_assets.pipeline.steps import TABLES
from haspi_assets.pipeline.steps.reruns import judge_changes
from haspi_assets.progress import silent
from haspi_assets.report.figures.basic import bars
from haspi_assets.report.figures.png import to_png
from haspi_assets.report.formats import write_report
from haspi_assets.report.headline import changes_in_words, findings_of
from haspi_assets.report.report import Report
from haspi_assets.report.results import open_results
from haspi_assets.sections import slug
from haspi_assets.study_file.registry import register_built_in
from haspi_assets.text import printable
from warehouse.files import digest_of, sha256_of

_SHOWN = 20


@dataclass(frozen=True)
class Output:
    name: str
    tool: str
    build: Callable[[Planner, str], tuple[str, dict[str, Any]]]
    """From the planner and the run's id, its data version and metadata."""
    is_fresh: Callable[[Planner], bool]

    def key(self, study: str) -> dg.AssetKey:
        return dg.AssetKey([slug(study), self.name])


def watch_sources(planner: Planner, **how: str | None) -> None:
    """Record what the published results were made from and `how` they were run, for the sensor."""
    home, study = planner.home, planner.study
    cells = home.read_record(study.name, "manifest")["cells"]
    arms = [arm for arm in study.arms if any(cell.get("arm") == arm for cell in cells)]
    record: dict[str, Any] = {"device": None, "scheduler": None} | home.read_record(study.name, "watched") | how
    record |= {
        "settings": study.model_dump(mode="json", exclude_unset=True),
        "arms": arms if len(arms) < len(study.arms) else [],
        "sources": sources(planner),
        "run_id": uuid.uuid4().hex,
    }
    if arms:
        home.write_record(study.name, "watched", record)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def _refuse_to_drop_results(planner: Planner, earlier: dict[str, Any]) -> None:
    """A run has built all its cells by now. The asset's button in the UI has not."""
    missing = [cell for cell in planner.stale() if cell.step is not planner.steps[-1]]
    if missing and (withdrawn(earlier, manifest_of(planner)) or not planner.artefact(Cell(planner.steps[0]))):
        kept = "The published results stay as they are. " if earlier else ""
        raise CellError(
            f"Not published, as {len(missing)} cells are stale. {kept}Materialize {slug(planner.study.name)}/plan, "
            f"which builds them first: {_listed(list(map(str, missing)))}."
        )


def _publish(planner: Planner, run_id: str) -> tuple[str, dict[str, Any]]:
    """The study's results, published with every other study's as a new DuckDB snapshot."""
    home, name = planner.home, planner.study.name
    _refuse_to_drop_results(planner, earlier := home.read_record(name, "manifest"))
    build_cell(planner, Cell(planner.steps[-1]), silent)  # the findings, which follow from whatever is built
    manifest = manifest_of(planner)
    register_built_in(planner.study, home)
    judge = partial(judge_changes, home, planner.study, earlier, manifest)
    snapshot = planner.resources.warehouse.publish(manifest, run_id, TABLES, judge)
    watch_sources(planner)
    metadata = {
        "database": dg.MetadataValue.path(home.database),
        "snapshot": snapshot.name,
        "models": sum(cell["is_model"] for cell in manifest["cells"]),
        "failed checks": sum(not check["passed"] for cell in manifest["cells"] for check in cell["checks"]),
        "preview": _first_findings(planner),
    }
    if earlier and (changed := changes_in_words(home, name, run_id)):
        metadata["since the last run"] = changed
    if gone := withdrawn(earlier, manifest):
        metadata["no longer published"] = _listed(gone)
    return digest_of(manifest), metadata


def _first_findings(planner: Planner) -> dg.MetadataValue:
    rows = findings_of(planner.home, planner.study.name)[:_SHOWN]
    return table_metadata([{key: row[key] for key in ("rank", "kind", "sentence")} for row in rows])


def _report_record(planner: Planner) -> dict[str, Any]:
    """What the report is made from, and the file as it is now."""
    home, name = planner.home, planner.study.name
    made_from = [home.read_record(name, "manifest"), home.read_record(name, "failure"), version("haspi-assets")]
    return {"from": digest_of(made_from), "sha256": home.report(name).exists() and sha256_of(home.report(name))}


def _report(planner: Planner, run_id: str) -> tuple[str, dict[str, Any]]:
    """The findings in plain sentences, with their figures, as one HTML file to hand over."""
    home, name = planner.home, planner.study.name
    with open_results(home, name) as results:
        write_report(report := Report(results), "html", home.report(name))
        summary, counts = report.summary, pd.Series([row.kind for row in results.findings]).value_counts(sort=False)
    home.write_record(name, "report", record := _report_record(planner))
    metadata: dict[str, Any] = {"file": dg.MetadataValue.path(home.report(name)), "preview": _first_findings(planner)}
    metadata |= {"decision": summary.headline, "next": printable(summary.next_step)}
    figure = bars(counts, "Findings")
    if figure and (png := to_png(figure)):
        metadata["plot"] = image_metadata("plot", png)
    return record["from"], metadata


OUTPUTS = [
    Output("warehouse", "duckdb", _publish, lambda own: own.resources.warehouse.is_published(manifest_of(own), TABLES)),
    Output(
        "report", "html", _report, lambda own: own.home.read_record(own.study.name, "report") == _report_record(own)
    ),
]


def with_outputs(planner: Planner, stale: list[Stale]) -> list[Stale]:
    """The stale cells, and after them the outputs that they or anything else put out of date."""
    name, stale = planner.study.name, list(stale)
    why = "the published results differ" if planner.home.read_record(name, "manifest") else "not built yet"
    for output in OUTPUTS:
        if stale or not output.is_fresh(planner):
            stale.append(Stale(output.key(name).to_user_string(), why))
    return stale
