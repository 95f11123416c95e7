"""A learned head with its weights, in JAX: from token states to scores and to each token's share."""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file, save_file

from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.errors import InputError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.frozen.heads.parts import Params, library_of, uniform_weights
from haspi_assets.models.own_code import load_object

OWN_HEAD = "head.py"
"""In a model's folder: a copy of the user's file."""
_FILE = "head.safetensors"
_BATCH_TOKENS = 4096


@dataclass(frozen=True, eq=False)
class Definition:
    """A head without weights. Hashed by identity, so that JAX can compile for any user's object."""

    head: Any

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any], file: Path | None, sha256: str | None = None) -> "Definition":
        if file is None:
            return cls(
                importlib.import_module(f"haspi_assets.models.frozen.heads.{name}").Head(
                    **{**HEADS[name].options, **options}
                )
            )
        head = load_object(file, name, sha256)(**options)
        if missing := [method for method in ("init", "score") if not hasattr(head, method)]:
            raise InputError(f"{file}: {name} needs a method `{missing[0]}`.")
        return cls(head)

    @property
    def is_exact(self) -> bool:
        return hasattr(self.head, "contributions")

    @property
    def explainer(self) -> str:
        return "exact" if self.is_exact else "best_additive"


def rounded_up(count: int) -> int:
    """Round up to one of 1, 2, 3, 4, 6, 8, 12, ..., since JAX compiles once for each shape."""
    power = 1 << (int(count) - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= count else power


def unit_variance(states: Any) -> Any:
    """Normalise each token's channels, in NumPy or JAX: a few tokens have states many times as large as the others'."""
    centred = states - states.mean(axis=-1, keepdims=True)
    return centred * ((centred**2).mean(axis=-1, keepdims=True) + 1e-5) ** -0.5


def standardised(params: Params, states: jax.Array, dropout_factor: jax.Array | float = 1.0) -> jax.Array:
    """The states as the head reads them: centred, scaled and with dropout. A policy's extra channels are unchanged."""
    width = len(params["_centre"])
    hidden = (unit_variance(states[..., :width]) - params["_centre"]) * (dropout_factor / params["_scale"])
    return hidden if width == states.shape[-1] else jnp.concatenate([hidden, states[..., width:]], axis=-1)


def head_scores(definition: Definition, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
    states = standardised(params, states)
    scores: jax.Array = definition.head.score(params, states, mask)
    if "_erased" in params:
        scores = scores * params["_kept"] - _erased_shares(params, states, mask).sum(axis=1)
    return scores + params["_bias"]


def _erased_shares(params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
    """Each token's share of what LEACE takes off the score. That is linear in the mean state, so it splits exactly."""
    return states[..., : len(params["_erased"])] @ params["_erased"] * uniform_weights(mask)


def head_shares(definition: Definition, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
    """Each token's share of score − base: exact, or else that of the additive model nearest to the head."""
    states = standardised(params, states)
    if not definition.is_exact:
        return states @ params["_surrogate"][:-1] * uniform_weights(mask)
    shares = library_of(states).where(mask[..., None], definition.head.contributions(params, states, mask), 0)
    return shares * params["_kept"] - _erased_shares(params, states, mask) if "_erased" in params else shares


scores_of, shares_of = (jax.jit(function, static_argnums=0) for function in (head_scores, head_shares))


@partial(jax.jit, static_argnums=0)
def gradient_of(definition: Definition, params: Params, states: jax.Array, mask: jax.Array, upstream: jax.Array) -> Any:
    return jax.vjp(lambda inputs: scores_of(definition, params, inputs, mask), states)[1](upstream)[0]


def cached_batches(cache: StateCache, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of similar length: their positions in `rows`, their padded states and their mask."""
    widths = np.array([rounded_up(max(length, 16)) for length in cache.lengths[rows]])
    for width in np.unique(widths):
        positions = np.flatnonzero(widths == width)
        batch_size = max(1, _BATCH_TOKENS // width)
        for start in range(0, len(positions), batch_size):
            part = positions[start : start + batch_size]
            yield part, *cache.batch(rows[part], (batch_size, width))


@dataclass(frozen=True)
class Network:
    definition: Definition
    params: Params
    """The head's weights, and this package's, whose names start with `_`. An unfitted label has a NaN bias."""

    @property
    def base(self) -> np.ndarray:
        """The score that shares are measured from."""
        offset = 0 if self.definition.is_exact else self.params["_surrogate"][-1]
        return np.asarray(self.params["_bias"] + offset)

    def cached_scores(self, cache: StateCache, rows: np.ndarray) -> np.ndarray:
        scores = np.empty((len(rows), len(self.params["_bias"])))
        for positions, states, mask in cached_batches(cache, rows):
            scores[positions] = np.asarray(scores_of(self.definition, self.params, states, mask))[: len(positions)]
        return scores

    def cached_shares(self, cache: StateCache, rows: np.ndarray) -> list[np.ndarray]:
        """For each document, pooled tokens × labels."""
        shares: dict[int, np.ndarray] = {}
        for positions, states, mask in cached_batches(cache, rows):
            values = np.asarray(shares_of(self.definition, self.params, states, mask))
            shares |= {position: values[index][mask[index]] for index, position in enumerate(positions)}
        return [shares[position] for position in range(len(rows))]

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(value) for name, value in self.params.items() if name != "embeddings"}
        save_file(arrays, folder / _FILE)

    @classmethod
    def load(cls, folder: Path, constants: Mapping[str, np.ndarray]) -> "Network":
        card, file = Card.load(folder), folder / OWN_HEAD
        definition = Definition.of(card.head.removeprefix("own:"), card.options, file if file.exists() else None)
        return cls(definition, jax.device_put({**load_file(folder / _FILE), **constants}))
