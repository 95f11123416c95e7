"""The record of a study's last run, if it failed. The next publication of the study removes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from haspi_assets.checks import Check, CheckResult
from haspi_assets.errors import CellError, InputError, Terminated, is_full_disk
from haspi_assets.pipeline.engine.building import CheckFailed
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell
from haspi_assets.pipeline.steps import TABLES
from haspi_assets.sections import slug
from haspi_assets.study_file.registry import register_built_in
from resources.warehouse import Warehouse
from warehouse.home import Home

LAST_RUN = Check[str](
    "last_run",
    "error",
    "the study's last run to finish",
    failure=lambda error: f"The last run failed, so the results may be out of date. Fix this and run again: {error}",
)


def _publish(
    home: Home, study: str, where: dict[str, Any], checks: Sequence[CheckResult], error: Exception, change: str | None
) -> None:
    message = str(error) if isinstance(error, InputError | CellError) else f"{type(error).__name__}: {error}"
    record = where | {"study": study, "checks": checks or [LAST_RUN.failed(message, message)], "error": message}
    record |= {"change": change, "blames_input": isinstance(error, InputError)}
    Warehouse(home_dir=str(home.path)).publish_failure(record, TABLES)


def publish_failed_check(planner: Planner, cell: Cell, failure: CheckFailed, change: str | None = None) -> None:
    """`change` is the sensor's name for the change of a source that the run was started for."""
    register_built_in(planner.study, planner.home)
    where = {"asset": cell.step.name, "partition_key": cell.partition_key, "fingerprint": planner.fingerprint(cell)}
    _publish(planner.home, planner.study.name, where, failure.results, failure, change)


@contextmanager
def publishing_other_failures(home: Home, study: str, change: str | None = None) -> Iterator[None]:
    """Where results are published, an error that is no failed check becomes the failed check `last_run`."""
    try:
        yield
    except (CheckFailed, Terminated):
        raise
    except Exception as error:
        if home.read_record(study, "manifest") and not is_full_disk(error):
            _publish(home, study, {"asset": f"{slug(study)}/plan", "partition_key": None}, (), error, change)
        raise
