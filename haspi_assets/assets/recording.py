"""One named Dagster run that builds a study's stale cells, and records each as soon as it is stored."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from haspi_assets.assets.metadata import artefact_metadata, check_fields
from haspi_assets.assets.outputs import OUTPUTS, Output, publish_failure
from haspi_assets.engine.building import CheckFailed, build_cell
from haspi_assets.engine.checks import CheckResult
from haspi_assets.engine.eta import Eta
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import Cell, Observed, Step
from haspi_assets.progress import Progress, silent
from haspi_assets.sections import slug
from resources.gpu import GPU_POOL
from resources.instance import OWNER_TAG, holding_slot, owner
from sensors.reruns import STARTED_BY_TAG, STUDY_TAG

if TYPE_CHECKING:
    from haspi_assets.engine.cluster import Cluster

WORK_TAG = "haspi/work"
_VERSION_TAG = "dagster/data_version"
_SECONDS_BETWEEN_LOGS = 15
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
Watcher = Callable[[str, Callable[[float], float | None]], AbstractContextManager[Progress]]
"""Entered around each cell that is built in this process, with its name and the seconds left at a share of it."""


def unwatched(name: str, seconds_left: Callable[[float], float | None]) -> AbstractContextManager[Progress]:
    return nullcontext(silent)


def logged(log: logging.Logger, progress: Progress, cell: Cell) -> Progress:
    """`progress`, and now and then a line in the run's log."""
    last = time.monotonic()

    def report(done: int, total: int, unit: str) -> None:
        nonlocal last
        progress(done, total, unit)
        if time.monotonic() - last > _SECONDS_BETWEEN_LOGS:
            last = time.monotonic()
            log.info(f"{cell}: {done:,} of {total:,} {unit}")

    return report


@dataclass
class Recording:
    planner: Planner
    instance: dg.DagsterInstance
    started_by: str
    cluster: "Cluster | None" = None
    watch: Watcher = unwatched
    built: list[str] = field(default_factory=list)
    run_id: str | None = None
    _recorded: set[Cell] = field(default_factory=set)

    def execute(self) -> None:
        """Starts no run where there is nothing to build or to record."""
        planner = self.planner
        for step in planner.steps:
            if isinstance(step, Observed):
                self._observe(step)
        stale, handler = planner.stale(), signal.getsignal(signal.SIGINT)
        unrecorded = [cell for cell in planner.cells if cell not in stale and not self._is_recorded(cell)]
        if not (stale or unrecorded or any(not output.is_fresh(planner) for output in OUTPUTS)):
            return

        @dg.op(name="build")
        def build(context: dg.OpExecutionContext) -> Iterator[Any]:
            events = self._events(context, {*stale, *unrecorded})
            while True:
                # Ctrl-C is the caller's to handle. Dagster puts its own handler back around each event.
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGINT, handler)
                if (event := next(events, None)) is None:
                    break
                yield event
            yield dg.Output(None)

        @dg.job(name=f"build_{slug(planner.study.name)}", executor_def=dg.in_process_executor)
        def job() -> None:
            build()

        kinds = ", ".join(dict.fromkeys(cell.step.place.key[-1] for cell in stale))
        work = f"{len(stale)} of {len(planner.cells)} cells: {kinds}" if stale else "publishing only"
        tags = {
            STUDY_TAG: planner.study.name,
            STARTED_BY_TAG: self.started_by,
            WORK_TAG: work[:240],
            OWNER_TAG: owner(),
        }
        try:
            self.run_id = job.execute_in_process(instance=self.instance, run_config=_QUIET, tags=tags).run_id
        except dg.DagsterExecutionInterruptedError:
            signal.raise_signal(signal.SIGINT)
            raise

    def _observe(self, step: Step) -> None:
        encoder, key = self.planner.encoder(step), dg.AssetKey(step.place.key)
        last = [record.asset_observation for record in self.instance.fetch_observations(key, limit=1).records]
        if not (last and last[0] and last[0].tags.get(_VERSION_TAG) == encoder.revision):
            event = dg.AssetObservation(key, metadata=vars(encoder), tags={_VERSION_TAG: encoder.revision})
            self.instance.report_runless_asset_event(event)

    def _latest(self, cell: Cell) -> Any:
        partitions = [cell.partition_key] if cell.partition_key else None
        wanted = dg.AssetRecordsFilter(dg.AssetKey(cell.step.place.key), asset_partitions=partitions)
        return next(iter(self.instance.fetch_materializations(wanted, limit=1).records), None)

    def _is_recorded(self, cell: Cell) -> bool:
        """A fresh cell may have been built under another study's name, or before a change that was undone."""
        record = self._latest(cell)
        return bool(record and record.asset_materialization.tags.get(_VERSION_TAG) == self.planner.fingerprint(cell))

    def _events(self, context: dg.OpExecutionContext, wanted: set[Cell]) -> Iterator[Any]:
        planner = self.planner
        for cell, error in self.cluster.build() if self.cluster else ():
            if error:
                yield from self._failed(cell, error)
            self.built.append(str(cell))
            yield from self._record(cell)
        eta = Eta({cell: planner.cost(cell).work for cell in planner.stale()})
        for cell in planner.cells:
            if planner.artefact(cell) is None:
                try:
                    self._build(context, cell, eta)
                except CheckFailed as failure:
                    yield from self._failed(cell, failure)
            eta.finish(cell)
            # Dagster takes a cell for out of date if one upstream was recorded after it.
            follows = any(own in self._recorded for step in cell.step.upstream() for own in cell.cells_of(step))
            if cell not in self._recorded and (cell in wanted or follows):
                yield from self._record(cell)
        for output in OUTPUTS:
            if not (is_fresh := output.is_fresh(planner)) or self._recorded:
                yield self._output(context, output, is_fresh)

    def _build(self, context: dg.OpExecutionContext, cell: Cell, eta: Eta) -> None:
        slot = holding_slot(self.instance, GPU_POOL, context.run.run_id) if cell.step.runs_model else nullcontext()
        with self.watch(str(cell), lambda share: eta.update(cell, share)) as progress, slot:
            build_cell(self.planner, cell, logged(context.log, progress, cell))
        self.built.append(str(cell))

    def _output(self, context: dg.OpExecutionContext, output: Output, is_fresh: bool) -> dg.AssetMaterialization:
        key = output.key(self.planner.study.name)
        with (unwatched if is_fresh else self.watch)(key.to_user_string(), lambda share: None):
            version, metadata = output.build(self.planner, context.run.run_id)
        self.built += [] if is_fresh else [key.to_user_string()]
        return dg.AssetMaterialization(key, metadata=metadata, tags={_VERSION_TAG: version})

    def _record(self, cell: Cell) -> Iterator[Any]:
        artefact = self.planner.artefact(cell)
        assert artefact
        self._recorded.add(cell)
        yield dg.AssetMaterialization(
            dg.AssetKey(cell.step.place.key),
            metadata=artefact_metadata(artefact),
            partition=dg.MultiPartitionKey(cell.dimensions) if len(cell.dimensions) > 1 else cell.partition_key,
            tags={_VERSION_TAG: artefact.fingerprint},
        )
        if checks := artefact.record["checks"]:
            record = self._latest(cell)
            target = AssetCheckEvaluationTargetMaterializationData(
                storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
            )
            yield from (_evaluation(cell, check, target) for check in checks)

    def _failed(self, cell: Cell, error: BaseException) -> Iterator[Any]:
        if isinstance(error, CheckFailed):
            publish_failure(self.planner, cell, error)
            yield from (_evaluation(cell, check, None) for check in error.results)
        raise error


def _evaluation(cell: Cell, result: CheckResult, target: Any) -> dg.AssetCheckEvaluation:
    key = dg.AssetKey(cell.step.place.key)
    return dg.AssetCheckEvaluation(
        key, **check_fields(result), target_materialization_data=target, partition=cell.partition_key
    )
