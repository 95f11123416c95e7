"""A study's manifest: the names under which its artefacts appear in the warehouse."""

from dataclasses import replace
from typing import Any

from haspi_assets.errors import CellError
from haspi_assets.study.cells import Cell
from haspi_assets.study.origins import origins
from haspi_assets.study.planner import Planner
from warehouse.schema import HISTORY_TABLES
from warehouse.store import Artefact


def manifest_of(planner: Planner) -> dict[str, Any]:
    """Lists every cell that is fresh. An arm that is stale or half built shows only what is current."""
    graph = planner.graph
    for node in (graph.corpus, *graph.splits.values(), graph.groups):
        if planner.artefact(Cell(node)) is None:
            raise CellError(f"Nothing to publish: {node.name} is not built for the current corpus. Materialize it.")
    built = {cell: artefact for cell in planner.cells() if (artefact := planner.artefact(cell))}
    winners = {
        (cell.node.encoder, cell.node.arm, cell.seed): artefact.record["facts"]["strength"]
        for cell, artefact in built.items()
        if cell.node.stage == "selection"
    }
    return {
        "study": planner.study.name,
        "description": planner.study.description,
        "provenance": " ".join(built[Cell(graph.corpus)].record["facts"]["notes"]),
        "files": {
            name or "corpus": sha256 for files in planner.corpus_checksums.values() for name, sha256 in files.items()
        },
        "reference": planner.study.reference_arm,
        "explain": planner.study.explain.model_dump(mode="json"),
        "cells": [
            _entry(planner, cell, artefact, winners.get((cell.node.encoder, cell.node.arm, cell.seed)))
            for cell, artefact in built.items()
        ],
    }


def _entry(planner: Planner, cell: Cell, artefact: Artefact, winner: float | None) -> dict[str, Any]:
    node, record = cell.node, artefact.record
    entry = {
        "asset": node.name,
        "partition_key": cell.partition_key,
        "fingerprint": artefact.fingerprint,
        "recipe": planner.recipe(cell),
        "tables": [name.removesuffix(".parquet") for name in record["files"] if name.endswith(".parquet")],
        "checks": record["checks"],
        "seconds": record["seconds"],
        "is_model": node.is_model,
        "encoder": node.encoder,
    }
    if node.encoder:
        encoder = planner.encoder(node)
        entry |= {"encoder_location": encoder.location, "encoder_revision": encoder.revision}
    if set(entry["tables"]) & set(HISTORY_TABLES):
        entry["origins"] = origins(planner, node)
    if node.is_model:
        intervention = planner.study.arms[str(node.arm)].intervention
        entry |= {"precision": planner.placement.precision, "intervention": intervention}
        entry.setdefault("encoder_revision", None)
        entry["needs_groups"] = intervention == "group_thresholds"
    if node.stage in ("comparisons", "disparities"):  # over all of an arm's models, so it names none
        return (
            entry | {"arm": node.arm} | dict(zip(("reference_encoder", "reference"), node.against or (), strict=False))
        )
    if node.stage == "requirement":  # its rows name their own encoders
        del entry["encoder"]
    if node.arm:
        # A cell with no λ of its own, in an arm that has several, is about the one that was selected.
        model = cell if cell.strength is not None else replace(cell, strength=winner)
        parts = [f"{name}={key}" for name, key in reversed(model.dimensions.items())]
        entry |= {
            "model_id": "/".join(filter(None, [planner.study.name, node.encoder, node.arm, *parts])),
            "arm": node.arm,
            "seed": model.seed,
            "strength": model.strength,
            "fold": model.fold,
            "selected": model.strength == winner,
        }
    return entry
