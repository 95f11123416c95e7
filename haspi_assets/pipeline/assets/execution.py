"""What the ops of a run that Dagster has started share: each study as its file is now, planned once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import dagster as dg

from haspi_assets.errors import InputError
from haspi_assets.pipeline.assets.events import EventLog
from haspi_assets.pipeline.assets.recording import TAG_LENGTH, WORK_TAG
from haspi_assets.pipeline.assets.sync import StudyState, show
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.registry import Request, recall
from haspi_assets.study_file.schema import Study
from resources.bundle import Resources
from resources.instance import OWNER_TAG, owner, releasing_dead_runs
from sensors.reruns import STARTED_BY_TAG
from warehouse.home import Home


@dataclass
class Execution:
    """The Dagster resource `execution`, which gives all the ops of a run one planner for each study."""

    resources: Resources
    studies_to_show: set[str] = field(default_factory=set)
    """The studies whose state the UI is shown when the run ends."""
    _planners: dict[str, Planner] = field(default_factory=dict)

    @property
    def home(self) -> Home:
        return self.resources.warehouse.home

    def request(self, loaded: Study) -> Request:
        """Read the study anew from its file. `loaded` is the study as it was when the graph was made."""
        self.studies_to_show.add(loaded.name)
        if (request := recall(loaded.name, self.home)).outdated_file:
            raise InputError(f"{request.outdated_file} Nothing was built, and the earlier results stay published.")
        return request

    def planner(self, loaded: Study) -> Planner:
        """The planner of the study as its file was when this run first asked for it."""
        if loaded.name not in self._planners:
            study = self.request(loaded).study
            self._planners[loaded.name] = Planner(study, steps_of(study), self.resources)
        return self._planners[loaded.name]


def execution_resource(loaded: Mapping[str, Study]) -> dg.ResourceDefinition:
    """The resource that tags a run as it starts, and updates the UI's checks as it ends.

    `loaded` has the studies that the graph was made from.
    """

    @dg.resource(required_resource_keys={"warehouse", "encoders", "gpu"}, description="Plans each study of a run once.")
    def execution(context: dg.InitResourceContext) -> Iterator[Execution]:
        instance, run, resources = context.instance, context.run, context.resources
        assert instance and run
        tags = {STARTED_BY_TAG: run.tags.get(STARTED_BY_TAG, "the UI"), OWNER_TAG: owner()}
        if selected_assets := sorted(key.to_user_string() for key in run.asset_selection or ()):
            tags[WORK_TAG] = ", ".join(selected_assets)[:TAG_LENGTH]
        instance.add_run_tags(run.run_id, tags)
        this_run = Execution(Resources(resources.warehouse, resources.encoders, resources.gpu))
        with this_run.home.in_use(), releasing_dead_runs(instance):
            try:
                yield this_run
            finally:
                for name in this_run.studies_to_show:
                    show(StudyState.of(this_run.home, name, loaded.get(name)), EventLog(instance, run.run_id))

    return execution
