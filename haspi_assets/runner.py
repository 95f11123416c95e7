"""Plans a study's stale cells and runs them in order, each as one Dagster run."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import dagster as dg

from haspi_assets.assets.building import stop_on_errors
from haspi_assets.assets.data_stages import corpus_checks
from haspi_assets.assets.execution import Execution, home_resources
from haspi_assets.assets.factory import Asset, asset_of, partition_of
from haspi_assets.eta import Eta
from haspi_assets.progress import Progress, silent
from haspi_assets.study.cells import Cell, Node
from haspi_assets.study.costs import Costs
from haspi_assets.study.manifest import manifest_of
from haspi_assets.study.planner import Planner, Stale
from haspi_assets.study.registry import Request
from haspi_assets.study.schema import Study
from resources.instance import OWNER_TAG, open_instance, owner, releasing_dead_runs
from warehouse.home import Home

Watcher = Callable[[Cell, Eta], AbstractContextManager[Progress]]
"""Entered around each cell that is built."""

_VERSION_TAG = "dagster/data_version"
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Outcome:
    built: list[Cell]
    fresh: list[Cell]


def planner_for(study: Study, home: Home, device: str | None = None) -> Planner:
    return Planner(study, **home_resources(home, device))


def plan(planner: Planner, arms: Collection[str] = ()) -> list[Stale]:
    """What `run` would build, the warehouse included. Data that would stop the run raises here too."""
    if planner.artefact(Cell(planner.graph.corpus)) is None:
        stop_on_errors("corpus", corpus_checks(planner))
    stale = planner.plan(arms)
    if stale or not planner.warehouse.is_published(manifest_of(planner)):
        stale.append(Stale(Cell(planner.graph.warehouse), "the published results differ"))
    return stale


def run(
    request: Request,
    home: Home,
    *,
    arms: Collection[str] = (),
    device: str | None = None,
    watch: Watcher = lambda cell, eta: nullcontext(silent),
) -> Outcome:
    """Build what is stale and publish. The first failure is raised, and leaves the last results in place."""
    planner = planner_for(request.study, home, device)
    stale, costs = (
        planner.plan(arms),
        Costs(planner),
    )  # a missing file, encoder or device shows before anything is stored
    eta = Eta({item.cell: costs.of(item.cell).work for item in stale})
    request.remember(home)
    outcome = Outcome([], [])
    with open_instance(home) as instance, releasing_dead_runs(instance):
        dagster = _Recorder(planner, instance)
        for node in planner.graph.nodes:
            if node.stage == "encoder":
                dagster.observe(node)
        for cell in [*planner.cells(arms), Cell(planner.graph.warehouse)]:
            if _is_fresh(planner, cell):
                dagster.catch_up(cell)
                outcome.fresh.append(cell)
            else:
                with watch(cell, eta) as progress:
                    dagster.materialise(cell, progress)
                outcome.built.append(cell)
            eta.finish(cell)
    return outcome


def _is_fresh(planner: Planner, cell: Cell) -> bool:
    if cell.node is planner.graph.warehouse:
        return planner.warehouse.is_published(manifest_of(planner))
    return planner.artefact(cell) is not None


class _Recorder:
    """Runs cells through Dagster, so that its UI shows what the command line did."""

    def __init__(self, planner: Planner, instance: dg.DagsterInstance) -> None:
        self._planner = planner
        self._instance = instance
        self._assets: dict[Node, Asset] = {}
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
        """Record a fresh cell that Dagster would show as missing or out of date. Nothing is computed.

        That is one built under another study's name, or whose upstream changed in a facet it does not read.
        """
        if cell.node is not self._planner.graph.warehouse and self._recorded(cell) != self._planner.fingerprint(cell):
            self.materialise(cell, silent)
        elif any(upstream in self._changed for node in cell.node.upstream() for upstream in cell.cells_of(node)):
            self._execute(cell, silent)

    def materialise(self, cell: Cell, progress: Progress) -> None:
        self._execute(cell, progress)
        self._changed.add(cell)

    def _recorded(self, cell: Cell) -> str | None:
        partitions = [cell.partition_key] if cell.partition_key else None
        wanted = dg.AssetRecordsFilter(dg.AssetKey(cell.node.key), asset_partitions=partitions)
        records = self._instance.fetch_materializations(wanted, limit=1).records
        event = records[0].asset_materialization if records else None
        return (event.tags or {}).get(_VERSION_TAG) if event else None

    def _execute(self, cell: Cell, progress: Progress) -> None:
        nodes = [cell.node, *cell.node.upstream()]
        for node in nodes:
            if node not in self._assets:
                self._assets[node] = asset_of(self._planner.study, node)
        dg.materialize(
            [self._assets[node] for node in nodes],
            selection=[dg.AssetKey(cell.node.key)],
            partition_key=partition_of(cell),
            instance=self._instance,
            resources={"execution": Execution(lambda study: self._planner, progress)},
            run_config=_QUIET,
            tags={OWNER_TAG: owner()},
        )
