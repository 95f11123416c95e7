"""Running a study: building what is stale, here or on Dask, and publishing."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from haspi_assets.assets.outputs import OUTPUTS, watch_sources
from haspi_assets.assets.planning import cluster_at, planner_for, preflight
from haspi_assets.assets.recording import Recording, Watcher, unwatched
from haspi_assets.assets.sync import show_plan
from haspi_assets.engine.manifest import withdrawn
from haspi_assets.engine.planner import Planner
from haspi_assets.errors import InputError
from haspi_assets.report.headline import changes_in_words, findings_of
from haspi_assets.spec.loading import validate
from haspi_assets.spec.registry import Request
from resources.encoders import Encoder
from resources.instance import open_instance, releasing_dead_runs
from warehouse.home import Home
from warehouse.locks import locked


@dataclass(frozen=True)
class Outcome:
    built: list[str]
    fresh: list[str]
    broken: list[str]
    """For each requirement that does not hold, what was expected and what was found."""
    withdrawn: list[str]
    """The results that were published before this run, and no longer are."""
    changes: str
    """Whether the values that it replaced really changed."""


def run(
    request: Request,
    home: Home,
    *,
    started_by: str,
    arms: Collection[str] = (),
    device: str | None = None,
    scheduler: str | None = None,
    watch: Watcher = unwatched,
    encoders: Mapping[str, Encoder] | None = None,
) -> Outcome:
    """Build what is stale and publish. The first failure is raised, and leaves the last results in place."""
    planner = planner_for(request.study, home, device, arms, encoders)
    with cluster_at(scheduler, planner) as cluster:
        preflight(planner)
        with _sole_run(home, request.study.name):
            request.remember(home)
            outcome = _build(planner, started_by=started_by, cluster=cluster, watch=watch)
            watch_sources(planner, device=device, scheduler=scheduler)
    return outcome


def rerun(name: str, home: Home, started_by: str) -> Outcome:
    """Run a study as its last results were run."""
    with _sole_run(home, name):
        if not (watched := home.read_record(name, "watched")):
            raise InputError(f"The study {name} has not been run in {home.path}.")
        planner = planner_for(validate(watched["settings"], name), home, watched["device"], watched["arms"])
        with cluster_at(watched["scheduler"], planner) as cluster:
            preflight(planner)
            outcome = _build(planner, started_by=started_by, cluster=cluster)
        watch_sources(planner, device=watched["device"], scheduler=watched["scheduler"])
    return outcome


@contextmanager
def _sole_run(home: Home, study: str) -> Iterator[None]:
    with home.in_use(), locked(home.run_lock(study), waiting_for=f"another run of {study}"):
        yield


def _build(planner: Planner, **how: Any) -> Outcome:
    home, name = planner.home, planner.study.name
    earlier = home.read_record(name, "manifest")
    with open_instance(home) as instance, releasing_dead_runs(instance):
        (recording := Recording(planner, instance, **how)).execute()
        if not planner.arms:
            show_plan(planner, instance, only_stale=True)
    names = [*map(str, planner.cells), *(output.key(name).to_user_string() for output in OUTPUTS)]
    broken = [row["sentence"] for row in findings_of(home, name) if row["kind"] == "requirement_broken"]
    fresh = [cell for cell in names if cell not in recording.built]
    changes = changes_in_words(home, name, recording.run_id) if earlier and recording.run_id else ""
    return Outcome(recording.built, fresh, broken, withdrawn(earlier, home.read_record(name, "manifest")), changes)
