"""One in-process Dagster run for each cell."""

import dagster as dg

from haspi_assets.assets.execution import Execution
from haspi_assets.assets.factory import Asset, asset_of, partition_of
from haspi_assets.progress import Progress, silent
from haspi_assets.study.cells import Cell, Node
from haspi_assets.study.planner import Planner
from resources.instance import OWNER_TAG, owner

_VERSION_TAG = "dagster/data_version"
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Recorder:
    """Runs cells through Dagster, so that its UI shows what the command line did."""

    def __init__(self, planner: Planner, instance: dg.DagsterInstance, *, pooled: bool = True) -> None:
        self._pooled = pooled
        self._planner = planner
        self._instance = instance
        self._assets: dict[tuple[Node, bool], Asset] = {}
        self._changed: set[Cell] = set()

    def observe(self, node: Node) -> None:
        encoder, key = self._planner.encoder(node), dg.AssetKey(node.key)
        last = self._instance.fetch_observations(key, limit=1).records
        if not (
            last and last[0].asset_observation and last[0].asset_observation.tags.get(_VERSION_TAG) == encoder.revision
        ):
            event = dg.AssetObservation(key, metadata=vars(encoder), tags={_VERSION_TAG: encoder.revision})
            self._instance.report_runless_asset_event(event)

    def catch_up(self, cell: Cell) -> None:
        """Record a fresh cell that Dagster would show as missing or out of date.

        That is one built under another study's name, or whose upstream changed in a facet it does not read.
        Nothing is computed, so it does not wait for the GPU.
        """
        if cell.node not in self._planner.graph.outputs and self._recorded(cell) != self._planner.fingerprint(cell):
            self._execute(cell, silent, pooled=False)
            self._changed.add(cell)
        elif any(upstream in self._changed for node in cell.node.upstream() for upstream in cell.cells_of(node)):
            self._execute(cell, silent, pooled=False)

    def materialise(self, cell: Cell, progress: Progress) -> None:
        self._execute(cell, progress, pooled=self._pooled)
        self._changed.add(cell)

    def _recorded(self, cell: Cell) -> str | None:
        partitions = [cell.partition_key] if cell.partition_key else None
        wanted = dg.AssetRecordsFilter(dg.AssetKey(cell.node.key), asset_partitions=partitions)
        records = self._instance.fetch_materializations(wanted, limit=1).records
        event = records[0].asset_materialization if records else None
        return (event.tags or {}).get(_VERSION_TAG) if event else None

    def _execute(self, cell: Cell, progress: Progress, *, pooled: bool) -> None:
        nodes = [cell.node, *cell.node.upstream()]
        for node in nodes:
            if (node, pooled) not in self._assets:
                self._assets[node, pooled] = asset_of(self._planner.study, node, pooled=pooled)
        dg.materialize(
            [self._assets[node, pooled] for node in nodes],
            selection=[dg.AssetKey(cell.node.key)],
            partition_key=partition_of(cell),
            instance=self._instance,
            resources={"execution": Execution(lambda study: self._planner, progress)},
            run_config=_QUIET,
            tags={OWNER_TAG: owner()},
        )
