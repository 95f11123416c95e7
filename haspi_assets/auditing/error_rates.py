"""One model's two rates of errors over all documents."""

from dataclasses import replace

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.log_counts import LogCounts
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Row, table_of

_COLUMNS = {"label": "str", "error": "str", "n": "Int64", "value": "float", "ci_low": "float", "ci_high": "float"}


def error_rates(population: Population, model: Outputs) -> pd.DataFrame:
    """The rows of the table `error_rates`. A rate is null where no document is of its true class."""
    rows = []
    for label, verdicts in model.predicted.items():
        for metric, error in ERRORS.items():
            among = population.labelled[label] & (population.actual[label] == error.is_complement)
            is_wrong, mass = (verdicts[among] > 0) != error.is_complement, population.mass(label)[among]
            rate = np.average(is_wrong, weights=mass) if among.any() else None
            rows.append({"label": label, "error": error.key, "n": len(is_wrong), "value": rate})
            if population.strata is not None:
                rows[-1] |= _from_sample(population, model, label, metric)
    return table_of(rows, _COLUMNS)


def _from_sample(population: Population, model: Outputs, label: str, metric: str) -> Row:
    """The rate in the whole log, with an interval: a sample that was drawn for one error says little of the other."""
    everyone = {("", ""): np.ones(len(population.codes), bool)}
    gaps = LogCounts(replace(population, groups=everyone, rests=everyone), label, [model]).gaps(GAPS[metric].rates[0])
    numbers = np.array([gaps.rates[0, 0], *gaps.own_bounds[:, 0]])
    if np.isnan(numbers).any():
        return {}
    value, low, high = 1 - numbers[[0, 2, 1]] if ERRORS[metric].is_complement else numbers
    return {"value": value, "ci_low": low, "ci_high": high}
