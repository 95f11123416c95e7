"""Building one cell into the store. The command line, the UI and a cluster's workers all come through here."""

import json
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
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

# A column of ids soon gives up its dictionary, and nothing filters these files by their statistics.
_PARQUET: dict[str, Any] = {"compression": "zstd", "dictionary_pagesize_limit": 2**16, "write_statistics": False}
_PREVIEW_ROWS = 12
_PREVIEW_CHARACTERS = 200
_UNCUT_COLUMNS = ("sentence", "reason", "actual")
"""A preview shows these columns whole: cutting a generated sentence could change what it claims."""


@dataclass(frozen=True)
class Build:
    """One cell while it is being built."""

    planner: Planner
    cell: Cell
    folder: Path
    """The folder that becomes the artefact. It still holds any files that an interrupted attempt left."""
    scratch: Path
    """A path at which the step may make a folder, for files that only a resumed attempt needs."""
    progress: Progress

    def read_all(self, source: Step | Need[Step] | None) -> dict[Cell, Artefact]:
        """The artefacts that this cell reads from one of its step's inputs, by upstream cell."""
        if source is None:
            return {}
        need = need_of(source)
        assert need in self.cell.step.needs.values(), "a step reads its own fields only, or its fingerprint would lie"
        return {
            cell: _upstream_artefact(self.planner, self.cell, cell)
            for cell in self.planner.inputs(self.cell, need) or []
        }

    def read(self, source: Step | Need[Step]) -> Artefact:
        """The artefact that this cell reads from an input, where it reads exactly one."""
        [artefact] = self.read_all(source).values()
        return artefact

    def checksum(self, path: Path) -> str:
        """The checksum of a user's file, as it is in the cell's fingerprint."""
        return self.planner.checksum(path, self.cell.step)

    @cached_property
    def runtime(self) -> "Runtime":
        from haspi_assets.encoding.batching import Runtime

        self.planner.once("slow precision", self.planner.placement.warn_if_slow)
        return Runtime(**asdict(self.planner.placement))


@dataclass(frozen=True)
class Result:
    """What a step returns for one cell, to be stored in its artefact."""

    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Each is stored as Parquet. The tables that the step declares are published in the warehouse."""
    headline: Mapping[str, Any] = field(default_factory=dict)
    """Numbers and short texts for the UI."""
    preview: pd.DataFrame | None = None
    figure: Chart | None = None
    examples: Chart | None = None
    checks: Sequence[CheckResult] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the planner and for later cells."""


class CheckFailed(CellError):
    """A blocking check stopped a cell. `results` has all the cell's checks, passed and failed."""

    def __init__(self, message: str, results: Sequence[CheckResult] = ()) -> None:
        super().__init__(message)
        self.results = results


class DataCheckFailed(CheckFailed, InputError):
    """A blocking check found fault with the user's data."""


def stop_on_errors(step: Step, results: Sequence[CheckResult]) -> None:
    """Raise CheckFailed for the first blocking check that failed."""
    checks = {check.name: check for check in step.checks}
    for result in results:
        if not result["passed"] and result["severity"] == "error" and checks[result["check_name"]].stops:
            error_class = DataCheckFailed if checks[result["check_name"]].blames_input else CheckFailed
            advice = "Fix that and run again. Any earlier results stay published."
            raise error_class(f"The check {result['check_name']} failed. {result['detail']} {advice}", results)


def _upstream_artefact(planner: Planner, reader: Cell, upstream: Cell) -> Artefact:
    if artefact := planner.artefact(upstream):
        return artefact
    raise CellError(f"{reader} needs {upstream}, which is missing or stale. Materialize that first.")


def build_cell(planner: Planner, cell: Cell, progress: Progress) -> Artefact:
    """The cell's artefact, built unless it is fresh. One that fails a blocking check is never stored."""
    if artefact := planner.artefact(cell):
        return artefact
    for need in cell.step.needs.values():
        if isinstance(need.step, Observed) or need.is_optional:
            continue
        selections = need.reader(cell).cells_of(need.chosen_by) if need.chosen_by else []
        for upstream in [*selections, *(planner.inputs(cell, need) or [])]:
            _upstream_artefact(planner, cell, upstream)  # raises if it is not built

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        start = time.perf_counter()
        result = cell.variant.step.build(Build(planner, cell, folder, scratch, progress))
        stop_on_errors(cell.step, result.checks)
        return _store(result, folder) | {"seconds": round(time.perf_counter() - start, 3)}

    uses_card = cell.step.runs_model and planner.placement.device != "cpu"
    with _freeing_card(planner.placement.device) if uses_card else nullcontext():
        return planner.home.store.build(str(planner.fingerprint(cell)), build)


@contextmanager
def _freeing_card(device: str) -> Iterator[None]:
    """Free the card's memory while the step still holds the pool's slot, whose next holder may be another process."""
    from haspi_assets.encoding.batching import release_memory

    try:
        yield
    except BaseException as error:
        cause: BaseException | None = error
        while cause:  # an error is kept for the run's summary, and its frames hold the model
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise
    finally:
        release_memory(device)


def _store(result: Result, folder: Path) -> dict[str, Any]:
    """Write the result's tables and figures into the folder, and return the rest as the artefact's record."""
    for name, table in result.tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False, **_PARQUET)
    for name, figure in {"plot": result.figure, "examples": result.examples}.items():
        if figure is not None and (png := to_png(figure)):
            (folder / f"{name}.png").write_bytes(png)
    preview = pd.DataFrame() if result.preview is None else result.preview.head(_PREVIEW_ROWS)
    for name, column in preview.items():
        if name not in _UNCUT_COLUMNS:
            preview[name] = column.map(lambda value: value[:_PREVIEW_CHARACTERS] if isinstance(value, str) else value)
    return {
        "headline": json.loads(pd.Series(result.headline, dtype=object).to_json(double_precision=15)),
        "preview": json.loads(preview.to_json(orient="records", double_precision=4)),
        "checks": list(result.checks),
        "facts": dict(result.facts),
    }
