"""Confusion counts, and the rates that every performance and fairness metric derives from."""

import numpy as np

from haspi_assets.metrics.bootstrap import ratio

TN, FP, FN, TP = range(4)
_ALL = [TN, FP, FN, TP]

RATES = {
    "selection": ([FP, TP], _ALL),
    "tpr": ([TP], [FN, TP]),
    "fpr": ([FP], [TN, FP]),
    "base": ([FN, TP], _ALL),
    "precision": ([TP], [FP, TP]),
}
"""Each rate's hits, and the outcomes that they are counted among."""


def outcomes(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """One-hot rows that sum to confusion counts, along a new last axis."""
    one_hot: np.ndarray = np.eye(4, dtype=np.float32)[2 * truth.astype(int) + predicted]
    return one_hot


def hits_and_trials(counts: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    hits, among = RATES[name]
    return _total(counts, hits), _total(counts, among)


def _total(counts: np.ndarray, kinds: list[int]) -> np.ndarray:
    # Column by column: NumPy is slow to sum along so short an axis.
    return sum((counts[..., kind] for kind in kinds), start=np.zeros(counts.shape[:-1]))


def rate(counts: np.ndarray, name: str) -> np.ndarray:
    return ratio(*hits_and_trials(counts, name))


def f1(counts: np.ndarray) -> np.ndarray:
    """NaN without a true positive to find."""
    found, positives = hits_and_trials(counts, "tpr")
    return np.where(positives > 0, ratio(2 * found, positives + found + counts[..., FP]), np.nan)
