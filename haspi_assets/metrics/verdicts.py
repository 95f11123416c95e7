"""From changes with their uncertainty to verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

ALPHA, POWER = 0.05, 0.8
PRE_REGISTERED_DPD = 0.05
"""The fall in mean DPD that El Kacemi et al. named beforehand as a success."""
PERFORMANCE = ("auroc", "f1", "macro_f1")

COLUMNS = {
    **dict.fromkeys(["metric", "label", "axis", "group_name", "explainer", "removal", "verdict", "reason"], "str"),
    **dict.fromkeys(["top_fraction", "delta", "ci_low", "ci_high", "p_adjusted", "margin", "detectable"], "float"),
    **dict.fromkeys(["higher_is_better", "non_inferior", "reliable", "meets_mark"], "boolean"),
    "mark": "float",
    "n_seeds": "Int64",
}


@dataclass(frozen=True)
class Margins:
    """Differences that are too small to matter."""

    performance: float = 0.02
    fairness: float = 0.05
    faithfulness: float = 0.02


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def with_adjusted_p(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `p_adjusted` and `detectable`. A Holm family is one metric's reliable rows."""
    tested = table["reliable"].astype(bool) & table["z"].notna()
    p_values = pd.Series(2 * special.ndtr(-table["z"].abs()), table.index).where(tested)
    family = tested.groupby(table["metric"]).transform("sum").clip(lower=1)
    quantiles = special.stdtrit(table["freedom"], 1 - ALPHA / 2 / family) + special.stdtrit(table["freedom"], POWER)
    return table.assign(
        p_adjusted=p_values[tested].groupby(table["metric"]).transform(lambda own: holm(own.to_numpy())),
        detectable=table["error"] * quantiles,
    )


def decide(rows: Iterable[dict[str, Any]], margins: Margins) -> pd.DataFrame:
    """Rows of `comparisons` for one arm and split. Each given row has the fields of a Change, or a reason."""
    numbers = dict.fromkeys(["z", "error", "freedom"], "float")
    table = with_adjusted_p(pd.DataFrame(rows, columns=[*COLUMNS, *numbers]).astype(COLUMNS | numbers))
    metric, known = table["metric"], table["delta"].notna()
    kinds = [metric.isin(PERFORMANCE), table["explainer"].notna()]
    margin = np.select(kinds, [margins.performance, margins.faithfulness], margins.fairness)
    higher = kinds[0] | metric.str.contains("comprehensiveness")
    counts, significant = known & table["reliable"].astype(bool), table["p_adjusted"] < ALPHA
    within = (table["ci_low"] > -margin) & (table["ci_high"] < margin)
    outcomes = {
        "improved": significant & ((table["z"] > 0) == higher),
        "worsened": significant,
        "equivalent": counts & within,
    }
    mark = pd.Series(PRE_REGISTERED_DPD, table.index).where(metric == "mean_dpd")
    table = table.assign(
        margin=margin,
        higher_is_better=higher,
        non_inferior=(table["ci_high"].where(~higher, -table["ci_low"]) < margin).astype("boolean").where(known),
        verdict=np.select(list(outcomes.values()), list(outcomes), "inconclusive"),
        reason=table["reason"].mask(known & ~counts, "too few documents to count, so it is not tested"),
        mark=mark,
        meets_mark=(table["delta"] <= -mark).astype("boolean").where(known & mark.notna()),
    )
    return table[list(COLUMNS)].astype(COLUMNS)
