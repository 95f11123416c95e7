"""The bootstrap as matrix products: a resample is a row of weights, the times each unit was drawn."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

_BLOCK_ENTRIES = 2_000_000


def cluster_codes(clusters: pd.Series) -> np.ndarray:
    """Each document's resampling unit, numbered from 0. One with no cluster is a unit of its own."""
    codes: np.ndarray = pd.factorize(clusters)[0]
    alone = codes < 0
    codes[alone] = codes.max() + 1 + np.arange(alone.sum())
    return codes


def resample_weights(codes: np.ndarray, draws: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Blocks of resamples × units. The same documents get the same resamples, so models are paired."""
    units = int(codes.max()) + 1
    generator = np.random.default_rng(seed)
    block = max(1, _BLOCK_ENTRIES // len(codes))
    for start in range(0, draws, block):
        size = min(block, draws - start)
        drawn = generator.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=size * units).reshape(size, units).astype(np.float32)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def percentile_interval(resampled: np.ndarray) -> np.ndarray:
    """The 95% bounds along the first axis, over the resamples in which the value exists."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # none at all gives NaN
        bounds: np.ndarray = np.nanquantile(resampled, [0.025, 0.975], axis=0)
    return bounds
