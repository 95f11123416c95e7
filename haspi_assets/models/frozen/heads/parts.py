"""What the heads are built from. `states` is documents × tokens × width, and `mask` documents × tokens.

Heads are trained on JAX's arrays. Built from these parts they also run on torch's, and so on a GPU and in an export.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp

Params = dict[str, jax.Array]


def library_of(array: Any) -> Any:
    """torch for its tensors, and else jax.numpy. Training a head never imports torch."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else jnp


def dense(key: jax.Array, inputs: int, outputs: int) -> jax.Array:
    return jax.random.uniform(key, (inputs, outputs), minval=-1, maxval=1) / jnp.sqrt(inputs)


def gelu(values: jax.Array) -> jax.Array:
    library = library_of(values)
    return jax.nn.gelu(values) if library is jnp else library.nn.functional.gelu(values, approximate="tanh")


def softmax_over_tokens(values: jax.Array, mask: jax.Array) -> jax.Array:
    if (library := library_of(values)) is jnp:
        return jax.nn.softmax(values, axis=1, where=mask[..., None])
    return library.where(mask[..., None], values, -library.inf).softmax(dim=1)


def uniform_weights(mask: jax.Array) -> jax.Array:
    return (mask / mask.sum(axis=1, keepdims=True))[..., None]


def mean_of(values: jax.Array, mask: jax.Array) -> jax.Array:
    return (values * uniform_weights(mask)).sum(axis=1)


def discounts(mask: jax.Array, gamma: float) -> jax.Array:
    """γ^t, with t counted from the first pooled token."""
    return library_of(mask).where(mask, gamma ** ((1 * mask).cumsum(axis=1) - 1).clip(0), 0)[..., None]
