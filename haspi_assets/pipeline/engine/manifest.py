"""A study's manifest: the names under which its artefacts appear in the warehouse."""

from typing import Any

from haspi_assets.pipeline.engine.origins import origins
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell
from warehouse.store import Artefact


def manifest_of(planner: Planner) -> dict[str, Any]:
    """The study's manifest, which lists every fresh cell. A stale or half-built arm shows only its fresh cells."""
    built = {cell: artefact for cell in planner.all_cells if (artefact := planner.artefact(cell))}
    arms_with_built_cells = {cell.step.place.arm for cell in built}
    arms_with_missing_cells = {cell.step.place.arm for cell in planner.all_cells if cell not in built}
    notes = (note for artefact in built.values() for note in artefact.record["facts"].get("notes", ()))
    return {
        "study": planner.study.name,
        "description": planner.study.description,
        "provenance": " ".join(dict.fromkeys(notes)),
        "files": {
            name or "corpus": sha256 for files in planner.corpus_checksums.values() for name, sha256 in files.items()
        },
        "reference": planner.study.reference_arm,
        "partly_built": [arm for arm in planner.study.arms if arm in arms_with_built_cells & arms_with_missing_cells],
        "label_meanings": planner.study.corpus.label_meanings,
        "requirements": len(planner.study.require),
        "require": [requirement.model_dump(mode="json", exclude_unset=True) for requirement in planner.study.require],
        "texts": planner.study.report.texts,
        "explain": planner.study.explain.model_dump(mode="json"),
        "cells": [_entry(planner, cell, artefact) for cell, artefact in built.items()],
    }


def _entry(planner: Planner, cell: Cell, artefact: Artefact) -> dict[str, Any]:
    step, record = cell.step, artefact.record
    tables = [table for table in step.published(planner) if f"{table.name}.parquet" in record["files"]]
    entry = {
        "asset": step.name,
        "partition_key": cell.partition_key,
        "fingerprint": artefact.fingerprint,
        "recipe": planner.recipe(cell),
        "tables": [table.name for table in tables],
        "checks": record["checks"],
        "seconds": record["seconds"],
        "is_model": step.is_model,
    }
    if cell.asset_partition != cell.partition_key:
        entry["asset_partition"] = cell.asset_partition
    if step.place.encoder:
        encoder = planner.encoder(step)
        entry |= {"encoder_location": encoder.location, "encoder_revision": encoder.revision}
    if any(table.keeps_history for table in tables):
        entry["origins"] = origins(planner, step)
    return entry | step.names(planner, cell)


def withdrawn(earlier: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
    """Name the published results of the `earlier` manifest that `manifest` lacks.

    Each is named by its asset and partition, or by its arm if the whole arm is gone.
    """
    kept_cells = {(cell["asset"], cell["partition_key"]) for cell in manifest["cells"]}
    kept_arms = {cell.get("arm") for cell in manifest["cells"]}
    gone = [
        cell
        for cell in earlier.get("cells", [])
        if cell["tables"] and (cell["asset"], cell["partition_key"]) not in kept_cells
    ]
    names = []
    for cell in gone:
        if cell.get("arm") in kept_arms:
            names.append(" ".join(filter(None, [cell["asset"], cell["partition_key"]])))
        else:
            names.append(f"the arm {cell['arm']}")
    return list(dict.fromkeys(names))
