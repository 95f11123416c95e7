"""The resource through which an asset reaches its study's planner."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from haspi_assets.progress import Progress, silent
from haspi_assets.study.planner import Planner
from haspi_assets.study.schema import Study
from resources.encoders import EncoderStore
from resources.gpu import Gpu
from resources.instance import OWNER_TAG, owner, releasing_dead_runs
from resources.warehouse import Warehouse
from warehouse.home import Home

_SECONDS_BETWEEN_LOGS = 15


@dataclass(frozen=True)
class Execution:
    planner_of: Callable[[Study], Planner]
    progress: Progress = silent

    def logged_progress(self, context: dg.AssetExecutionContext) -> Progress:
        """`progress`, and now and then a line in the run's log."""
        last = time.monotonic()

        def report(done: int, total: int, unit: str) -> None:
            nonlocal last
            self.progress(done, total, unit)
            if time.monotonic() - last > _SECONDS_BETWEEN_LOGS:
                last = time.monotonic()
                context.log.info(f"{done:,} of {total:,} {unit}")

        return report


def home_resources(home: Home, device: str | None = None, *, need_hub: bool = False) -> dict[str, Any]:
    return {
        "warehouse": Warehouse(home_dir=str(home.path)),
        "encoders": EncoderStore(cache_dir=str(home.checksums), need_hub=need_hub),
        "gpu": Gpu(device=device or os.environ.get("HASPI_DEVICE") or "auto"),
    }


@dg.resource(required_resource_keys={"warehouse", "encoders", "gpu"}, description="Plans each study of a run once.")
def execution(context: dg.InitResourceContext) -> Iterator[Execution]:
    """For runs that Dagster starts. The command line hands in its own planner instead."""
    assert context.instance and context.run
    context.instance.add_run_tags(context.run.run_id, {OWNER_TAG: owner()})
    planners: dict[str, Planner] = {}
    given = context.resources

    def planner_of(study: Study) -> Planner:
        if study.name not in planners:
            planners[study.name] = Planner(study, given.warehouse, given.encoders, given.gpu)
        return planners[study.name]

    with given.warehouse.home.in_use(), releasing_dead_runs(context.instance):
        yield Execution(planner_of)
