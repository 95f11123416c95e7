"""Confusion counts, and the rates that every performance and fairness metric derives from."""

from dataclasses import dataclass

import numpy as np

from haspi_assets.stats.bootstrap import ratio

TN, FP, FN, TP = range(4)
_ALL = [TN, FP, FN, TP]


@dataclass(frozen=True)
class Rate:
    hits: list[int]
    among: list[int]
    """The outcomes that the hits are counted among."""
    trials: str
    """What those outcomes are called."""


RATES = {
    "selection": Rate([FP, TP], _ALL, "documents"),
    "tpr": Rate([TP], [FN, TP], "positives"),
    "fpr": Rate([FP], [TN, FP], "negatives"),
    "base": Rate([FN, TP], _ALL, "documents"),
    "precision": Rate([TP], [FP, TP], "predicted positives"),
}


def kinds_of(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """TN, FP, FN or TP for each verdict."""
    kinds: np.ndarray = 2 * truth.astype(np.int8) + predicted.astype(np.int8)
    return kinds


def outcomes(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """One-hot rows that sum to confusion counts, along a new last axis."""
    one_hot: np.ndarray = np.eye(4, dtype=np.float32)[kinds_of(truth, predicted)]
    return one_hot


def hits_and_trials(counts: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    return _total(counts, RATES[name].hits), _total(counts, RATES[name].among)


def indicators(kinds: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """For each outcome, 1 or 0: whether it is one of the rate's hits, and one of its trials."""
    hits, trials = hits_and_trials(np.eye(4), name)
    return hits.take(kinds), trials.take(kinds)


def _total(counts: np.ndarray, kinds: list[int]) -> np.ndarray:
    # Column by column: NumPy is slow to sum along so short an axis.
    return sum((counts[..., kind] for kind in kinds), start=np.zeros(counts.shape[:-1]))


def rate(counts: np.ndarray, name: str) -> np.ndarray:
    return ratio(*hits_and_trials(counts, name))


def f1(counts: np.ndarray) -> np.ndarray:
    """NaN without a true positive to find."""
    found, positives = hits_and_trials(counts, "tpr")
    return np.where(positives > 0, ratio(2 * found, positives + found + counts[..., FP]), np.nan)
