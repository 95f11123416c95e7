"""Pooling with weights in proportion to γ^t. With γ = 1 it is the mean."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.models.frozen.heads.parts import Params, discounts


@dataclass(frozen=True)
class Head:
    gamma: float

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        return {"g": jnp.zeros((width, labels))}

    def _weights(self, mask: jax.Array) -> jax.Array:
        weights = discounts(mask, self.gamma)
        return weights / weights.sum(axis=1, keepdims=True)

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return (self._weights(mask) * states).sum(axis=1) @ params["g"]

    def contributions(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return self._weights(mask) * (states @ params["g"])
