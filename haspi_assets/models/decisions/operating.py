"""Thresholds as they are deployed: at a false-positive rate, a precision, a recall or the lowest cost."""

from dataclasses import replace

import numpy as np

from haspi_assets.models.decisions.thresholds import Decision

_FEWEST_FLAGGED = 10
"""A precision among fewer documents is luck."""


def at_operating_point(
    decision: Decision, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, goal: str, value: float
) -> Decision:
    """From one label's validation documents. For `costs`, `value` is a miss's cost in false alarms."""
    known = ~np.isnan(truth) & (weights > 0)
    scores, actual, weights = scores[known], truth[known].astype(bool), weights[known]
    if not decision.fitted:
        return decision
    if actual.all() or not actual.any():
        return replace(decision, threshold=None, reason="the label has one class in validation, so no threshold")
    levels, inverse = np.unique(-scores, return_inverse=True)
    found, false, flagged = (np.bincount(inverse, own).cumsum() for own in (weights * actual, weights * ~actual, None))
    recall, alarms, precision = found / found[-1], false / false[-1], found / (found + false)
    if goal == "fpr":
        needed, best = np.ceil(1 / value - 1e-9), f"the highest score alone gives {alarms[0]:.3g}"
        allowed = (alarms <= value + 1e-12) & (needed <= (~actual).sum())
        best = (
            best
            if needed <= (~actual).sum()
            else f"it takes {needed:,.0f} negatives, and there are {(~actual).sum():,}"
        )
    elif goal == "precision":
        counts = flagged >= min(_FEWEST_FLAGGED, len(scores))
        allowed, best = counts & (precision >= value - 1e-12), f"the best is {precision[counts].max():.3g}"
    elif goal == "recall":
        allowed, best = np.arange(len(levels)) == (recall >= value - 1e-12).argmax(), ""
    else:
        costs = false + value * (found[-1] - found)
        allowed, best = np.arange(len(levels)) == costs.argmin(), "flagging nothing costs less than any threshold"
        allowed &= costs.min() <= value * found[-1]
    if not allowed.any():
        wanted = "the operating point" if goal == "costs" else f"the operating point {goal} {value:g}"
        return replace(decision, threshold=None, reason=f"{wanted} cannot be reached on validation: {best}")
    # Of the cuts with the best recall, the highest. It lies midway to the next score.
    at = int(np.where(allowed, recall, -1).argmax())
    return replace(decision, threshold=float(-levels[at : at + 2].mean()), reason=None)
