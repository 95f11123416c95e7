"""The sequence-χ² head of haspi (Kietreiber), solved in closed form.

On whitened features z, with r = w·z + b, it maximises

    E_expert[r] − E_anchor[r] − c·(E_expert[r²] + E_anchor[r²]) − d·‖w‖²

where expert is the negative class and anchor the positive. The score is −r.
"""

from collections.abc import Callable, Iterable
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
RANK_TOLERANCE = {"fp32": 1e-9, "bf16": 1e-5}


@dataclass(frozen=True)
class Whitening:
    mean: np.ndarray
    scale: np.ndarray
    projection: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        whitened: np.ndarray = (features - self.mean) / self.scale @ self.projection
        return whitened


@dataclass(frozen=True)
class MeanHeadFit:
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
        """Per label, the largest difference between the chain and the fold at a Classifier's fp32."""
        head = self.fold()
        centred = features.astype(np.float32) - head.centre.astype(np.float32)
        folded = centred @ head.weight.T.astype(np.float32) + head.scores(head.centre)
        error: np.ndarray = np.abs(folded - self.chain_scores(features)).max(axis=0)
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
) -> MeanHeadFit:
    """Two passes over the chunks; memory does not depend on their number.

    `weights` is documents × labels, and `erased` labels × documents × concepts, both in the chunks' order.
    With an `amount` below 1, the head lies that far from the plain one towards the one with the concepts erased.
    """
    # fp64 on the CPU: the system is small, MPS has no doubles, and the card belongs to the GPU pool.
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        whitening = _fit_whitening(chunks, components, RANK_TOLERANCE[precision])
        negative, positive, cross = _class_moments(chunks, whitening, weights, erased)
        projectors = np.stack([_projector(products) for products in cross])
        solution = np.asarray(_solve(negative, positive, projectors, c, d))
        if erased is not None:
            plain = np.asarray(_solve(negative, positive, np.zeros_like(projectors), c, d))
            solution = amount * solution + (1 - amount) * plain
    one_class = np.minimum(negative[:, -1, -1], positive[:, -1, -1]) == 0
    weight = np.where(one_class[:, None], 0.0, solution[:, :-1])
    return MeanHeadFit(whitening, weight, np.where(one_class, np.nan, solution[:, -1]))


def _with_ones(rows: np.ndarray) -> np.ndarray:
    """Then one Gram matrix holds second moments, sums (last column) and the count (last entry)."""
    return np.column_stack([rows, np.ones(len(rows))])


def _gram(rows: np.ndarray) -> np.ndarray:
    # NumPy, because every chunk has another shape and XLA would compile for each.
    gram: np.ndarray = rows.T @ rows
    return gram


def _fit_whitening(chunks: Chunks, components: int, tolerance: float) -> Whitening:
    # Moments about the first row, so that a large mean does not swamp a small variance.
    origin = next(iter(chunks()))[0][0].astype(np.float64)
    gram = np.asarray(sum(_gram(_with_ones(features - origin)) for features, _ in chunks()))
    count = gram[-1, -1]
    shift = gram[:-1, -1] / count
    covariance = gram[:-1, :-1] / count - np.outer(shift, shift)
    mean = origin + shift
    spread = np.sqrt(np.diag(covariance).clip(min=0))
    constant = spread <= _CONSTANT_SPREAD * np.maximum(np.abs(mean), np.median(spread))
    scale = np.where(constant, 1.0, spread)
    correlation = covariance / np.outer(scale, scale) * np.outer(~constant, ~constant)
    variances, axes = (np.asarray(part)[..., ::-1] for part in jnp.linalg.eigh(correlation))
    kept = min(components, int((variances > tolerance * max(variances[0], 1.0)).sum()))
    return Whitening(mean, scale, axes[:, :kept] / np.sqrt(variances[:kept]))


def _class_moments(
    chunks: Chunks, whitening: Whitening, weights: np.ndarray | None, erased: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label: the negatives' moments, the positives', and the features' products with what is erased."""
    negative = positive = cross = np.zeros(())
    start = 0
    for features, labels in chunks():
        rows, places = _with_ones(whitening(features)), slice(start, start := start + len(features))
        if weights is None:
            own = np.stack([_gram(rows[column]) for column in labels.T])
            negative, positive = negative + _gram(rows) - own, positive + own
        else:
            scaled = [
                (rows * np.sqrt(weight)[:, None], column)
                for weight, column in zip(weights[places].T, labels.T, strict=True)
            ]
            negative = negative + np.stack([_gram(own[~column]) for own, column in scaled])
            positive = positive + np.stack([_gram(own[column]) for own, column in scaled])
        cross = cross + rows.T @ (np.zeros((labels.shape[1], len(rows), 0)) if erased is None else erased[:, places])
    return negative, positive, cross


def _projector(cross: np.ndarray) -> np.ndarray:
    """Onto the directions that covary with a concept. On whitened features, LEACE is the removal of just those."""
    basis = scipy.linalg.orth(np.vstack([cross[:-1], np.zeros_like(cross[-1:])]), rcond=1e-5)
    projector: np.ndarray = basis @ basis.T
    return projector


@jax.jit
def _solve(negative: jax.Array, positive: jax.Array, erased: jax.Array, c: float, d: float) -> jax.Array:
    """For each label, the best (w, b) that has no part in the erased directions."""
    expert, anchor = negative / negative[:, -1:, -1:], positive / positive[:, -1:, -1:]
    ridge = jnp.diag(jnp.ones(expert.shape[-1]).at[-1].set(0))  # the bias is not penalised
    kept = jnp.eye(expert.shape[-1]) - erased
    curvature = kept @ (2 * c * (expert + anchor) + 2 * d * ridge) @ kept + erased
    solution: jax.Array = jnp.linalg.solve(curvature, kept @ (expert - anchor)[..., -1:])
    return solution[..., 0]
