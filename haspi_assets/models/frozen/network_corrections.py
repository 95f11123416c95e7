"""What least squares adds to a trained head: LEACE, and the additive explanation of a head that has no exact one."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.models.frozen.heads.parts import mean_of
from haspi_assets.models.frozen.network import Network, cached_batches, standardised

_RIDGE = 1e-4


def _mean_states(network: Network, cache: StateCache, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    pooled = jax.jit(lambda states, mask: mean_of(standardised(network.params, states), mask))
    for positions, states, mask in cached_batches(cache, rows):
        yield positions, np.asarray(pooled(states, mask), float)[: len(positions)]


def with_surrogate(network: Network, cache: StateCache, rows: np.ndarray) -> Network:
    """Add the surrogate: the linear head on the mean state whose training scores are nearest to the network's."""
    scores = network.cached_scores(cache, rows) - np.asarray(network.params["_bias"])
    gram, moments = 0, 0
    for positions, states in _mean_states(network, cache, rows):
        means = np.column_stack([states, np.ones(len(positions))])
        gram, moments = gram + means.T @ means, moments + means.T @ scores[positions]
    nearest = np.linalg.solve(gram + _RIDGE * len(rows) * np.eye(means.shape[1]), moments)
    return replace(network, params=network.params | {"_surrogate": jnp.asarray(nearest, jnp.float32)})


def with_erasure(network: Network, cache: StateCache, rows: np.ndarray, concepts: np.ndarray, amount: float) -> Network:
    """LEACE on each document's mean state and score together. `concepts` is labels × documents × groups, centred.

    It is the least linear change after which the training scores do not covary with a concept. Erasing from the states
    before the head would promise nothing, since a network finds its way back to what was erased.
    """
    params, width = network.params, len(network.params["_centre"])
    scores = network.cached_scores(cache, rows) - np.asarray(params["_bias"])
    size = width + len(concepts)
    total, gram, cross = np.zeros(size), np.zeros((size, size)), 0
    for positions, states in _mean_states(network, cache, rows):
        joined = np.column_stack([states[:, :width], scores[positions]])
        total = total + joined.sum(axis=0)
        gram = gram + joined.T @ joined
        cross = cross + joined.T @ concepts[:, positions]
    mean = total / len(rows)
    covariance = gram / len(rows) - np.outer(mean, mean)
    removed, offset = np.zeros((len(concepts), width + 1)), np.zeros(len(concepts))
    for label, products in enumerate(np.asarray(cross) / len(rows)):
        columns = np.r_[:width, width + label]  # the mean state, and this label's score
        coefficients = np.linalg.solve(
            covariance[np.ix_(columns, columns)] + _RIDGE * np.eye(len(columns)), products[columns]
        )
        inverse = np.linalg.pinv(products[columns].T @ coefficients, rtol=1e-8, hermitian=True)
        removed[label] = amount * coefficients @ inverse @ products[columns][-1]
        offset[label] = removed[label] @ mean[columns]
    erasure = {"_erased": removed[:, :-1].T, "_kept": 1 - removed[:, -1], "_bias": params["_bias"] + offset}
    return replace(network, params=params | {name: jnp.asarray(array, jnp.float32) for name, array in erasure.items()})
