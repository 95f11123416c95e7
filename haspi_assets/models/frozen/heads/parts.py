"""What the heads are built from. `states` is documents × tokens × width, and `mask` documents × tokens."""

import jax
import jax.numpy as jnp

Params = dict[str, jax.Array]


def dense(key: jax.Array, inputs: int, outputs: int) -> jax.Array:
    return jax.random.uniform(key, (inputs, outputs), minval=-1, maxval=1) / jnp.sqrt(inputs)


def uniform_weights(mask: jax.Array) -> jax.Array:
    return (mask / mask.sum(axis=1, keepdims=True))[..., None]


def mean_of(values: jax.Array, mask: jax.Array) -> jax.Array:
    return (values * uniform_weights(mask)).sum(axis=1)


def discounts(mask: jax.Array, gamma: float) -> jax.Array:
    """γ^t, with t counted from the first pooled token."""
    return jnp.where(mask, gamma ** jnp.maximum(mask.cumsum(axis=1) - 1, 0), 0)[..., None]
