"""The state of the files and encoders that a study's published results were made from."""

from typing import Any

from haspi_assets.errors import CellError, InputError
from haspi_assets.pipeline.engine.origins import sources
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.loading import validate
from resources.bundle import Resources
from resources.encoders import HubOutage
from warehouse.files import digest_of
from warehouse.home import Home


def watched_planner(home: Home, study: str, watched: dict[str, Any], *, need_hub: bool = False) -> Planner:
    """A planner with the settings, arms and device in the study's record `watched`, whatever its file says now."""
    as_published = validate(watched["settings"], study)
    resources = Resources.of(home, watched["device"], need_hub=need_hub)
    return Planner(as_published, steps_of(as_published), resources, watched["arms"])


def has_watched_settings(planner: Planner, watched: dict[str, Any]) -> bool:
    settings = planner.study.model_dump(mode="json", exclude_unset=True)
    return (settings, planner.arms) == (watched["settings"], set(watched["arms"]))


def observe_changes(planner: Planner, watched: dict[str, Any]) -> tuple[str, list[str]]:
    """A digest of the sources as the planner sees them, and a phrase for each that differs from the published one."""
    try:
        planner.observe_sources()
        versions = sources(planner)
        changes = [f"{source} changed" for source in versions if versions[source] != watched["sources"].get(source)]
    except HubOutage:
        raise
    except (InputError, CellError, OSError) as error:  # such as a missing file, which a failed re-run will report
        versions, changes = {"error": str(error)}, ["a source cannot be read"]
    return digest_of([planner.study.name, versions, watched["run_id"]]), changes
