"""From changes with their uncertainty to verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.comparisons.order import Primary, adjust_gap_tests
from haspi_assets.auditing.explanations.faithfulness import SIGNED_MEASURES
from haspi_assets.auditing.gaps.registry import RMS_GAPS
from haspi_assets.auditing.rows import Row, grouped_by, table_of
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA, POWER, rounded_up

PRE_REGISTERED_DPD = 0.05
"""The fall in mean DPD that El Kacemi et al. named beforehand as a success."""
PERFORMANCE = ("auroc", "f1", "macro_f1")
FEWEST_UNITS = 10
"""Of documents or clusters behind each rate or mean. With fewer, the normal approximation gives false verdicts."""
NO_VALUE = "it has no value in both arms, or fewer than two documents or clusters on one side"
TOO_FEW = "too few documents to count, so it is not tested"
ONE_SEED = "one seed shows how two trained models differ, and nothing about their methods"

_NAMES = ["metric", "label", "axis", "group_name", "against", "explainer", "removal"]
COLUMNS = {
    **dict.fromkeys([*_NAMES, "verdict", "models_verdict", "reason", "cause"], "str"),
    **dict.fromkeys(["top_fraction", "delta", "ci_low", "ci_high", "p_adjusted", "margin", "detectable"], "float"),
    **dict.fromkeys(["higher_is_better", "non_inferior", "reliable", "meets_mark"], "boolean"),
    **dict.fromkeys(["mark", "before", "after", "matched_delta", "worse_off_change"], "float"),
    **dict.fromkeys(["better_off_change", "better_off_ci_low", "better_off_share"], "float"),
    **dict.fromkeys(["tested_first", "needs_seeds"], "boolean"),
    **dict.fromkeys(["n_seeds", "needed"], "Int64"),
}


@dataclass(frozen=True)
class Margins:
    """Differences that are too small to matter."""

    performance: float = 0.02
    fairness: float = 0.05
    faithfulness: float = 0.02


def family_of(metric: str, explainer: Any) -> str:
    """A Holm family holds every test that can produce the same claim. Each has the margin of its name."""
    return "faithfulness" if isinstance(explainer, str) else "performance" if metric in PERFORMANCE else "fairness"


def decide(
    rows: Iterable[Row],
    margins: Margins,
    *,
    trained: bool = False,
    seeds: int | None = None,
    primary: Primary | None = None,
) -> pd.DataFrame:
    """Rows of `comparisons` for one arm and split.

    Each given row has the fields of a Change, or a reason; and `n_labelled`, where more labels could settle it.
    `trained` says that a model depends on its seed, and `seeds` how many there are where folds count among the rows'
    replicates.
    """
    table = [dict(row) for row in rows]
    # The signed measures are corrected apart, so that they weaken no test of a published one.
    families = grouped_by(
        table, lambda row: (family_of(row["metric"], row.get("explainer")), row["metric"] in SIGNED_MEASURES)
    )
    for (name, _), family in families.items():
        tested = [row for row in family if "z" in row and row["reliable"]]
        if name == "fairness":
            adjust_gap_tests(tested, primary)
        else:
            adjusted = holm(2 * special.ndtr(-np.abs([row["z"] for row in tested])))
            for row, p_value in zip(tested, adjusted, strict=True):
                row["p_adjusted"] = p_value
        n_tests = sum(row["metric"] not in RMS_GAPS for row in tested)
        for row in family:
            row["margin"] = getattr(margins, name)
            row["higher_is_better"] = name == "performance" or "comprehensiveness" in row["metric"]
            row["mark"] = PRE_REGISTERED_DPD if row["metric"] == "mean_dpd" else None
            one_seed = trained and 1 in (seeds, row.get("n_seeds"))
            row |= (
                _judged(row, max(row.get("n_tests", n_tests), 1), one_seed)
                if "z" in row
                else {"verdict": "inconclusive"}
            )
    return table_of(table, COLUMNS)


def _judged(row: Row, tests: int, one_seed: bool) -> Row:
    margin, loss = row["margin"], -row["ci_low"] if row["higher_is_better"] else row["ci_high"]
    smallest_change = 0 if row["metric"] in RMS_GAPS else margin
    verdict, reason = "inconclusive", None if row["reliable"] else TOO_FEW
    if row["reliable"] and row["p_adjusted"] < ALPHA and abs(row["delta"]) >= smallest_change:
        verdict = "improved" if (row["z"] > 0) == row["higher_is_better"] else "worsened"
    elif row["reliable"] and -margin < row["ci_low"] and row["ci_high"] < margin:
        verdict = "equivalent"
    of_models_only = one_seed and row["reliable"]
    quantiles = special.stdtrit(row["degrees_of_freedom"], [1 - ALPHA / 2 / tests, POWER]).sum()
    is_open = verdict == "inconclusive" or (verdict == "improved" and row.get("cause") == "unclear")
    is_open = is_open and row["reliable"] and not one_seed and "n_labelled" in row
    return (_what_would_settle(row, tests, smallest_change) if is_open else {}) | {
        "verdict": "inconclusive" if of_models_only else verdict,
        "models_verdict": verdict if of_models_only else None,
        "reason": ONE_SEED if of_models_only else reason,
        "non_inferior": bool(loss < margin),
        "detectable": max(row["standard_error"] * quantiles, smallest_change),
        "meets_mark": row["mark"] and bool(row["delta"] <= -row["mark"]),
    }


def _what_would_settle(row: Row, tests: int, smallest_change: float) -> Row:
    """How many more labelled documents give a verdict four times in five, if the change is as large as it looks."""
    size, for_power = abs(row["delta"]), special.ndtri(POWER)
    z = max(abs(row["z"]), size / max(row["ci_high"] - row["ci_low"], 1e-12) * 2 * special.ndtri(1 - ALPHA / 2))
    # To what share the standard error has to shrink, for the change to show or for its interval to fit the margin.
    to_show = z / (special.ndtri(1 - ALPHA / 2 / tests) + for_power) if size >= smallest_change else 0
    reach = max(-row["ci_low"], row["ci_high"]) - size
    to_fit = (row["margin"] - size) / max(reach * (1 + for_power / special.ndtri(1 - ALPHA / 2)), 1e-12)
    shrinkage = max(to_show, to_fit)
    if row.get("cause") == "unclear":  # a narrower gap also has to be shown to help someone
        shrinkage = min(shrinkage, abs(row["z_of_cause"]) / (special.ndtri(1 - ALPHA / 2) + for_power))
    if shrinkage >= 1:  # it waits for a test that comes before it
        return {}
    if (left_for_documents := shrinkage**2 - row["seed_share"]) <= 0:
        return {"needs_seeds": True}
    return {"needed": rounded_up(row["n_labelled"] * ((1 - row["seed_share"]) / left_for_documents - 1))}
