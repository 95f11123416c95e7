"""Deciding which studies of a home need to run again, and the job that runs one."""

from collections.abc import Iterator

import dagster as dg

from haspi_assets import runner
from haspi_assets.assets.execution import home_resources
from haspi_assets.errors import CellError, InputError
from haspi_assets.study.loading import validate
from haspi_assets.study.origins import sources
from haspi_assets.study.planner import Planner
from resources.instance import OWNER_TAG, owner
from resources.warehouse import Warehouse
from sensors.reruns import STUDY_TAG, Finding
from warehouse.files import digest_of
from warehouse.home import Home
from warehouse.locks import is_locked


def look(home: Home) -> Iterator[Finding]:
    """Each study that has results, with the settings that gave them: an edited study file starts nothing."""
    resources = home_resources(home, need_hub=True)
    for name in home.study_names():
        try:
            if not (watched := home.read_record(name, "watched")):
                continue
            if is_locked(home.run_lock(name)):
                yield Finding(name, "a run is under way")
                continue
            planner = Planner(validate(watched["settings"], name), **resources)
            planner.observe_sources(watched["arms"])
            now = sources(planner)
            changed = [f"{source} changed" for source in now if now[source] != watched["sources"].get(source)]
            cells = home.read_record(name, "manifest").get("cells", [])
            if not all(home.store.find(cell["fingerprint"]) for cell in cells):
                changed.append("an artefact is damaged")
            if changed and runner.plan(planner, watched["arms"]):
                yield Finding(name, ", ".join(changed), digest_of([name, now, watched["run_id"]]))
            else:
                yield Finding(name, "nothing has changed")
        except (InputError, CellError, OSError) as error:
            yield Finding(name, str(error))


@dg.op(name="rebuild")
def _rebuild(context: dg.OpExecutionContext, warehouse: Warehouse) -> None:
    context.instance.add_run_tags(context.run.run_id, {OWNER_TAG: owner()})
    if STUDY_TAG not in context.run.tags:
        raise dg.Failure(f"Name the study in the tag {STUDY_TAG}.")
    outcome = runner.rerun(context.run.tags[STUDY_TAG], warehouse.home)
    context.log.info(f"{len(outcome.built)} built, {len(outcome.fresh)} fresh")
    for detail in outcome.broken:
        context.log.error(f"A requirement is broken. {detail}")


@dg.job(executor_def=dg.in_process_executor)
def rerun_study() -> None:
    """Builds what is stale in the study that the tag haspi/study names, with the settings of its last results."""
    _rebuild()
