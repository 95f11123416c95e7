"""A regression with too few equations: shrunk as far as the data asks, and with its own error."""

from dataclasses import dataclass

import numpy as np

_PENALTIES = np.geomspace(1e-7, 1e2, 46)
"""The ridge penalties to try, relative to the sum of squares of the design without the guides."""
_GUIDE_WEIGHT = 30
"""A guide's prior variance, relative to the total prior variance of the values' independent parts."""
_SPREAD_OVERSTATES = 0.6
"""A `spread` has a floor, which most values stay well below. Set on benchmarks/shapley.py's validation texts."""


@dataclass(frozen=True)
class Fit:
    values: np.ndarray
    squared_error: float
    deviance: float = 0
    """Lower for a prior under which the data is more likely."""

    def error_of(self, estimate: np.ndarray, offset: np.ndarray | float = 0) -> float:
        """The expected squared error of any `estimate` of values + offset, relative to their squared size."""
        squared_norm = np.square(self.values + offset).sum() + self.squared_error
        if squared_norm > 1e-20:
            return float((np.square(estimate - self.values - offset).sum() + self.squared_error) / squared_norm)
        return 0


def shrunk_fit(
    design: np.ndarray,
    target: np.ndarray,
    *,
    spread: np.ndarray | None = None,
    guides: np.ndarray | None = None,
    nuisance: np.ndarray | None = None,
    unseen: np.ndarray | float = 1,
    centred: bool = False,
) -> Fit:
    """Fit a ridge regression whose penalty has the highest marginal likelihood, and estimate its error.

    The values are a mix of the `guides`' columns, plus an independent part whose prior variance is `spread`.
    `nuisance` are further columns that only take up noise. `unseen` is the share of each equation's stratum that was
    not drawn. `centred` values sum to 0.
    """
    n_values = design.shape[1]
    scale = np.ones(n_values) if spread is None else np.sqrt(spread / spread.mean())
    if guides is None:
        guides = np.zeros((n_values, 0))
    elif centred:
        guides = guides - guides.mean(axis=0)
    norms = np.linalg.norm(guides, axis=0)
    guides = guides[:, norms > 1e-12]
    guides = guides / norms[norms > 1e-12] * np.sqrt(_GUIDE_WEIGHT * n_values)
    if not (len(design) and target.any() and design.any()):
        return Fit(np.zeros(n_values), 0)
    columns = [design * scale, design @ guides, *([] if nuisance is None else [nuisance])]
    left, singular, right = np.linalg.svd(np.hstack(columns), full_matrices=False)
    directions = right[:, :n_values] * scale + right[:, n_values : n_values + guides.shape[1]] @ guides.T
    if centred:
        directions -= directions.mean(axis=1, keepdims=True)
    projections = left.T @ target
    penalties = _PENALTIES * np.square(design * scale).sum()
    # The penalty with the highest marginal likelihood.
    filter_factors = singular**2 / (singular**2 + penalties[:, None])
    noise = np.maximum((target @ target - filter_factors @ projections**2) / len(target), 1e-12 * (target @ target))
    deviances = len(target) * np.log(noise) - np.log1p(-filter_factors).sum(axis=1)
    best = int(deviances.argmin())
    filter_factors, penalty = filter_factors[best], penalties[best]
    gain = singular / (singular**2 + penalty)
    # Sampling noise from each equation's own left-out residual, and the rest from the prior.
    residuals = (target - left @ (filter_factors * projections)) ** 2 / (1 - left**2 @ filter_factors).clip(1e-9)
    influence = left * gain
    sampling_error = (unseen * residuals) @ ((influence @ (directions @ directions.T)) * influence).sum(axis=1)
    prior = (scale**2).sum() * (1 - 1 / n_values if centred else 1) + np.square(guides).sum()
    undetermined = max(prior - (2 * filter_factors - filter_factors**2) @ np.square(directions).sum(axis=1), 0)
    undetermined *= noise[best] / penalty * (1 if spread is None else _SPREAD_OVERSTATES)
    return Fit((gain * projections) @ directions, float(sampling_error + undetermined), float(deviances[best]))
