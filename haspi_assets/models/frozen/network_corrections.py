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
    for places, states, mask in cached_batches(cache, rows):
        yield places, np.asarray(pooled(states, mask), float)[: len(places)]


def with_surrogate(network: Network, cache: StateCache, rows: np.ndarray) -> Network:
    """Beside the linear head on the mean state whose training scores are nearest to the network's."""
    scores, gram, moments = network.cached_scores(cache, rows) - np.asarray(network.params["_bias"]), 0, 0
    for places, states in _mean_states(network, cache, rows):
        means = np.column_stack([states, np.ones(len(places))])
        gram, moments = gram + means.T @ means, moments + means.T @ scores[places]
    nearest = np.linalg.solve(gram + _RIDGE * len(rows) * np.eye(means.shape[1]), moments)
    return replace(network, params=network.params | {"_surrogate": jnp.asarray(nearest, jnp.float32)})


def with_erasure(network: Network, cache: StateCache, rows: np.ndarray, concepts: np.ndarray, amount: float) -> Network:
    """LEACE on each document's mean state and score together. `concepts` is labels × documents × groups, centred.

    It is the least linear change after which the training scores do not covary with a concept. Erasing from the states
    before the head would promise nothing, since a network finds its way back to what was erased.
    """
    params, width = network.params, len(network.params["_centre"])
    scores = network.cached_scores(cache, rows) - np.asarray(params["_bias"])
    total, gram, cross = np.zeros(size := width + len(concepts)), np.zeros((size, size)), 0
    for places, states in _mean_states(network, cache, rows):
        joined = np.column_stack([states[:, :width], scores[places]])
        total, gram, cross = (
            total + joined.sum(axis=0),
            gram + joined.T @ joined,
            cross + joined.T @ concepts[:, places],
        )
    mean, taken = total / len(rows), np.zeros((len(concepts), width + 1))
    covariance, offset = gram / len(rows) - np.outer(mean, mean), np.zeros(len(concepts))
    for label, products in enumerate(np.asarray(cross) / len(rows)):
        own = np.r_[:width, width + label]
        predicting = np.linalg.solve(covariance[np.ix_(own, own)] + _RIDGE * np.eye(len(own)), products[own])
        inverse = np.linalg.pinv(products[own].T @ predicting, rtol=1e-8, hermitian=True)
        taken[label] = amount * predicting @ inverse @ products[own][-1]
        offset[label] = taken[label] @ mean[own]
    erasure = {"_erased": taken[:, :-1].T, "_kept": 1 - taken[:, -1], "_bias": params["_bias"] + offset}
    return replace(network, params=params | {name: jnp.asarray(own, jnp.float32) for name, own in erasure.items()})
