"""Dagster's entry point: the built-in studies, and those known to the home in $HASPI_HOME."""

import os
from functools import partial

import dagster as dg

from haspi_assets.assets.factory import execution, study_assets, up_to_date_checks
from haspi_assets.assets.reruns import look, rerun_study, show_plans
from haspi_assets.spec.registry import studies_for_ui
from resources.bundle import Resources
from sensors.reruns import nightly_schedule, rerun_sensor
from sensors.staleness import staleness_sensor
from warehouse.home import Home


def definitions_of(home: Home) -> dg.Definitions:
    seconds = int(os.environ.get("HASPI_SENSOR_SECONDS") or 30)
    studies = [(study, study_assets(study)) for study in studies_for_ui(home)]
    return dg.Definitions(
        assets=[asset for _, assets in studies for asset in assets],
        asset_checks=[up_to_date_checks(study, assets) for study, assets in studies],
        jobs=[rerun_study],
        sensors=[
            rerun_sensor(rerun_study, partial(look, home), seconds),
            staleness_sensor(partial(show_plans, home), seconds),
        ],
        schedules=[nightly_schedule(rerun_study, partial(look, home))],
        resources=vars(Resources.of(home)) | {"execution": execution},
        executor=dg.in_process_executor,  # a process a step would import torch once a step
    )


defs = definitions_of(Home.at())
