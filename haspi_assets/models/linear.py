"""A linear read-out of one pooled state, as plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from haspi_assets.encoding.feature_cache import FeatureCache

_FILE = "head.safetensors"


@dataclass(frozen=True)
class LinearHead:
    """score = weight·φ + bias, one row a label. A label that could not be fitted has a NaN bias."""

    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    """μ, the mean training φ: attributions are measured from its score."""

    def scores(self, features: np.ndarray) -> np.ndarray:
        scores: np.ndarray = features @ self.weight.T + self.bias
        return scores

    def cached_scores(self, cache: FeatureCache, rows: np.ndarray) -> np.ndarray:
        scores = np.empty((len(rows), len(self.bias)))
        for positions, features in cache.chunks(rows):
            scores[positions] = self.scores(features)
        return scores

    def save(self, folder: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in vars(self).items()}, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> "LinearHead":
        return cls(**load_file(folder / _FILE))
