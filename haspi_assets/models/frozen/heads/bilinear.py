"""g·φ + (Uφ)·(Vφ) on the mean state φ: a term for each token, and one for each pair of tokens."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.models.frozen.heads.parts import Params, dense, library_of, mean_of, uniform_weights


@dataclass(frozen=True)
class Head:
    rank: int

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        u = dense(key, width, labels * self.rank).reshape(width, labels, self.rank)
        return {"g": jnp.zeros((width, labels)), "u": u, "v": jnp.zeros_like(u)}

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        mean = mean_of(states, mask)
        u, v = (library_of(states).tensordot(mean, params[name], 1) for name in "uv")
        return mean @ params["g"] + (u * v).sum(axis=-1)

    def contributions(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        """A pair's term is halved between its two tokens."""
        shares = states * uniform_weights(mask)
        u, v = (library_of(states).tensordot(shares, params[name], 1) for name in "uv")
        pairs = u * v.sum(axis=1, keepdims=True) + v * u.sum(axis=1, keepdims=True)
        return shares @ params["g"] + pairs.sum(axis=-1) / 2
