"""Training a learned head on cached token states with the χ² objective."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from haspi_assets.encoding.state_cache import POLICY_CHANNELS, StateCache
from haspi_assets.errors import CellError, InputError
from haspi_assets.models.fixes.score_penalty import SHARPNESS, ScorePenalty
from haspi_assets.models.frozen.heads.parts import Params
from haspi_assets.models.frozen.network import Definition, Network, rounded_up, standardised, unit_variance
from haspi_assets.models.frozen.network_corrections import with_erasure, with_surrogate
from haspi_assets.progress import Progress, silent

_AVERAGING = 0.995
"""The stored weights are an exponential average of each step's."""
_MEASURED_DOCUMENTS = 2000
_LONG_DOCUMENT = 1024
"""Beyond so many tokens, batches get smaller as documents get longer."""
_FEWEST_STEPS = 20
"""The fewest steps in an epoch. A small corpus gets smaller batches."""


@dataclass(frozen=True)
class Schedule:
    epochs: int = 8
    learning_rate: float = 1e-3
    batch_size: int = 64
    weight_decay: float = 0.01
    dropout: float | None = None
    """The share of channels hidden from the head in each document. By default it grows with their number."""
    c: float = 0.5


def _standardisation(cache: StateCache, rows: np.ndarray, width: int) -> dict[str, np.ndarray]:
    count, total, squares = 0, np.zeros(width), np.zeros(width)
    for row in rows[:: -(-len(rows) // _MEASURED_DOCUMENTS)]:
        states = unit_variance(cache.document(row)[:, :width])
        count += len(states)
        total = total + states.sum(axis=0)
        squares = squares + (states**2).sum(axis=0)
    spread = np.sqrt((squares / count - (total / count) ** 2).clip(min=0))
    return {
        "_centre": (total / count).astype(np.float32),
        "_scale": np.where(spread > 1e-3, spread, 1).astype(np.float32),
    }


def _batches(lengths: np.ndarray, size: int, epochs: int, seed: int) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """Yield all epochs' batches with their padded shapes. A batch has similar lengths, so that little is padding."""
    generator = np.random.default_rng(seed)
    for _ in range(epochs):
        order = np.argsort(lengths * generator.uniform(0.9, 1.1, len(lengths)))
        for start in generator.permutation(np.arange(0, len(order), size)):
            positions = order[start : start + size]
            width = rounded_up(max(lengths[positions].max(), 16))
            n_rows = size if width <= _LONG_DOCUMENT else min(size, max(1, 64 * _LONG_DOCUMENT // width))
            yield from (
                (positions[first : first + n_rows], (n_rows, width)) for first in range(0, len(positions), n_rows)
            )


def _step_function(definition: Definition, optimiser: Any, c: float, dropout: float) -> Callable[..., Any]:
    def loss(learned: Params, fixed: Params, key: jax.Array, batch: Any) -> Any:
        states, mask, truth, weights, slopes = batch
        params, head = learned | fixed, definition.head
        survives = jax.random.bernoulli(key, 1.0 - dropout, (len(states), 1, len(fixed["_centre"])))
        dropout_factor = survives / (1 - dropout)
        states = standardised(params, states, dropout_factor)
        if hasattr(head, "loss") and slopes is None:
            task = head.loss(params, states, mask, truth, weights)
            return task, (task, None)
        scores = head.score(params, states, mask)
        if scores.shape != truth.shape:
            raise ValueError(f"`score` gave the shape {scores.shape}, not documents × labels, {truth.shape}")
        scores += params["_bias"]
        if hasattr(head, "loss"):
            task = head.loss(params, states, mask, truth, weights)
        else:
            task = (weights * (c * scores**2 - (2 * truth - 1) * scores)).mean()
        probabilities = jax.nn.sigmoid(SHARPNESS * scores)
        total = task if slopes is None else task + (slopes * probabilities).sum()
        return total, (task, probabilities)

    @jax.jit
    def step(carried: Any, fixed: Params, key: jax.Array, number: int, batch: Any) -> Any:
        learned, averaged, optimiser_state = carried
        gradients, auxiliary = jax.grad(loss, has_aux=True)(learned, fixed, jax.random.fold_in(key, number), batch)
        updates, optimiser_state = optimiser.update(gradients, optimiser_state, learned)
        learned = optax.apply_updates(learned, updates)
        averaged = optax.incremental_update(learned, averaged, jnp.maximum(1 - _AVERAGING, 9 / (number + 9)))
        return (learned, averaged, optimiser_state), auxiliary

    return step


def _divided(vote_shares: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Targets and weights by which a document counts as positive by its share of votes, and as negative by the rest.

    It stays one row, so a seed gives the same batches and dropout as with labels. Each class weighs the same.
    """
    parts = np.array([vote_shares, 1 - vote_shares]) * (1 if weights is None else weights)
    positive, negative = parts / parts.mean(axis=1, keepdims=True).clip(1e-12)
    return (positive / (positive + negative).clip(1e-12)).astype(np.float32), positive + negative


def fit_network(
    definition: Definition,
    cache: StateCache,
    rows: np.ndarray,
    truth: np.ndarray,
    schedule: Schedule,
    seed: int,
    *,
    weights: np.ndarray | None = None,
    vote_shares: np.ndarray | None = None,
    penalty: ScorePenalty | None = None,
    erased: np.ndarray | None = None,
    amount: float = 1,
    progress: Progress = silent,
) -> tuple[Network, np.ndarray]:
    """The head after its last epoch, and each step's loss and penalty. `truth` and `weights` are documents × labels.

    `vote_shares`, of the same shape, take the place of `truth` in the objective. `erased` and `amount` are as for the
    mean head.
    """
    if vote_shares is not None and hasattr(definition.head, "loss"):
        raise InputError("`targets: votes` is part of the χ² objective, which the head's `loss` replaces: remove one.")
    constants = cache.constants
    start_key, dropout_key = jax.random.split(jax.random.key(seed))
    width = cache.document(0).shape[1] - (POLICY_CHANNELS if constants else 0)
    fixed = jax.device_put(constants | _standardisation(cache, rows, width))
    learned = dict(definition.head.init(start_key, width, truth.shape[1])) | {"_bias": jnp.zeros(truth.shape[1])}
    if not all(isinstance(value, jax.Array | np.ndarray) for value in learned.values()):
        raise ValueError("`init` should return a flat dict of arrays")
    optimiser = optax.adamw(schedule.learning_rate, weight_decay=schedule.weight_decay)
    dropout = min(0.35, width / 2000) if schedule.dropout is None else schedule.dropout
    step = _step_function(definition, optimiser, schedule.c, dropout)
    carried = (learned, learned, optimiser.init(learned))
    # Each class weighs the same, as in E_expert and E_anchor.
    is_labelled = True if weights is None else weights > 0  # an unlabelled document has no weight
    class_shares = np.array([(truth & is_labelled).mean(axis=0), (~truth & is_labelled).mean(axis=0)])
    if vote_shares is None:
        targets, balance = truth, (1 if weights is None else weights) / np.where(truth, *class_shares).clip(1e-12)
    else:
        targets, balance = _divided(vote_shares, weights)
    batch_size = min(schedule.batch_size, -(-len(rows) // _FEWEST_STEPS))
    batches = list(_batches(cache.lengths[rows], batch_size, schedule.epochs, seed))
    losses = []
    for number, (positions, shape) in enumerate(batches):
        unpadded = (
            targets[positions],
            balance[positions].astype(np.float32),
            penalty.slopes(positions) if penalty else None,
        )
        padded = (part if part is None else np.pad(part, ((0, shape[0] - len(positions)), (0, 0))) for part in unpadded)
        batch = (*cache.batch(rows[positions], shape), *padded)
        carried, (loss, probabilities) = step(carried, fixed, dropout_key, number, batch)
        losses.append((loss, penalty.value if penalty else 0))
        if penalty:
            penalty.remember(positions, np.asarray(probabilities)[: len(positions)])
        # Check the previous step's loss, so that this step runs on while the next batch is read.
        if not np.isfinite(losses[max(number - 1, 0)][0]):
            raise CellError(
                f"Training stopped: the loss is not finite at step {max(number, 1)}. Try a lower `learning_rate`."
            )
        progress(number + 1, len(batches), "steps")
    network = Network(definition, carried[1] | fixed)
    if erased is not None:
        network = with_erasure(network, cache, rows, erased, amount)
    if not definition.is_exact:
        network = with_surrogate(network, cache, rows)
    bias = jnp.where(class_shares.all(axis=0), network.params["_bias"], jnp.nan)
    return replace(network, params=network.params | {"_bias": bias}), np.array(losses, float)
