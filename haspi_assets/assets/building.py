"""Building one cell into the store. Runs from the command line and from the UI both come through here."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.assets import (  # noqa: F401 (importing a module registers its stages)
    counterfactual_stages,
    data_stages,
    encoder_stages,
    explanation_stages,
    given_stages,
    head_stages,
    judging_stages,
    metric_stages,
    prediction_stages,
    training_stages,
    verdict_stages,
)
from haspi_assets.assets.expectations import CheckResult
from haspi_assets.assets.stage import STAGES, Build, Result
from haspi_assets.errors import CellError, InputError
from haspi_assets.progress import Progress
from haspi_assets.report.figures import save_png
from haspi_assets.study.cells import Cell
from haspi_assets.study.planner import Planner
from warehouse.store import Artefact

__all__ = ["STAGES", "CheckFailed", "build_cell", "stop_on_errors"]

_PREVIEW_ROWS = 12
_PREVIEW_CHARACTERS = 200


class CheckFailed(CellError):
    def __init__(self, message: str, results: Sequence[CheckResult]) -> None:
        super().__init__(message)
        self.results = results


class DataCheckFailed(CheckFailed, InputError):
    """A blocking check found fault with the user's data."""


def stop_on_errors(stage: str, results: Sequence[CheckResult]) -> None:
    checks = {check.name: check for check in STAGES[stage].checks}
    for result in results:
        if not result["passed"] and result["severity"] == "error" and checks[result["check_name"]].stops:
            kind = DataCheckFailed if checks[result["check_name"]].blames_input else CheckFailed
            raise kind(f"The check {result['check_name']} failed. {result['detail']}", results)


def build_cell(planner: Planner, cell: Cell, progress: Progress) -> Artefact:
    """The cell's artefact, built unless it is fresh. One that fails a blocking check is never stored."""
    if artefact := planner.artefact(cell):
        return artefact
    inputs = _inputs(planner, cell)

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        start = time.perf_counter()
        result = STAGES[cell.node.stage].build(Build(planner, cell, inputs, folder, scratch, progress))
        stop_on_errors(cell.node.stage, result.checks)
        return _store(result, folder) | {"seconds": round(time.perf_counter() - start, 3)}

    return planner.home.store.build(str(planner.fingerprint(cell)), build)


def _inputs(planner: Planner, cell: Cell) -> dict[str, dict[Cell, Artefact]]:
    def built(upstream: Cell) -> Artefact:
        if artefact := planner.artefact(upstream):
            return artefact
        raise CellError(f"{cell} needs {upstream}, which is missing or stale. Materialize that first.")

    inputs = {}
    for role, need in cell.node.needs.items():
        for selection in need.reader(cell).cells_of(need.chosen_by) if need.chosen_by else ():
            built(selection)
        if need.node.stage != "encoder":
            inputs[role] = {upstream: built(upstream) for upstream in planner.inputs(cell, need) or []}
    return inputs


def _store(result: Result, folder: Path) -> dict[str, Any]:
    for name, table in result.tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False, compression="zstd")
    for name, figure in {"plot": result.figure, "examples": result.examples}.items():
        if figure is not None:
            save_png(figure, folder / f"{name}.png")
    preview = pd.DataFrame() if result.preview is None else result.preview.head(_PREVIEW_ROWS)
    preview = preview.map(lambda value: value[:_PREVIEW_CHARACTERS] if isinstance(value, str) else value)
    return {
        "headline": json.loads(pd.Series(result.headline, dtype=object).to_json(double_precision=15)),
        "preview": json.loads(preview.to_json(orient="records", double_precision=4)),
        "checks": list(result.checks),
        "facts": dict(result.facts),
    }
