"""The mean over tokens of a small network of each token's state."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.models.frozen.heads.parts import Params, dense, gelu, mean_of, uniform_weights


@dataclass(frozen=True)
class Head:
    hidden: int

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        hidden = dense(key, width, self.hidden)
        return {"hidden": hidden, "offset": jnp.zeros(self.hidden), "out": jnp.zeros((self.hidden, labels))}

    def _features(self, params: Params, states: jax.Array) -> jax.Array:
        return gelu(states @ params["hidden"] + params["offset"])

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return mean_of(self._features(params, states), mask) @ params["out"]

    def contributions(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return self._features(params, states) @ params["out"] * uniform_weights(mask)
