"""Learned pooling: Σ α_t (g·h_t), where α is the softmax of a small network of each token's state."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.models.frozen.heads.parts import Params, dense, gelu, library_of, softmax_over_tokens


@dataclass(frozen=True)
class Head:
    hidden: int

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        first, second = jax.random.split(key)
        return {
            "hidden": dense(first, width, self.hidden),
            "offset": jnp.zeros(self.hidden),
            "relevance": dense(second, self.hidden, labels),
            "g": jnp.zeros((width, labels)),
        }

    def _weights(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        relevance = gelu(states @ params["hidden"] + params["offset"]) @ params["relevance"]
        return softmax_over_tokens(relevance, mask)

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return library_of(states).einsum("dtl,dtw,wl->dl", self._weights(params, states, mask), states, params["g"])

    def contributions(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return self._weights(params, states, mask) * (states @ params["g"])
