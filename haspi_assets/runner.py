"""Plans a study's stale cells and runs them in order, here or on Dask, each as one Dagster run."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from haspi_assets.assets.building import stop_on_errors
from haspi_assets.assets.data_stages import corpus_checks
from haspi_assets.assets.execution import home_resources
from haspi_assets.assets.outputs import is_fresh, watch_sources
from haspi_assets.assets.recorder import Recorder
from haspi_assets.errors import InputError
from haspi_assets.eta import Eta
from haspi_assets.progress import Progress, silent
from haspi_assets.study.cells import Cell
from haspi_assets.study.costs import Costs
from haspi_assets.study.loading import validate
from haspi_assets.study.planner import Planner, Stale
from haspi_assets.study.registry import Request
from haspi_assets.study.schema import Study
from resources.instance import open_instance, releasing_dead_runs
from warehouse.home import Home
from warehouse.locks import locked

if TYPE_CHECKING:
    from haspi_assets.cluster import Cluster

Watcher = Callable[[Cell, Eta], AbstractContextManager[Progress]]
"""Entered around each cell that is built in this process."""


@dataclass(frozen=True)
class Outcome:
    built: list[Cell]
    fresh: list[Cell]
    broken: list[str]
    """For each requirement that does not hold, what was expected and what was found."""
    left_out: list[Cell]
    """The requirements that are only about arms which this run left out."""


def planner_for(study: Study, home: Home, device: str | None = None) -> Planner:
    return Planner(study, **home_resources(home, device))


@contextmanager
def cluster_at(scheduler: str | None, planner: Planner) -> Iterator["Cluster | None"]:
    """Connects, and has the planner take the workers' precision, which is part of the fingerprints."""
    if scheduler is None:
        yield None
        return
    try:
        from haspi_assets.cluster import connect
    except ModuleNotFoundError:
        raise InputError("--scheduler needs the extra `cluster`: pip install '.[cluster]' in the checkout.") from None
    with connect(scheduler, planner) as cluster:
        yield cluster


def plan(planner: Planner, arms: Collection[str] = ()) -> list[Stale]:
    """What `run` would build, the warehouse included. Data that would stop the run raises here too."""
    planner.observe_sources(arms)
    if planner.artefact(Cell(planner.graph.corpus)) is None:
        stop_on_errors("corpus", corpus_checks(planner))
    stale = planner.plan(arms)
    why = (
        "the published results differ" if planner.home.read_record(planner.study.name, "manifest") else "not built yet"
    )
    for node in planner.graph.outputs:
        if stale or not is_fresh(planner, Cell(node)):
            stale.append(Stale(Cell(node), why))
    return stale


def _unwatched(cell: Cell, eta: Eta) -> AbstractContextManager[Progress]:
    return nullcontext(silent)


def run(
    request: Request,
    home: Home,
    *,
    arms: Collection[str] = (),
    device: str | None = None,
    scheduler: str | None = None,
    watch: Watcher = _unwatched,
) -> Outcome:
    """Build what is stale and publish. The first failure is raised, and leaves the last results in place."""
    planner = planner_for(request.study, home, device)
    with cluster_at(scheduler, planner) as cluster:
        planner.observe_sources(arms)  # a missing file, encoder or device shows before anything is stored
        with _sole_run(home, request.study.name):
            request.remember(home)
            outcome = _build(planner, arms, cluster, watch)
            watch_sources(planner, device=device, scheduler=scheduler)
    return outcome


def rerun(name: str, home: Home) -> Outcome:
    """Run a study as its last results were run."""
    with _sole_run(home, name):
        if not (watched := home.read_record(name, "watched")):
            raise InputError(f"The study {name} has not been run in {home.path}.")
        planner = planner_for(validate(watched["settings"], name), home, watched["device"])
        with cluster_at(watched["scheduler"], planner) as cluster:
            planner.observe_sources(watched["arms"])
            outcome = _build(planner, watched["arms"], cluster, _unwatched)
        watch_sources(planner, device=watched["device"], scheduler=watched["scheduler"])
    return outcome


@contextmanager
def _sole_run(home: Home, study: str) -> Iterator[None]:
    with home.in_use(), locked(home.run_lock(study), waiting_for=f"another run of {study}"):
        yield


def _build(planner: Planner, arms: Collection[str], cluster: "Cluster | None", watch: Watcher) -> Outcome:
    outcome = Outcome([], [], [], [])
    with ExitStack() as stack:
        instance = stack.enter_context(open_instance(planner.home))
        stack.enter_context(releasing_dead_runs(instance))
        dagster = Recorder(planner, instance)
        for node in planner.graph.nodes:
            if node.stage == "encoder":
                dagster.observe(node)
        built_elsewhere = set(cluster.build(planner.cells(arms))) if cluster else set()
        costs = Costs(planner)
        eta = Eta({item.cell: costs.of(item.cell).work for item in planner.plan(arms)})
        for cell in [*planner.cells(arms), *map(Cell, planner.graph.outputs)]:
            if cell in built_elsewhere:
                outcome.built.append(cell)
            elif is_fresh(planner, cell):
                dagster.catch_up(cell)
                outcome.fresh.append(cell)
            else:
                with watch(cell, eta) as progress:
                    dagster.materialise(cell, progress)
                outcome.built.append(cell)
            eta.finish(cell)
    _add_requirements(outcome, planner, arms)
    return outcome


def _add_requirements(outcome: Outcome, planner: Planner, arms: Collection[str]) -> None:
    """One that covers a named arm and could not be checked is broken, or --arm would open a release gate."""
    for node in planner.graph.nodes:
        if node.stage != "requirement":
            continue
        if judged := planner.artefact(cell := Cell(node)):
            outcome.broken.extend(check["detail"] for check in judged.record["checks"] if not check["passed"])
        elif node.settings["arm"] in (None, *arms):
            missing = " ".join(f"--arm {name}" for name in sorted(node.arms_read() - set(arms)))
            outcome.broken.append(f"Expected {node.settings['sentence']}. Actual: not checked. Add {missing}.")
        else:
            outcome.left_out.append(cell)
