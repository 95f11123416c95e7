"""From changes with their uncertainty to verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.explanations.faithfulness import SIGNED_MEASURES
from haspi_assets.auditing.rows import table_of
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA, POWER

PRE_REGISTERED_DPD = 0.05
"""The fall in mean DPD that El Kacemi et al. named beforehand as a success."""
PERFORMANCE = ("auroc", "f1", "macro_f1")
TOO_FEW = "too few documents to count, so it is not tested"
ONE_SEED = "one seed shows how two trained models differ, and nothing about their methods"

_NAMES = ["metric", "label", "axis", "group_name", "against", "explainer", "removal"]
COLUMNS = {
    **dict.fromkeys([*_NAMES, "verdict", "models_verdict", "reason"], "str"),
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


def family_of(metric: str, explainer: Any) -> str:
    """A Holm family holds every test that can produce the same claim. Each has the margin of its name."""
    return "faithfulness" if isinstance(explainer, str) else "performance" if metric in PERFORMANCE else "fairness"


def decide(
    rows: Iterable[dict[str, Any]], margins: Margins, *, trained: bool = False, seeds: int | None = None
) -> pd.DataFrame:
    """Rows of `comparisons` for one arm and split.

    Each given row has the fields of a Change, or a reason. `trained` says that a model depends on its seed, and
    `seeds` how many there are where folds count among the rows' replicates.
    """
    families: dict[tuple[str, bool], list[dict[str, Any]]] = {}
    for row in (table := [dict(row) for row in rows]):
        # The signed measures are corrected apart, so that they weaken no test of a published one.
        key = family_of(row["metric"], row.get("explainer")), row["metric"] in SIGNED_MEASURES
        families.setdefault(key, []).append(row)
    for (name, _), family in families.items():
        tested = [row for row in family if "z" in row and row["reliable"]]
        adjusted = holm(2 * special.ndtr(-np.abs([row["z"] for row in tested])))
        for row, p_value in zip(tested, adjusted, strict=True):
            row["p_adjusted"] = p_value
        for row in family:
            row["margin"] = getattr(margins, name)
            row["higher_is_better"] = name == "performance" or "comprehensiveness" in row["metric"]
            row["mark"] = PRE_REGISTERED_DPD if row["metric"] == "mean_dpd" else None
            one_seed = trained and 1 in (seeds, row.get("n_seeds"))
            row |= _judged(row, max(len(tested), 1), one_seed) if "z" in row else {"verdict": "inconclusive"}
    return table_of(table, COLUMNS)


def _judged(row: dict[str, Any], tests: int, one_seed: bool) -> dict[str, Any]:
    margin, loss = row["margin"], -row["ci_low"] if row["higher_is_better"] else row["ci_high"]
    verdict, reason = "inconclusive", None if row["reliable"] else TOO_FEW
    if row["reliable"] and row["p_adjusted"] < ALPHA and abs(row["delta"]) >= margin:
        verdict = "improved" if (row["z"] > 0) == row["higher_is_better"] else "worsened"
    elif row["reliable"] and -margin < row["ci_low"] and row["ci_high"] < margin:
        verdict = "equivalent"
    of_models_only = one_seed and row["reliable"]
    quantiles = special.stdtrit(row["degrees_of_freedom"], [1 - ALPHA / 2 / tests, POWER]).sum()
    return {
        "verdict": "inconclusive" if of_models_only else verdict,
        "models_verdict": verdict if of_models_only else None,
        "reason": ONE_SEED if of_models_only else reason,
        "non_inferior": bool(loss < margin),
        "detectable": max(row["standard_error"] * quantiles, margin),
        "meets_mark": row["mark"] and bool(row["delta"] <= -row["mark"]),
    }
