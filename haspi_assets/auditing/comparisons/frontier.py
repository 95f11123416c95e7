"""What each strength of a fix costs in F1 and gains in a gap, and the choice among them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.fairness import group_gaps
from haspi_assets.auditing.gaps.registry import MINIMISED
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats import confusion

_ROUNDING = 1e-12


def _macro_f1(population: Population, model: Outputs) -> float:
    each = [
        confusion.f1(population.mass(label) @ confusion.outcomes(actual, model.predicted[label].astype(bool)))
        for label, actual in population.actual.items()
        if label in model.predicted and actual.any()
    ]
    return float(np.mean(each)) if each else np.nan


def _gaps(population: Population, model: Outputs, metric: str) -> pd.Series:
    rows = group_gaps(population, model).query("metric == @metric and reliable")
    return rows.set_index(["label", "axis", "group_name"])["value"].dropna()


def frontier(population: Population, models: Mapping[float, Outputs], minimise: str, f1_within: float) -> pd.DataFrame:
    """A row a strength, from 0, which is the plain model. The smallest wins a tie.

    All are measured on the rows that the plain model has. One that lacks some has no gap, or it could win by that.
    """
    summary, strengths = MINIMISED[minimise], sorted(models)
    gaps = [_gaps(population, models[strength], summary.part) for strength in strengths]
    combine = "mean" if summary.kind == "mean" else "max"
    table = pd.DataFrame(
        {
            "strength": strengths,
            "macro_f1": [_macro_f1(population, models[strength]) for strength in strengths],
            "gap": [of_strength.reindex(gaps[0].index).agg(combine, skipna=False) for of_strength in gaps],
        },
        dtype=float,
    )
    f1, gap = table["macro_f1"].to_numpy(), table["gap"].to_numpy()
    keeps = (f1[0] - f1 <= f1_within + _ROUNDING) | (table.index == 0)
    beaten = ((f1[:, None] >= f1) & (gap[:, None] <= gap) & ((f1[:, None] > f1) | (gap[:, None] < gap))).any(axis=0)
    unmeasured = "it predicts one class only" if len(gaps[0]) else "no group of the validation split can be measured"
    return table.assign(
        metric=minimise,
        f1_within=f1_within,
        within_budget=keeps,
        on_frontier=~beaten & ~np.isnan(gap + f1),
        selected=table.index == np.where(keeps & ~np.isnan(gap), gap.round(12), np.inf).argmin(),
        reason=pd.Series(unmeasured, table.index, "str").where(np.isnan(gap)),
    )
