"""The assets that a study ends in. They are named by the study, so they live outside the artefact store."""

import io
import uuid
from importlib.metadata import version
from typing import Any

import dagster as dg

from haspi_assets.assets.metadata import image_metadata, table_metadata
from haspi_assets.study.cells import Cell
from haspi_assets.study.manifest import manifest_of
from haspi_assets.study.origins import sources
from haspi_assets.study.planner import Planner
from haspi_assets.study.registry import Request
from warehouse.files import digest_of, sha256_of, write_atomically


def is_fresh(planner: Planner, cell: Cell) -> bool:
    if cell.node is planner.graph.warehouse:
        return planner.warehouse.is_published(manifest_of(planner))
    if cell.node in planner.graph.outputs:
        return planner.home.read_record(planner.study.name, "report") == _report_record(planner)
    return planner.artefact(cell) is not None


def _report_record(planner: Planner) -> dict[str, Any]:
    """What the report is made from, and the file as it is now."""
    home, name = planner.home, planner.study.name
    made_from = [home.read_record(name, "manifest"), home.read_record(name, "failure"), version("haspi-assets")]
    return {"from": digest_of(made_from), "sha256": home.report(name).exists() and sha256_of(home.report(name))}


def register(planner: Planner) -> None:
    """A built-in study that is first built from the UI is not known to the home yet."""
    if planner.study.name not in planner.home.study_names():
        Request(planner.study, planner.study.name, {}).remember(planner.home)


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


def warehouse(planner: Planner, run_id: str) -> dg.MaterializeResult:
    """The study's fresh results, published with every other study's as a new DuckDB snapshot."""
    from haspi_assets.report.headline import headline

    manifest = manifest_of(planner)
    register(planner)
    snapshot = planner.warehouse.publish(manifest, run_id)
    watch_sources(planner)
    metadata = {
        "database": dg.MetadataValue.path(planner.home.database),
        "snapshot": snapshot.name,
        "models": sum(cell["is_model"] for cell in manifest["cells"]),
        "failed checks": sum(not check["passed"] for cell in manifest["cells"] for check in cell["checks"]),
    }
    if rows := headline(planner.home, planner.study.name):
        metadata["preview"] = table_metadata(rows)
    return dg.MaterializeResult(data_version=dg.DataVersion(digest_of(manifest)), metadata=metadata)


def report(planner: Planner, run_id: str) -> dg.MaterializeResult:
    """The findings in plain sentences, with their figures, as one HTML file to hand over."""
    from haspi_assets.report import page
    from haspi_assets.report.figures import save_png
    from haspi_assets.report.findings import findings
    from haspi_assets.report.results import read_results

    home, name = planner.home, planner.study.name
    results = read_results(home, name)
    plates = page.plates(results)
    write_atomically(home.report(name), page.render(results, plates))
    home.write_record(name, "report", record := _report_record(planner))
    rows = [{"finding": found.lead, "detail": " ".join(found.details)} for found in findings(results)]
    metadata = {"file": dg.MetadataValue.path(home.report(name)), "preview": table_metadata(rows)}
    for plate in plates:
        save_png(plate.figure, image := io.BytesIO())
        metadata[plate.caption] = image_metadata("plot", image.getvalue())
    return dg.MaterializeResult(data_version=dg.DataVersion(record["from"]), metadata=metadata)


OUTPUTS = {"warehouse": (warehouse, "duckdb"), "report": (report, "html")}
"""Each one's function, and its kind in the UI."""
