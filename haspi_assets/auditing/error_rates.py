"""One model's two rates of errors over all documents."""

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import table_of

_COLUMNS = {"label": "str", "error": "str", "n": "Int64", "value": "float"}


def error_rates(population: Population, model: Outputs) -> pd.DataFrame:
    """The rows of the table `error_rates`. A rate is null where no document is of its true class."""
    rows = []
    for label, verdicts in model.predicted.items():
        for error in ERRORS.values():
            among = population.labelled[label] & (population.actual[label] == error.is_complement)
            is_wrong, mass = (verdicts[among] > 0) != error.is_complement, population.mass(label)[among]
            rate = np.average(is_wrong, weights=mass) if among.any() else None
            rows.append({"label": label, "error": error.key, "n": len(is_wrong), "value": rate})
    return table_of(rows, _COLUMNS)
