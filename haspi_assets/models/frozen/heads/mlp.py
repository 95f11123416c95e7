"""A small network of the mean state. Its score does not split over tokens."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.models.frozen.heads.parts import Params, dense, gelu, mean_of


@dataclass(frozen=True)
class Head:
    hidden: int

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        hidden = dense(key, width, self.hidden)
        return {"hidden": hidden, "offset": jnp.zeros(self.hidden), "out": jnp.zeros((self.hidden, labels))}

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return gelu(mean_of(states, mask) @ params["hidden"] + params["offset"]) @ params["out"]
