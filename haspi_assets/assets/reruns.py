"""What the sensors ask: which studies need to run again, and which of their cells are stale."""

from collections.abc import Iterator

import dagster as dg

from haspi_assets.assets import runner
from haspi_assets.assets.planning import plan, planner_for
from haspi_assets.assets.sync import show_failure, show_plan
from haspi_assets.engine.origins import sources
from haspi_assets.engine.planner import Planner
from haspi_assets.errors import CellError, InputError
from haspi_assets.spec.loading import validate
from haspi_assets.spec.registry import recall
from haspi_assets.steps.graph import steps_of
from resources.bundle import Resources
from resources.instance import OWNER_TAG, owner
from resources.warehouse import Warehouse
from sensors.reruns import STARTED_BY_TAG, STUDY_TAG, Finding
from warehouse.files import digest_of
from warehouse.home import Home
from warehouse.locks import is_locked


def look(home: Home) -> Iterator[Finding]:
    """Each study that has results, with the settings that gave them: an edited study file starts nothing."""
    resources = Resources.of(home, need_hub=True)
    for name in home.study_names():
        try:
            if not (watched := home.read_record(name, "watched")):
                continue
            if is_locked(home.run_lock(name)):
                yield Finding(name, "a run is under way")
                continue
            planner = Planner(study := validate(watched["settings"], name), steps_of(study), resources, watched["arms"])
            planner.observe_sources()
            now = sources(planner)
            changed = [f"{source} changed" for source in now if now[source] != watched["sources"].get(source)]
            cells = home.read_record(name, "manifest").get("cells", [])
            if not all(home.store.find(cell["fingerprint"]) for cell in cells):
                changed.append("an artefact is damaged")
            if changed and plan(planner):
                yield Finding(name, ", ".join(changed), digest_of([name, now, watched["run_id"]]))
            else:
                yield Finding(name, "nothing has changed")
        except (InputError, CellError, OSError) as error:
            yield Finding(name, str(error))


def show_plans(home: Home, instance: dg.DagsterInstance) -> Iterator[str]:
    """Each study that has results, as its file is now. Yields a few words on each."""
    for name in home.study_names():
        try:
            if home.read_record(name, "manifest") and not is_locked(home.run_lock(name)):
                study, device = recall(name, home).study, home.read_record(name, "watched").get("device")
                yield f"{name}: {show_plan(planner_for(study, home, device), instance)} stale"
        except (InputError, CellError, OSError) as error:
            show_failure(instance, name, error)
            yield f"{name}: {error}"


@dg.op(name="rebuild")
def _rebuild(context: dg.OpExecutionContext, warehouse: Warehouse) -> None:
    context.instance.add_run_tags(context.run.run_id, {OWNER_TAG: owner()})
    if STUDY_TAG not in (tags := context.run.tags):
        raise dg.Failure(f"Name the study in the tag {STUDY_TAG}.")
    outcome = runner.rerun(tags[STUDY_TAG], warehouse.home, tags.get(STARTED_BY_TAG, "the UI"))
    context.log.info(f"{len(outcome.built)} built, {len(outcome.fresh)} fresh. {outcome.changes}")
    for detail in outcome.broken:
        context.log.error(f"A requirement is broken. {detail}")


@dg.job(executor_def=dg.in_process_executor)
def rerun_study() -> None:
    """Builds what is stale in the study that the tag haspi/study names, with the settings of its last results."""
    _rebuild()
