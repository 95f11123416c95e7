"""Building one cell into the store. The command line, the UI and a cluster's workers all come through here."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from haspi_assets.checks import CheckResult
from haspi_assets.errors import CellError, InputError
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Need, Observed, Step, need_of
from haspi_assets.progress import Progress
from haspi_assets.report.figures.layers import Chart
from haspi_assets.report.figures.png import to_png
from warehouse.store import Artefact

if TYPE_CHECKING:
    from haspi_assets.encoding.batching import Runtime

_PREVIEW_ROWS = 12
_PREVIEW_CHARACTERS = 200
_WHOLE = ("sentence", "reason", "actual")
"""The product's own words, which a cut could turn into another claim."""


@dataclass(frozen=True)
class Build:
    """One cell while it is being built."""

    planner: Planner
    cell: Cell
    folder: Path
    """Becomes the artefact. Holds what an interrupted attempt left."""
    scratch: Path
    """For a folder of files that only a resumed attempt needs."""
    progress: Progress

    def read_all(self, source: Step | Need[Step] | None) -> dict[Cell, Artefact]:
        """The cells of one of the step's inputs that this cell reads."""
        if source is None:
            return {}
        need = need_of(source)
        assert need in self.cell.step.needs.values(), "a step reads its own fields only, or its fingerprint would lie"
        return {cell: _built(self.planner, self.cell, cell) for cell in self.planner.inputs(self.cell, need) or []}

    def read(self, source: Step | Need[Step]) -> Artefact:
        [artefact] = self.read_all(source).values()
        return artefact

    def checksum(self, path: Path) -> str:
        """That of a user's file, as it is in the cell's fingerprint."""
        return self.planner.checksum(path, self.cell.step)

    @cached_property
    def runtime(self) -> "Runtime":
        from haspi_assets.encoding.batching import Runtime

        self.planner.once("slow precision", self.planner.placement.warn_if_slow)
        return Runtime(**asdict(self.planner.placement))


@dataclass(frozen=True)
class Result:
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Stored as Parquet. Those that the step declares are published in the warehouse."""
    headline: Mapping[str, Any] = field(default_factory=dict)
    """Numbers and short texts for the UI."""
    preview: pd.DataFrame | None = None
    figure: Chart | None = None
    examples: Chart | None = None
    checks: Sequence[CheckResult] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the planner and for later cells."""


class CheckFailed(CellError):
    def __init__(self, message: str, results: Sequence[CheckResult] = ()) -> None:
        super().__init__(message)
        self.results = results


class DataCheckFailed(CheckFailed, InputError):
    """A blocking check found fault with the user's data."""


def stop_on_errors(step: Step, results: Sequence[CheckResult]) -> None:
    checks = {check.name: check for check in step.checks}
    for result in results:
        if not result["passed"] and result["severity"] == "error" and checks[result["check_name"]].stops:
            kind = DataCheckFailed if checks[result["check_name"]].blames_input else CheckFailed
            advice = "Fix that and run again. Any earlier results stay published."
            raise kind(f"The check {result['check_name']} failed. {result['detail']} {advice}", results)


def _built(planner: Planner, reader: Cell, upstream: Cell) -> Artefact:
    if artefact := planner.artefact(upstream):
        return artefact
    raise CellError(f"{reader} needs {upstream}, which is missing or stale. Materialize that first.")


def build_cell(planner: Planner, cell: Cell, progress: Progress) -> Artefact:
    """The cell's artefact, built unless it is fresh. One that fails a blocking check is never stored."""
    if artefact := planner.artefact(cell):
        return artefact
    for need in cell.step.needs.values():
        choosers = need.reader(cell).cells_of(need.chosen_by) if need.chosen_by else []
        for upstream in () if isinstance(need.step, Observed) else [*choosers, *(planner.inputs(cell, need) or [])]:
            _built(planner, cell, upstream)

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        start = time.perf_counter()
        result = cell.variant.step.build(Build(planner, cell, folder, scratch, progress))
        stop_on_errors(cell.step, result.checks)
        return _store(result, folder) | {"seconds": round(time.perf_counter() - start, 3)}

    return planner.home.store.build(str(planner.fingerprint(cell)), build)


def _store(result: Result, folder: Path) -> dict[str, Any]:
    for name, table in result.tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False, compression="zstd")
    for name, figure in {"plot": result.figure, "examples": result.examples}.items():
        if figure is not None and (png := to_png(figure)):
            (folder / f"{name}.png").write_bytes(png)
    preview = pd.DataFrame() if result.preview is None else result.preview.head(_PREVIEW_ROWS)
    for name, column in preview.items():
        if name not in _WHOLE:
            preview[name] = column.map(lambda value: value[:_PREVIEW_CHARACTERS] if isinstance(value, str) else value)
    return {
        "headline": json.loads(pd.Series(result.headline, dtype=object).to_json(double_precision=15)),
        "preview": json.loads(preview.to_json(orient="records", double_precision=4)),
        "checks": list(result.checks),
        "facts": dict(result.facts),
    }
