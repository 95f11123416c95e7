"""Thresholds as they are deployed: at a false-positive rate, a precision, a recall or the lowest cost."""

from dataclasses import replace

import numpy as np

from haspi_assets.models.decisions.thresholds import Decision

_FEWEST_FLAGGED = 10
"""A precision among fewer documents is luck."""


def at_operating_point(
    decision: Decision, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, goal: str, value: float
) -> Decision:
    """Move a label's threshold to meet `goal` on its validation documents.

    For the goal `costs`, `value` is a miss's cost in false alarms.
    """
    is_labelled = ~np.isnan(truth) & ~np.isnan(scores) & (weights > 0)
    scores, actual, weights = scores[is_labelled], truth[is_labelled].astype(bool), weights[is_labelled]
    if not decision.fitted:
        return decision
    if actual.all() or not actual.any():
        return replace(decision, threshold=None, reason="the label has one class in validation, so no threshold")
    negated_scores, inverse = np.unique(-scores, return_inverse=True)
    true_positives = np.bincount(inverse, weights * actual).cumsum()
    false_positives = np.bincount(inverse, weights * ~actual).cumsum()
    n_flagged = np.bincount(inverse).cumsum()
    recall = true_positives / true_positives[-1]
    fpr = false_positives / false_positives[-1]
    precision = true_positives / (true_positives + false_positives)
    if goal == "fpr":
        negatives_needed, n_negatives = np.ceil(1 / value - 1e-9), (~actual).sum()
        allowed = (fpr <= value + 1e-12) & (negatives_needed <= n_negatives)
        if negatives_needed <= n_negatives:
            why_not = f"the highest score alone gives {fpr[0]:.3g}"
        else:
            why_not = f"it takes {negatives_needed:,.0f} negatives, and there are {n_negatives:,}"
    elif goal == "precision":
        flags_enough = n_flagged >= min(_FEWEST_FLAGGED, len(scores))
        allowed = flags_enough & (precision >= value - 1e-12)
        why_not = f"the best is {precision[flags_enough].max():.3g}"
    elif goal == "recall":
        allowed = np.arange(len(negated_scores)) == (recall >= value - 1e-12).argmax()
        why_not = ""
    else:
        costs = false_positives + value * (true_positives[-1] - true_positives)
        allowed = np.arange(len(negated_scores)) == costs.argmin()
        allowed &= costs.min() <= value * true_positives[-1]
        why_not = "flagging nothing costs less than any threshold"
    if not allowed.any():
        target = "the operating point" if goal == "costs" else f"the operating point {goal} {value:g}"
        return replace(decision, threshold=None, reason=f"{target} cannot be reached on validation: {why_not}")
    # Of the cuts with the best recall, the highest. It lies midway to the next score.
    best = int(np.where(allowed, recall, -1).argmax())
    return replace(decision, threshold=float(-negated_scores[best : best + 2].mean()), reason=None)
