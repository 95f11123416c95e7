"""From scores to verdicts and probabilities. Everything here is fitted on validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Decision:
    """One label's rule: positive where score >= threshold. With no threshold, `reason` says why."""

    label: str
    threshold: float | None
    reason: str | None = None
    fitted: bool = True
    """False for a label with one class in train, which has no score."""
    slope: float | None = None
    intercept: float = 0.0
    """sigmoid(slope · score + intercept) is the calibrated probability of a χ² score."""


def unscored(label: str) -> Decision:
    return Decision(label, None, "the arm has no score for this label", fitted=False)


def youden_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """The cut that maximises TPR − FPR, placed midway between the scores on either side."""
    values, inverse = np.unique(scores, return_inverse=True)
    gain = np.bincount(inverse, np.where(truth, 1 / truth.sum(), -1 / (~truth).sum()))
    youden = np.cumsum(gain[::-1])[::-1]
    best = int(np.flatnonzero(youden >= youden.max() - 1e-12)[-1])
    return float(values[max(best - 1, 0) : best + 1].mean())


def f1_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The lowest of 0.05, 0.10, ..., 0.90 that maximises F1."""
    grid = np.arange(1, 19) / 20
    predicted = probabilities >= grid[:, None]
    f1 = 2 * (predicted & truth).sum(axis=1) / (predicted.sum(axis=1) + truth.sum())
    return float(grid[f1.argmax()])


def _platt(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Platt scaling: the slope and intercept of a logistic regression of the truth on the scores."""
    from sklearn.linear_model import LogisticRegression

    # On unit-variance scores, so that the penalty that tames separable data means the same for any head.
    spread = float(scores.std()) or 1.0
    fit = LogisticRegression().fit(scores[:, None] / spread, truth)
    return float(fit.coef_[0, 0]) / spread, float(fit.intercept_[0])


def labelled(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One label's scores and truth, without the documents whose truth is NaN."""
    is_labelled = ~np.isnan(truth)
    return scores[is_labelled], truth[is_labelled].astype(bool)


def fit_decisions(
    labels: Sequence[str],
    scores: np.ndarray,
    truth: np.ndarray,
    *,
    threshold: Callable[[np.ndarray, np.ndarray], float] = youden_threshold,
    calibrate: bool = True,
) -> list[Decision]:
    decisions = []
    for label, score, actual in zip(labels, scores.T, truth.T, strict=True):
        score, actual = labelled(score, actual)
        if np.isnan(score).any():
            decisions.append(Decision(label, None, "the label has one class in train", fitted=False))
        elif actual.all() or not actual.any():
            decisions.append(Decision(label, None, "the label has one class in validation, so no threshold"))
        else:
            slope, intercept = _platt(score, actual) if calibrate else (None, 0.0)
            decisions.append(Decision(label, threshold(score, actual), slope=slope, intercept=intercept))
    return decisions
