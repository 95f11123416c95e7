"""Training objectives. Each is a weighted sum over documents, so a batch can be cut up without changing it."""

import numpy as np
import torch


class WeightedBce:
    """Binary cross-entropy with positives weighted by log(1 + neg/pos), divided by that weight's mean over labels."""

    def __init__(self, truth: np.ndarray, known: np.ndarray | bool = True) -> None:
        positives = (truth & known).sum(axis=0)
        weight = np.log1p((~truth & known).sum(axis=0) / np.maximum(positives, 1))
        self._positive_weight = weight / (weight.mean() or 1.0)

    def weights(self, truth: np.ndarray, known: np.ndarray | bool = True) -> np.ndarray:
        """Documents × labels: each term's weight in the loss of the batch whose labels are `truth`."""
        return known * np.where(truth, self._positive_weight, 1.0) / truth.size

    def __call__(self, outputs: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(outputs, truth, weights, reduction="sum")

    def penalty(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.new_zeros(())


class ChiSquare:
    """The negative of the objective in mean_head.py, averaged over labels. A class that a batch lacks has no term."""

    def __init__(self, c: float, d: float) -> None:
        self._c, self._d = c, d

    def weights(self, truth: np.ndarray, known: np.ndarray | bool = True) -> np.ndarray:
        class_sizes = np.where(truth, (truth & known).sum(axis=0), (~truth & known).sum(axis=0))
        weights: np.ndarray = known / (class_sizes.clip(1) * truth.shape[1])
        return weights

    def __call__(self, outputs: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return (weights * (self._c * outputs**2 - (2 * truth - 1) * outputs)).sum()

    def penalty(self, weight: torch.Tensor) -> torch.Tensor:
        return self._d * weight.square().sum(dim=1).mean()


class Softmax:
    """Cross-entropy over exclusive classes."""

    def weights(self, truth: np.ndarray, known: np.ndarray | bool = True) -> np.ndarray:
        weights: np.ndarray = known * truth / len(truth)
        return weights

    def __call__(self, outputs: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return -(weights * outputs.log_softmax(dim=1)).sum()

    def penalty(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.new_zeros(())


Objective = WeightedBce | ChiSquare | Softmax
