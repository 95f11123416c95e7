"""The Dagster events that describe a cell or a check, and whether the UI shows them already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.storage.asset_check_execution_record import COMPLETED_ASSET_CHECK_EXECUTION_RECORD_STATUSES

from haspi_assets.pipeline.assets.metadata import check_fields
from haspi_assets.pipeline.assets.partitions import BuiltPartition
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Observed

VERSION_TAG = "dagster/data_version"
Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


def key_of(cell: Cell) -> dg.AssetKey:
    return dg.AssetKey(cell.step.place.key)


@dataclass(frozen=True)
class EventLog:
    """Compares Dagster's event log with the store, and yields the events that the log lacks.

    The methods read the log as they go, so report each event before taking the next.
    """

    instance: dg.DagsterInstance
    current_run_id: str | None = None
    """The run that is asking. Checks that any other unfinished run has yet to evaluate are left to that run."""

    def latest(self, key: dg.AssetKey, partition: str | None = None) -> dg.EventLogRecord | None:
        """The last materialization of one partition of an asset, or of any partition if none is named."""
        records_filter = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
        return next(iter(self.instance.fetch_materializations(records_filter, limit=1).records), None)

    def observations(self, planner: Planner) -> Iterator[Event]:
        """An observation of each encoder whose revision is not the one that the UI shows."""
        for step in (step for step in planner.steps if isinstance(step, Observed)):
            encoder, key = planner.encoder(step), dg.AssetKey(step.place.key)
            records = self.instance.fetch_observations(key, limit=1).records
            shown = records[0].asset_observation if records else None
            if not (shown and shown.tags.get(VERSION_TAG) == encoder.revision):
                yield dg.AssetObservation(key, metadata=vars(encoder), tags={VERSION_TAG: encoder.revision})

    def fresh_cell(self, planner: Planner, cell: Cell, storage_ids: dict[Cell, int]) -> Iterator[Event]:
        """The events that make the UI show a fresh cell's artefact and checks, where it does not show them yet.

        There are none until every cell of its partition is fresh.
        The artefact may have been built under another study's name, or before an edit that has been undone.
        `storage_ids` has the position in the log of each upstream cell's last materialization, and gains this cell's.
        """
        if not (built := BuiltPartition.holding(planner, cell)):
            return
        partition, dimensions = cell.asset_partition, cell.asset_dimensions
        last = self.latest(key_of(cell), partition)
        shown = last.asset_materialization if last else None
        shows_artefact = shown is not None and (shown.tags or {}).get(VERSION_TAG) == built.version
        # Dagster takes a cell for out of date if one upstream was recorded after it.
        upstream_cells = (upstream for step in cell.step.upstream() for upstream in cell.cells_of(step))
        newest_upstream = max((storage_ids.get(upstream, 0) for upstream in upstream_cells), default=0)
        shows_removed = self._shows_removed_partition(cell)
        if not last or not shows_artefact or newest_upstream > last.storage_id or shows_removed:
            yield dg.AssetMaterialization(
                key_of(cell),
                metadata=built.metadata,
                partition=dg.MultiPartitionKey(dimensions) if len(dimensions) > 1 else partition,
                tags={VERSION_TAG: built.version},
            )
            last = self.latest(key_of(cell), partition)
        storage_ids.update(dict.fromkeys(built.artefacts, last.storage_id if last else 0))
        results = list(map(check_fields, built.checks))
        yield from self.checks(key_of(cell), results, partition, even_if_shown=shows_removed)

    def _shows_removed_partition(self, cell: Cell) -> bool:
        """Whether the page of the cell's asset shows a seed, λ or fold that the study no longer has."""
        last = self.latest(key_of(cell))
        return last is not None and not cell.step.cells_in(last.partition_key)

    def checks(
        self,
        key: dg.AssetKey,
        results: Sequence[dict[str, Any]],
        partition: str | None = None,
        *,
        even_if_shown: bool = False,
    ) -> Iterator[dg.AssetCheckEvaluation]:
        """An evaluation for each check result that the UI does not show yet. A result holds an evaluation's fields."""
        materialization = self.latest(key, partition) if results else None
        target = materialization and AssetCheckEvaluationTargetMaterializationData(
            storage_id=materialization.storage_id, run_id=materialization.run_id, timestamp=materialization.timestamp
        )
        for fields in results:
            evaluation = dg.AssetCheckEvaluation(key, **fields, target_materialization_data=target, partition=partition)
            if even_if_shown or not self._shows(evaluation):
                yield evaluation

    def last_result_if_skipped(self, key: dg.AssetCheckKey, partition: str | None) -> Iterator[dg.AssetCheckEvaluation]:
        """The check's last result again, if a run has since planned the check and ended without evaluating it."""
        history = partial(
            self.instance.event_log_storage.get_asset_check_execution_history,
            key,
            limit=1,
            partition_filter=PartitionKeyFilter(key=partition) if partition else None,
        )
        if not (executions := history()) or isinstance(executions[0].evaluation, dg.AssetCheckEvaluation):
            return
        if not self._is_another_unfinished_run(executions[0].run_id):
            for completed in history(status=COMPLETED_ASSET_CHECK_EXECUTION_RECORD_STATUSES):
                if isinstance(completed.evaluation, dg.AssetCheckEvaluation):
                    yield completed.evaluation

    def _is_another_unfinished_run(self, run_id: str) -> bool:
        run = self.instance.get_run_by_id(run_id)
        return bool(run and not run.is_finished and run.run_id != self.current_run_id)

    def _shows(self, evaluation: dg.AssetCheckEvaluation) -> bool:
        """Whether the UI shows this result already, or another run is about to evaluate the check."""
        partition_filter = PartitionKeyFilter(key=evaluation.partition) if evaluation.partition else None
        history = self.instance.event_log_storage.get_asset_check_execution_history(
            evaluation.asset_check_key, limit=1, partition_filter=partition_filter
        )
        if not history:
            return False
        last, target = history[0].evaluation, evaluation.target_materialization_data
        if not isinstance(last, dg.AssetCheckEvaluation):  # a run planned it, and has not evaluated it
            return self._is_another_unfinished_run(history[0].run_id)
        # The UI hides an evaluation once its asset has been materialized by another run.
        is_visible = not target or target.run_id == history[0].run_id or last.target_materialization_data == target
        return is_visible and (last.passed, last.metadata) == (evaluation.passed, evaluation.metadata)
