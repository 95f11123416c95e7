"""The assets that a study ends in. They are named by the study, so they live outside the artefact store."""

import uuid
from typing import Any

import dagster as dg

from haspi_assets.assets.metadata import table_metadata
from haspi_assets.study.cells import Cell
from haspi_assets.study.manifest import manifest_of
from haspi_assets.study.origins import sources
from haspi_assets.study.planner import Planner
from haspi_assets.study.registry import Request
from warehouse.files import digest_of


def is_fresh(planner: Planner, cell: Cell) -> bool:
    if cell.node is planner.graph.warehouse:
        return planner.warehouse.is_published(manifest_of(planner))
    return planner.artefact(cell) is not None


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


OUTPUTS = {"warehouse": (warehouse, "duckdb")}
"""Each one's function, and its kind in the UI."""
