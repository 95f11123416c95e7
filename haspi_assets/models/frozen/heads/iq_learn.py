"""Token-level, two-distribution IQ-Learn (Garg et al. 2021) on a frozen causal language model.

The state is the prefix and the action the next token. Q(s, a) is the lower of two twins (W h_s)·e_a, and
V(s) = Σ π(a|s) Q(s, a) + H(π), over the model's most likely actions. The score is −Σ γ^t r_t, r = Q − γ·V(s′).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from haspi_assets.encoding.state_cache import POLICY_CHANNELS, POLICY_TOP_K
from haspi_assets.models.frozen.heads.parts import Params, discounts


@dataclass(frozen=True)
class Head:
    gamma: float

    def init(self, key: jax.Array, width: int, labels: int) -> Params:
        return {"twins": 0.01 * jax.random.normal(key, (width, 2 * labels, width))}

    def _transitions(self, params: Params, states: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        """r, and m = V(s) − γ·V(s′), for each document, token and label."""
        hidden, channels = states[..., :-POLICY_CHANNELS], states[..., -POLICY_CHANNELS:]
        likely_actions, policy, entropy, taken_action = jnp.split(
            channels, [POLICY_TOP_K, 2 * POLICY_TOP_K, POLICY_CHANNELS - 1], axis=-1
        )
        actions = params["embeddings"][jnp.concatenate([taken_action, likely_actions], axis=-1).astype(int)]
        # Embeddings get unit length, and W is scaled down, so that one learning rate suits models of any width.
        actions /= jnp.linalg.norm(actions, axis=-1, keepdims=True) + 1e-9
        queries = jnp.tensordot(hidden, params["twins"], 1) / jnp.sqrt(hidden.shape[-1])
        q = jnp.einsum("dtiw,dtaw->dtai", queries, actions).reshape(*actions.shape[:3], 2, -1).min(axis=3)
        value = ((policy[..., None] * q[:, :, 1:]).sum(axis=2) + entropy) * mask[..., None]
        discounted_next_value = self.gamma * jnp.pad(value[:, 1:], ((0, 0), (0, 1), (0, 0)))
        return q[:, :, 0] - discounted_next_value, value - discounted_next_value

    def score(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return self.contributions(params, states, mask).sum(axis=1)

    def contributions(self, params: Params, states: jax.Array, mask: jax.Array) -> jax.Array:
        return -discounts(mask, self.gamma) * self._transitions(params, states, mask)[0]

    def loss(
        self, params: Params, states: jax.Array, mask: jax.Array, truth: jax.Array, weights: jax.Array
    ) -> jax.Array:
        """−(E[r] − E[m] − (E[r²] + E[m²])/2): r over the negative class's transitions, m over the positive's."""
        reward, margin = self._transitions(params, states, mask)
        shares = weights[:, None] * mask[..., None]
        expert, anchor = (
            class_weights / (class_weights.sum(axis=(0, 1)) + 1e-9)
            for class_weights in (shares * ~truth[:, None], shares * truth[:, None])
        )
        return (expert * (reward**2 / 2 - reward) + anchor * (margin**2 / 2 + margin)).sum() / truth.shape[1]
