"""Building a study's stale cells inside one op of a Dagster run, which records each as soon as it is stored."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import dagster as dg

from haspi_assets.errors import Terminated
from haspi_assets.pipeline.assets.events import VERSION_TAG, Event, EventLog, key_of
from haspi_assets.pipeline.assets.failures import publish_failed_check
from haspi_assets.pipeline.assets.metadata import check_fields
from haspi_assets.pipeline.assets.outputs import OUTPUTS, Output
from haspi_assets.pipeline.engine.building import CheckFailed, build_cell
from haspi_assets.pipeline.engine.eta import Eta
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell
from haspi_assets.progress import Progress, silent
from haspi_assets.report.headline import broken_requirements
from resources.gpu import GPU_POOL
from resources.instance import holding_slot
from sensors.reruns import CHANGE_TAG, STUDY_TAG

if TYPE_CHECKING:
    from haspi_assets.pipeline.engine.cluster import Cluster

WORK_TAG, BROKEN_TAG = "haspi/work", "haspi/broken_requirements"
TAG_LENGTH = 240
_SECONDS_BETWEEN_LOGS = 15
Watcher = Callable[[str, Callable[[float], float | None]], AbstractContextManager[Progress]]
"""Shows progress while one cell is built in this process.

It is given the cell's name, and a function from the share of the cell that is done to the run's seconds left.
"""


def unwatched(name: str, seconds_left: Callable[[float], float | None]) -> AbstractContextManager[Progress]:
    return nullcontext(silent)


def logged(log: logging.Logger, progress: Progress, cell: Cell) -> Progress:
    """Wrap `progress`, so that it also writes a line to the run's log every few seconds."""
    logged_at = time.monotonic()

    def report(done: int, total: int, unit: str) -> None:
        nonlocal logged_at
        progress(done, total, unit)
        if time.monotonic() - logged_at > _SECONDS_BETWEEN_LOGS:
            logged_at = time.monotonic()
            log.info(f"{cell}: {done:,} of {total:,} {unit}")

    return report


@dataclass
class Recording:
    """One run of a study: it builds the stale cells and outputs, and yields a Dagster event for each."""

    planner: Planner
    cluster: "Cluster | None" = None
    watch: Watcher = unwatched
    stop: threading.Event = field(default_factory=threading.Event)
    """Once it is set, the run ends at the next cell or report of progress."""
    built: list[str] = field(default_factory=list)
    """The names of the cells and outputs that this run has built so far."""
    run_id: str | None = None
    """None until a Dagster run starts, and none does if nothing is stale."""

    @property
    def has_work(self) -> bool:
        return bool(self.planner.stale()) or not all(output.is_fresh(self.planner) for output in OUTPUTS)

    def events(self, context: dg.OpExecutionContext) -> Iterator[Event]:
        """Build and publish as the events are taken. Report each event before taking the next."""
        planner, name = self.planner, self.planner.study.name
        self.run_id, log = context.run.run_id, EventLog(context.instance, context.run.run_id)
        stale = planner.stale()
        kinds = ", ".join(dict.fromkeys(cell.step.place.key[-1] for cell in stale))
        work = f"{len(stale)} of {len(planner.cells)} cells: {kinds}" if stale else "publishing only"
        context.instance.add_run_tags(self.run_id, {STUDY_TAG: name, WORK_TAG: work[:TAG_LENGTH]})
        for observation in log.observations(planner):
            context.instance.report_runless_asset_event(observation)
        newest_id = yield from self._cells(context, log)
        for output in OUTPUTS:
            last = log.latest(output.key(name))
            if not (is_fresh := output.is_fresh(planner)) or not last or last.storage_id < newest_id:
                yield self._output(context, output, is_fresh)
                last = log.latest(output.key(name))
            newest_id = last.storage_id if last else newest_id
        if broken := broken_requirements(planner.home, name):
            context.instance.add_run_tags(self.run_id, {BROKEN_TAG: " ".join(broken)[:TAG_LENGTH]})
        for sentence in broken:
            context.log.error(f"A requirement is broken. {sentence}")

    def _cells(self, context: dg.OpExecutionContext, log: EventLog) -> Generator[Event, None, int]:
        """Build the stale cells and record every cell. Returns the storage id of the newest materialization."""
        planner, storage_ids = self.planner, dict[Cell, int]()

        def recorded(cell: Cell) -> Iterator[Event]:
            self._stop_if_asked()
            return log.fresh_cell(planner, cell, storage_ids)

        for cell, error in self.cluster.build() if self.cluster else ():
            if error:
                yield from self._failed(context, log, cell, error)
            self.built.append(str(cell))
            yield from recorded(cell)
        eta = Eta({cell: planner.cost(cell).work for cell in planner.stale()})
        for cell in planner.cells:
            if planner.artefact(cell) is None:
                try:
                    self._build(context, cell, eta)
                except CheckFailed as failure:
                    yield from self._failed(context, log, cell, failure)
            eta.finish(cell)
            yield from recorded(cell)
        return max(storage_ids.values(), default=0)

    def _stop_if_asked(self) -> None:
        if self.stop.is_set():
            raise Terminated(
                "The run was terminated in Dagster's UI. Every finished cell and the last published results are kept."
            )

    def _build(self, context: dg.OpExecutionContext, cell: Cell, eta: Eta) -> None:
        def report(done: int, total: int, unit: str) -> None:
            self._stop_if_asked()
            progress(done, total, unit)

        slot = holding_slot(context.instance, GPU_POOL, context.run.run_id) if cell.step.runs_model else nullcontext()
        with self.watch(str(cell), lambda share: eta.update(cell, share)) as progress, slot:
            build_cell(self.planner, cell, logged(context.log, report, cell))
        self.built.append(str(cell))

    def _output(self, context: dg.OpExecutionContext, output: Output, is_fresh: bool) -> dg.AssetMaterialization:
        key = output.key(self.planner.study.name)
        watch = unwatched if is_fresh else self.watch
        with watch(key.to_user_string(), lambda share: None):
            version, metadata = output.build(self.planner, context.run.run_id)
        if not is_fresh:
            self.built.append(key.to_user_string())
        return dg.AssetMaterialization(key, metadata=metadata, tags={VERSION_TAG: version})

    def _failed(
        self, context: dg.OpExecutionContext, log: EventLog, cell: Cell, error: BaseException
    ) -> Iterator[Event]:
        """Publish and yield the checks that stopped the cell, if any did, and then raise the error."""
        if isinstance(error, CheckFailed):
            publish_failed_check(self.planner, cell, error, context.run.tags.get(CHANGE_TAG))
            yield from log.checks(key_of(cell), list(map(check_fields, error.results)), cell.asset_partition)
        raise error
