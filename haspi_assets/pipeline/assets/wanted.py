"""The artefacts that the studies of a home would use if they were run now."""

import logging

from haspi_assets.errors import InputError
from haspi_assets.pipeline.assets.planning import planner_for
from haspi_assets.study_file.registry import recall
from warehouse.home import Home

logger = logging.getLogger(__name__)


def wanted_fingerprints(home: Home) -> set[str]:
    """The fingerprints of every study's present cells. `gc` keeps them, so an interrupted run can resume."""
    wanted = set()
    for name in home.study_names():
        try:
            study = recall(name, home).study
            # The run may have been on a machine where `auto` is the other precision.
            for precision in ("fp32", "bf16") if study.precision == "auto" else (study.precision,):
                planner = planner_for(study.model_copy(update={"precision": precision}), home)
                wanted |= {fingerprint for cell in planner.cells if (fingerprint := planner.fingerprint(cell))}
        except InputError as error:
            logger.warning("Of %s, only the published results are kept. %s", name, error)
    return wanted
