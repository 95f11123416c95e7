"""The mean χ² head in closed form, against 2,000 compiled Adam steps. Both times include the whitening."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from haspi_assets.models.frozen.mean_head import fit_mean_head

DOCUMENTS, WIDTH, STEPS, ROUNDS = 15_383, 768, 2000, 5
Scorer = Callable[[], np.ndarray]


def by_adam(features: np.ndarray, truth: np.ndarray) -> Scorer:
    standardised = StandardScaler().fit_transform(features)
    whitened = jnp.asarray(PCA(512, whiten=True, svd_solver="covariance_eigh").fit_transform(standardised))
    expert, anchor = whitened[~truth], whitened[truth]
    optimiser = optax.adam(1e-2)

    def loss(params: tuple[jax.Array, jax.Array], expert: jax.Array, anchor: jax.Array) -> jax.Array:
        high, low = (rows @ params[0] + params[1] for rows in (expert, anchor))
        return low.mean() - high.mean() + 0.5 * ((high**2).mean() + (low**2).mean()) + 0.1 * (params[0] ** 2).sum()

    @jax.jit
    def step(params: optax.Params, state: optax.OptState, *classes: jax.Array) -> tuple[optax.Params, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(params, *classes), state)
        return optax.apply_updates(params, updates), state

    params = (jnp.zeros(512), jnp.zeros(()))
    state = optimiser.init(params)
    for _ in range(STEPS):
        params, state = step(params, state, expert, anchor)
    jax.block_until_ready(params)
    return lambda: -np.asarray(whitened @ params[0] + params[1])


def closed_form(features: np.ndarray, truth: np.ndarray) -> Scorer:
    chunks = [
        (features[start : start + 4096], truth[start : start + 4096, None]) for start in range(0, len(features), 4096)
    ]
    head = fit_mean_head(lambda: chunks).fold()
    return lambda: head.scores(features)[:, 0]


def main() -> None:
    generator = np.random.default_rng(0)
    mixing = generator.normal(size=(WIDTH, WIDTH)) / np.arange(1, WIDTH + 1)[:, None] ** 0.5
    features = (generator.normal(size=(DOCUMENTS, WIDTH)) @ mixing).astype(np.float32)
    truth = features[:, :8].sum(axis=1) + 5 * generator.normal(size=DOCUMENTS) > 0
    seconds, scores = {}, {}
    with jax.default_device(jax.devices("cpu")[0]):
        jnp.zeros(1).block_until_ready()  # so that JAX's start-up counts towards neither time
        for name, fit in {"closed form": closed_form, "2,000 Adam steps": by_adam}.items():
            for _ in range(ROUNDS):
                start = time.perf_counter()
                scorer = fit(features, truth)
                seconds.setdefault(name, []).append(time.perf_counter() - start)
            scores[name] = scorer()
    print(f"{DOCUMENTS:,} × {WIDTH} synthetic features on the CPU; the median of {ROUNDS} fits")
    for name, taken in seconds.items():
        ratio = np.median(seconds["2,000 Adam steps"]) / np.median(taken)
        print(f"{name:18} {np.median(taken):6.2f} s  {ratio:5.1f}×  first fit, with compiling: {taken[0]:.2f} s")
    print(f"their scores correlate at {np.corrcoef(scores['closed form'], scores['2,000 Adam steps'])[0, 1]:.5f}")


if __name__ == "__main__":
    main()
