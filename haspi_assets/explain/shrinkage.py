"""A regression with too few equations: shrunk as far as the data asks, and with its own error."""

from dataclasses import dataclass

import numpy as np

_PENALTIES = np.geomspace(1e-7, 1e2, 46)
"""Over the design's largest eigenvalue without the guides."""
_GUIDE_WEIGHT = 30
"""A guide's prior variance, over that of all the values' own parts."""
_SPREAD_OVERSTATES = 0.6
"""A `spread` has a floor, which most values stay well below. Set on benchmarks/shapley.py's validation texts."""


@dataclass(frozen=True)
class Fit:
    values: np.ndarray
    squared_error: float
    deviance: float = 0
    """Lower for a prior under which the data is more likely."""

    def error_of(self, estimate: np.ndarray, offset: np.ndarray | float = 0) -> float:
        """That of any estimate of values + offset, over their squared size."""
        size = np.square(self.values + offset).sum() + self.squared_error
        return (
            float((np.square(estimate - self.values - offset).sum() + self.squared_error) / size) if size > 1e-20 else 0
        )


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
    """The values are a mix of the `guides`' columns, plus a part of their own whose prior variance is `spread`.

    `nuisance` are further columns that only take up noise. `unseen` is the share of each equation's stratum that was
    not drawn. `centred` values sum to 0.
    """
    size = design.shape[1]
    scale = np.ones(size) if spread is None else np.sqrt(spread / spread.mean())
    guides = np.zeros((size, 0)) if guides is None else guides - guides.mean(axis=0) * centred
    guides = guides[:, (norms := np.linalg.norm(guides, axis=0)) > 1e-12]
    guides = guides / norms[norms > 1e-12] * np.sqrt(_GUIDE_WEIGHT * size)
    if not (len(design) and target.any() and design.any()):
        return Fit(np.zeros(size), 0)
    columns = [design * scale, design @ guides, *([] if nuisance is None else [nuisance])]
    left, singular, right = np.linalg.svd(np.hstack(columns), full_matrices=False)
    directions = right[:, :size] * scale + right[:, size : size + guides.shape[1]] @ guides.T
    directions -= directions.mean(axis=1, keepdims=True) * centred
    along, penalties = left.T @ target, _PENALTIES * np.square(design * scale).sum()
    # The penalty with the highest marginal likelihood.
    kept = singular**2 / (singular**2 + penalties[:, None])
    noise = np.maximum((target @ target - kept @ along**2) / len(target), 1e-12 * (target @ target))
    best = int((deviances := len(target) * np.log(noise) - np.log1p(-kept).sum(axis=1)).argmin())
    kept, penalty, gain = kept[best], penalties[best], singular / (singular**2 + penalties[best])
    # Sampling noise from each equation's own left-out residual, and the rest from the prior.
    residuals = (target - left @ (kept * along)) ** 2 / (1 - left**2 @ kept).clip(1e-9)
    pulls = left * gain
    sampling = (unseen * residuals) @ ((pulls @ (directions @ directions.T)) * pulls).sum(axis=1)
    prior = (scale**2).sum() * (1 - centred / size) + np.square(guides).sum()
    undetermined = max(prior - (2 * kept - kept**2) @ np.square(directions).sum(axis=1), 0)
    undetermined *= noise[best] / penalty * (1 if spread is None else _SPREAD_OVERSTATES)
    return Fit((gain * along) @ directions, float(sampling + undetermined), float(deviances[best]))
