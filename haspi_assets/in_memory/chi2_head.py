"""The χ² head of haspi on a user's own arrays, with no study and no home."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from haspi_assets.errors import InputError
from haspi_assets.models.linear import LinearHead

_CHUNK_ROWS = 4096


def _numbers(given: Any, name: str, dimensions: tuple[int, ...], shape: str) -> np.ndarray:
    try:
        array = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given)
        array = array if array.dtype in (np.float32, np.float64) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` should be an array of numbers, {shape}: {error}") from None
    if array.ndim not in dimensions or not array.size:
        raise InputError(f"`{name}` should be {shape}, and has the shape {array.shape}.")
    return array


def _finite(array: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(array).all():
        raise InputError(f"`{name}` is not finite at {tuple(map(int, np.argwhere(~np.isfinite(array))[0]))}.")
    return array


@dataclass(frozen=True, eq=False)
class Chi2Head:
    """score = features @ weight.T + bias, and higher means positive. Fitted on one label, it has no axis for labels."""

    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    """The mean of the training features."""

    @property
    def base_value(self) -> np.ndarray:
        """The score of `centre`, which attributions are measured from."""
        return np.asarray(self.centre @ self.weight.T + self.bias)

    def _of_its_width(self, array: np.ndarray, name: str) -> np.ndarray:
        if array.shape[-1] != len(self.centre):
            raise InputError(f"The head was fitted on {len(self.centre)} features, and `{name}` has {array.shape[-1]}.")
        return array

    def score(self, features: Any) -> np.ndarray:
        own = self._of_its_width(_numbers(features, "features", (1, 2), "documents × width"), "features")
        return np.asarray(_finite(own, "features") @ self.weight.T + self.bias)

    def attribute(self, states: Any, mask: Any = None) -> np.ndarray:
        """Each token's share, from one document's states or a padded batch's. They sum to score − base_value."""
        own = self._of_its_width(_numbers(states, "states", (2, 3), "[documents ×] tokens × width"), "states")
        kept = np.ones(own.shape[:-1]) if mask is None else _numbers(mask, "mask", (1, 2), "[documents ×] tokens")
        if kept.shape != own.shape[:-1] or not np.isin(kept, (0, 1)).all() or not kept.any(axis=-1).all():
            raise InputError(f"`mask` should hold 0 or 1 in the shape {own.shape[:-1]}, with a 1 in each document.")
        centred = _finite(np.where(kept[..., None], own - self.centre, 0), "states")
        return np.asarray(centred / kept.sum(axis=-1)[..., None, None] @ self.weight.T)


def fit_chi2_head(features: Any, labels: Any, *, components: int = 512, c: float = 0.5, d: float = 0.1) -> Chi2Head:
    """`features` is documents × width: each one's mean token state. `labels` holds 0, 1, or NaN for unlabelled."""
    from haspi_assets.models.mean_head import fit_mean_head

    rows = _finite(_numbers(features, "features", (2,), "documents × width"), "features")
    given = _numbers(labels, "labels", (1, 2), "0 or 1 for each document, or documents × labels")
    if len(given) != len(rows):
        raise InputError(f"There are {len(rows):,} rows of `features` and {len(given):,} of `labels`.")
    truth = given.reshape(len(rows), -1)
    if len(other := truth[(known := ~np.isnan(truth)) & ~np.isin(truth, (0, 1))]):
        raise InputError(f"`labels` should hold 0 or 1, not {other[0]:g}. For classes, give a column for each.")
    if len(lacking := np.flatnonzero(~((truth == 0).any(axis=0) & (truth == 1).any(axis=0)))):
        raise InputError(f"{f'Column {lacking[0]} of ' * (given.ndim - 1)}`labels` needs both a 0 and a 1.")
    if not (components >= 1 and c > 0 and d >= 0):
        raise InputError("`components` and `c` should be above 0, and `d` at least 0.")
    starts = range(0, len(rows), _CHUNK_ROWS)
    head: LinearHead = fit_mean_head(
        lambda: ((rows[at : at + _CHUNK_ROWS], truth[at : at + _CHUNK_ROWS] == 1) for at in starts),
        components=components,
        c=c,
        d=d,
        weights=None if known.all() else known.astype(float),
    ).fold()
    each = 0 if given.ndim == 1 else slice(None)
    return Chi2Head(head.weight[each], head.bias[each], head.centre)
