"""Dagster's entry point: the built-in studies, and those known to the home in $HASPI_HOME."""

import os
from functools import partial

import dagster as dg

from haspi_assets.assets.execution import execution, home_resources
from haspi_assets.assets.factory import study_assets
from haspi_assets.reruns import look, rerun_study
from haspi_assets.study.registry import studies_for_ui
from sensors.reruns import nightly_schedule, rerun_sensor
from warehouse.home import Home


def definitions_of(home: Home) -> dg.Definitions:
    seconds = int(os.environ.get("HASPI_SENSOR_SECONDS") or 30)
    return dg.Definitions(
        assets=[asset for study in studies_for_ui(home) for asset in study_assets(study)],
        jobs=[rerun_study],
        sensors=[rerun_sensor(rerun_study, partial(look, home), seconds)],
        schedules=[nightly_schedule(rerun_study, partial(look, home))],
        resources=home_resources(home) | {"execution": execution},
        executor=dg.in_process_executor,  # a process a step would import torch once a step
    )


defs = definitions_of(Home.at())
