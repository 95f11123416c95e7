"""A study's planner, and what a run of it would build."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from haspi_assets.errors import InputError
from haspi_assets.pipeline.assets.outputs import with_outputs
from haspi_assets.pipeline.engine.building import stop_on_errors
from haspi_assets.pipeline.engine.planner import Planner, Stale
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.schema import Study
from resources.bundle import Resources
from resources.encoders import Encoder
from warehouse.home import Home

if TYPE_CHECKING:
    from haspi_assets.pipeline.engine.cluster import Cluster


def planner_for(
    study: Study,
    home: Home,
    device: str | None = None,
    arms: Collection[str] = (),
    encoders: Mapping[str, Encoder] | None = None,
) -> Planner:
    """A planner for the study in this home. Any `encoders` are used at their given revisions, not the current ones."""
    return Planner(study, steps_of(study), Resources.of(home, device), arms, encoders)


@contextmanager
def cluster_at(scheduler: str | None, planner: Planner) -> Iterator["Cluster | None"]:
    """Connect to a Dask scheduler, if one is named. The planner then fingerprints with the workers' precision."""
    if scheduler is None:
        yield None
        return
    try:
        from haspi_assets.pipeline.engine.cluster import connect
    except ModuleNotFoundError:
        raise InputError("--scheduler needs the extra `cluster`: pip install '.[cluster]' in the checkout.") from None
    with connect(scheduler, planner, steps_of) as cluster:
        yield cluster


def preflight(planner: Planner) -> None:
    """Raise for a missing file, encoder or device, or a wrong name, before anything is stored."""
    planner.observe_sources()
    for step in planner.steps:
        step.preflight(planner)


def plan(planner: Planner) -> list[Stale]:
    """What `run` would build, the warehouse included. Data that would stop the run raises here too."""
    preflight(planner)
    stale = planner.plan()
    for step in dict.fromkeys(entry.cell.step for entry in stale if entry.cell):
        stop_on_errors(step, step.checks_ahead(planner))
    return with_outputs(planner, stale)
