"""The sequence-χ² head of haspi (Kietreiber), solved in closed form.

On whitened features z, with r = w·z + b, it maximises

    E_expert[r] − E_anchor[r] − c·(E_expert[r²] + E_anchor[r²]) − d·‖w‖²

where expert is the negative class and anchor the positive. The score is −r.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from haspi_assets.models.linear import LinearHead

Chunks = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Starts a pass over the training set, as (features, boolean labels) a chunk."""

# Spread below these shares is rounding, which whitening would blow up to unit variance.
_CONSTANT_SPREAD = 1e-6
RANK_TOLERANCE = {"fp32": 1e-9, "bf16": 1e-5, "int8": 1e-9}


@dataclass(frozen=True)
class Whitening:
    mean: np.ndarray
    scale: np.ndarray
    projection: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        whitened: np.ndarray = (features - self.mean) / self.scale @ self.projection
        return whitened


@dataclass(frozen=True)
class MeanHeadSolution:
    whitening: Whitening
    reward_weight: np.ndarray
    reward_bias: np.ndarray

    def chain_scores(self, features: np.ndarray) -> np.ndarray:
        """Scores step by step: standardise, whiten, reward."""
        scores: np.ndarray = -(self.whitening(features) @ self.reward_weight.T + self.reward_bias)
        return scores

    def fold(self) -> LinearHead:
        """The whole chain as one linear map."""
        weight = -self.reward_weight @ self.whitening.projection.T / self.whitening.scale
        return LinearHead(weight, -self.reward_bias - weight @ self.whitening.mean, self.whitening.mean)

    def fold_error(self, features: np.ndarray) -> np.ndarray:
        """Per label, the largest difference between the chain and the fold at a Classifier's fp32.

        It is a share of the largest score, where that is above 1. Texts that are nearly alike leave directions of tiny
        variance, for which whitening gives weights in the hundreds. Their products cancel, and fp32 loses digits.
        """
        head = self.fold()
        centred = features.astype(np.float32) - head.centre.astype(np.float32)
        folded = centred @ head.weight.T.astype(np.float32) + head.scores(head.centre)
        scores = self.chain_scores(features)
        error: np.ndarray = np.abs(folded - scores).max(axis=0) / np.abs(scores).max(axis=0).clip(min=1)
        return error


def fit_mean_head(
    chunks: Chunks,
    *,
    components: int = 512,
    c: float = 0.5,
    d: float = 0.1,
    precision: str = "fp32",
    weights: np.ndarray | None = None,
    erased: np.ndarray | None = None,
    amount: float = 1,
) -> MeanHeadSolution:
    """Fit the head for every label. It reads the chunks about once a label; memory does not depend on their number.

    `weights` is documents × labels, and `erased` labels × documents × concepts, both in the chunks' order.
    With an `amount` below 1, the head lies that far from the plain one towards the one with the concepts erased.
    """
    features, truth = next(iter(chunks()))
    # About the first row, so that a large mean does not swamp a small variance.
    moments = _Moments(chunks, features[0].astype(np.float64))
    first_positives = moments.gram(0, True)
    total = first_positives + moments.gram(0, False)

    def class_grams(label: int) -> tuple[np.ndarray, np.ndarray]:
        if weights is not None:
            return moments.gram(label, False, weights), moments.gram(label, True, weights)
        positives = moments.gram(label, True) if label else first_positives
        return total - positives, positives

    # fp64 on the CPU: the system is small, MPS has no doubles, and the card belongs to the GPU pool.
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        whitening = _fit_whitening(total, moments.origin, components, RANK_TOLERANCE[precision])
        linear = _whitening_map(whitening, moments.origin)
        whitened = [[linear.T @ gram @ linear for gram in class_grams(label)] for label in range(truth.shape[1])]
        negative, positive = np.array(whitened).swapaxes(0, 1)
        solution = np.asarray(_solve(negative, positive, None, c, d))
        if erased is not None:
            projectors = np.stack([_projector(linear.T @ products) for products in moments.products(erased)])
            solution = amount * np.asarray(_solve(negative, positive, projectors, c, d)) + (1 - amount) * solution
    one_class = np.minimum(negative[:, -1, -1], positive[:, -1, -1]) == 0
    weight = np.where(one_class[:, None], 0.0, solution[:, :-1])
    return MeanHeadSolution(whitening, weight, np.where(one_class, np.nan, solution[:, -1]))


@dataclass(frozen=True)
class _Moments:
    """Sums over the training set of the rows [features − origin, 1].

    One Gram matrix of such rows holds second moments, sums (last column) and the count (last entry). They are taken
    before whitening, which is linear and so can be applied to the matrix instead of to every row.
    """

    chunks: Chunks
    origin: np.ndarray

    def _rows(self, features: np.ndarray) -> np.ndarray:
        rows = np.empty((len(features), len(self.origin) + 1))
        np.subtract(features, self.origin, out=rows[:, :-1])
        rows[:, -1] = 1
        return rows

    def _chunks_with_positions(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        start = 0
        for features, labels in self.chunks():
            yield slice(start, start + len(features)), features, labels
            start += len(features)

    def gram(self, label: int, truth: bool, weights: np.ndarray | None = None) -> np.ndarray:
        """One class's Gram matrix. In NumPy, because every chunk has another shape and XLA would compile for each."""
        gram = np.zeros((len(self.origin) + 1,) * 2)
        for positions, features, labels in self._chunks_with_positions():
            in_class = labels[:, label] == truth
            rows = self._rows(features[in_class])
            if weights is not None:
                rows *= np.sqrt(weights[positions, label][in_class, None])
            gram += rows.T @ rows
        return gram

    def products(self, concepts: np.ndarray) -> np.ndarray:
        return np.asarray(
            sum(
                self._rows(features).T @ concepts[:, positions]
                for positions, features, _ in self._chunks_with_positions()
            )
        )


def _fit_whitening(gram: np.ndarray, origin: np.ndarray, components: int, tolerance: float) -> Whitening:
    count = gram[-1, -1]
    shift = gram[:-1, -1] / count
    covariance = gram[:-1, :-1] / count - np.outer(shift, shift)
    mean = origin + shift
    std = np.sqrt(np.diag(covariance).clip(min=0))
    constant = std <= _CONSTANT_SPREAD * np.maximum(np.abs(mean), np.median(std))
    scale = np.where(constant, 1.0, std)
    correlation = covariance / np.outer(scale, scale) * np.outer(~constant, ~constant)
    # NumPy again: JAX would start a second pool of threads while the first still spins.
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(correlation))
    rank = min(components, int((variances > tolerance * max(variances[0], 1.0)).sum()))
    return Whitening(mean, scale, axes[:, :rank] / np.sqrt(variances[:rank]))


def _whitening_map(whitening: Whitening, origin: np.ndarray) -> np.ndarray:
    """The matrix that maps [features − origin, 1] to [z, 1]."""
    linear = scipy.linalg.block_diag(whitening.projection / whitening.scale[:, None], 1.0)
    linear[-1, :-1] = whitening(origin)
    return np.asarray(linear)


def _projector(cross: np.ndarray) -> np.ndarray:
    """The projector onto the directions that covary with a concept. On whitened features, LEACE removes just those."""
    basis = scipy.linalg.orth(np.vstack([cross[:-1], np.zeros_like(cross[-1:])]), rcond=1e-5)
    projector: np.ndarray = basis @ basis.T
    return projector


@jax.jit
def _solve(negative: jax.Array, positive: jax.Array, erased: jax.Array | None, c: float, d: float) -> jax.Array:
    """For each label, the best (w, b) that has no part in the erased directions."""
    expert, anchor = negative / negative[:, -1:, -1:], positive / positive[:, -1:, -1:]
    ridge = jnp.diag(jnp.ones(expert.shape[-1]).at[-1].set(0))  # the bias is not penalised
    curvature, slope = 2 * c * (expert + anchor) + 2 * d * ridge, (expert - anchor)[..., -1:]
    if erased is not None:
        complement = jnp.eye(expert.shape[-1]) - erased
        curvature, slope = complement @ curvature @ complement + erased, complement @ slope
    solution: jax.Array = jnp.linalg.solve(curvature, slope)
    return solution[..., 0]
