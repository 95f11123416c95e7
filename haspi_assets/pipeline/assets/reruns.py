"""What the sensors ask: which studies need to run again, and which of their cells are stale."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from haspi_assets.errors import CellError, InputError
from haspi_assets.pipeline.assets import runner
from haspi_assets.pipeline.assets.events import EventLog
from haspi_assets.pipeline.assets.execution import Execution
from haspi_assets.pipeline.assets.sync import StudyState, show
from haspi_assets.pipeline.engine.origins import sources
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.loading import validate
from haspi_assets.study_file.registry import recall
from haspi_assets.study_file.schema import Study
from resources.bundle import Resources
from resources.encoders import HubOutage
from sensors.reruns import STUDY_TAG, Finding
from warehouse.files import digest_of
from warehouse.home import Home
from warehouse.locks import is_locked


def look(home: Home) -> Iterator[Finding]:
    """Each study that has results, with the settings that gave them: an edited study file starts nothing."""
    for name in home.study_names():
        try:
            if watched := home.read_record(name, "watched"):
                is_running = is_locked(home.run_lock(name))
                yield Finding(name, "a run is under way") if is_running else _look_at(home, name, watched)
        except (InputError, OSError) as error:
            yield Finding(name, str(error))


def _look_at(home: Home, name: str, watched: dict[str, Any]) -> Finding:
    study, resources = validate(watched["settings"], name), Resources.of(home, watched["device"], need_hub=True)
    try:
        (planner := Planner(study, steps_of(study), resources, watched["arms"])).observe_sources()
        now = sources(planner)
        changed = [f"{source} changed" for source in now if now[source] != watched["sources"].get(source)]
    except HubOutage:
        raise
    except (InputError, CellError, OSError) as error:  # a file that is gone, say: the run will fail, and so tell
        now, changed = {"error": str(error)}, ["a source cannot be read"]
    if not all(home.store.find(cell["fingerprint"]) for cell in home.read_record(name, "manifest").get("cells", [])):
        changed.append("an artefact is damaged")
    failure, change = home.read_record(name, "failure"), digest_of([name, now, watched["run_id"]])
    if failure.get("change") == change and failure["blames_input"]:
        return Finding(name, f"its re-run failed, and waits for another change. {failure['error']}")
    if changed or failure.get("change"):
        return Finding(name, ", ".join(changed) or "the change that failed is undone", change)
    return Finding(name, "nothing has changed")


def show_plans(home: Home, loaded: Mapping[str, Study], instance: dg.DagsterInstance) -> Iterator[str]:
    """Each study that has been run, as its file is now. Yields a few words on each."""
    for name in home.study_names():
        try:
            has_run = home.read_record(name, "manifest") or home.read_record(name, "failure")
            if has_run and not is_locked(home.run_lock(name)):
                show(state := StudyState.of(home, name, loaded.get(name)), EventLog(instance))
                yield f"{name}: {state.summary}" + " (not in the graph until definitions are reloaded)" * (
                    name not in loaded
                )
        except (InputError, OSError) as error:
            yield f"{name}: {error}"


@dg.op(name="rebuild", required_resource_keys={"execution"})
def _rebuild(context: dg.OpExecutionContext) -> Iterator[Any]:
    execution: Execution = context.resources.execution
    if (name := context.run.tags.get(STUDY_TAG, "")) not in execution.home.study_names():
        raise dg.Failure(f"Name one of this home's studies in the tag {STUDY_TAG}.")
    execution.touched.add(name)
    with suppress(InputError):  # a file in mid-edit has no part in a re-run
        if outdated := recall(name, execution.home).outdated_file:
            context.log.warning(f"{outdated} This re-run has the settings of its last results.")
    outcome = yield from runner.rerun_in_op(context, name, execution.home)
    context.log.info(f"{len(outcome.built)} built, {len(outcome.fresh)} fresh. {outcome.changes}")
    yield dg.Output(None)


@dg.job(executor_def=dg.in_process_executor)
def rerun_study() -> None:
    """Builds what is stale in the study that the tag haspi/study names, with the settings of its last results."""
    _rebuild()
