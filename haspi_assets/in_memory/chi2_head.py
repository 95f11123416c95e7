"""The χ² head of haspi on a user's own arrays, with no study and no home."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from haspi_assets.errors import InputError
from haspi_assets.models.linear import LinearHead

_CHUNK_ROWS = 4096


def _numbers(given: Any, name: str, dimensions: tuple[int, ...], shape: str) -> np.ndarray:
    if sparse.issparse(given):
        raise InputError(f"`{name}` is sparse. Pass `{name}.toarray()`.")
    try:
        given = np.ma.filled(given.astype(float), np.nan) if isinstance(given, np.ma.MaskedArray) else given
        array = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given)
        array = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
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


def _are_in_other_orders(features: Any, labels: Any) -> bool:
    if not all(isinstance(own, pd.Series | pd.DataFrame) for own in (features, labels)):
        return False
    return not features.index.equals(labels.index) and set(features.index) == set(labels.index)


@dataclass(frozen=True, eq=False)
class Chi2Head:
    """score = features @ weight.T + bias, and higher means positive. Fitted on one label, it has no axis for labels."""

    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    """The mean of the training features."""

    columns: list[Any] | None = None
    """Of a frame that it was fitted on."""

    @property
    def base_value(self) -> np.ndarray:
        """The score of `centre`, which attributions are measured from."""
        return np.asarray(self.centre @ self.weight.T + self.bias)

    def _of_its_width(self, given: Any, name: str, dimensions: tuple[int, ...], shape: str) -> np.ndarray:
        if self.columns and list(getattr(given, "columns", self.columns)) != self.columns:
            raise InputError(f"`{name}` has other columns than the head was fitted on, or has them in another order.")
        array = _numbers(given, name, dimensions, shape)
        if array.shape[-1] != len(self.centre):
            raise InputError(f"The head was fitted on {len(self.centre)} features, and `{name}` has {array.shape[-1]}.")
        return array

    def score(self, features: Any) -> np.ndarray:
        own = self._of_its_width(features, "features", (1, 2), "documents × width")
        return np.asarray(_finite(own, "features") @ self.weight.T + self.bias)

    def attribute(self, states: Any, mask: Any = None) -> np.ndarray:
        """Each token's share, from one document's states or a padded batch's. They sum to score − base_value."""
        own = self._of_its_width(states, "states", (2, 3), "[documents ×] tokens × width")
        kept = np.ones(own.shape[:-1]) if mask is None else _numbers(mask, "mask", (1, 2), "[documents ×] tokens")
        if kept.shape != own.shape[:-1] or not np.isin(kept, (0, 1)).all() or not kept.any(axis=-1).all():
            raise InputError(f"`mask` should hold 0 or 1 in the shape {own.shape[:-1]}, with a 1 in each document.")
        centred = _finite(np.where(kept[..., None], own - self.centre, 0), "states")
        return np.asarray(centred / kept.sum(axis=-1)[..., None, None] @ self.weight.T)


def fit_chi2_head(features: Any, labels: Any, *, components: int = 512, c: float = 0.5, d: float = 0.1) -> Chi2Head:
    """`features` is documents × width: each one's mean token state. `labels` holds 0, 1, or NaN for unlabelled."""
    from haspi_assets.models.frozen.mean_head import fit_mean_head

    rows = _finite(_numbers(features, "features", (2,), "documents × width"), "features")
    given = _numbers(labels, "labels", (1, 2), "0 or 1 for each document, or documents × labels")
    if len(given) != len(rows):
        raise InputError(f"There are {len(rows):,} rows of `features` and {len(given):,} of `labels`.")
    if _are_in_other_orders(features, labels):
        raise InputError("`features` and `labels` have the same index in different orders. Sort both by it.")
    truth = given.reshape(len(rows), -1)
    if len(other := truth[(known := ~np.isnan(truth)) & ~np.isin(truth, (0, 1))]):
        raise InputError(f"`labels` should hold 0 or 1, not {other[0]:g}. For classes, give a column for each.")
    if len(lacking := np.flatnonzero(~((truth == 0).any(axis=0) & (truth == 1).any(axis=0)))):
        raise InputError(f"{f'Column {lacking[0]} of ' * (given.ndim - 1)}`labels` needs both a 0 and a 1.")
    if not (isinstance(components, int | np.integer) and components >= 1 and 0 < c < np.inf and 0 <= d < np.inf):
        raise InputError("`components` should be a whole number above 0, `c` above 0, and `d` at least 0.")
    # About their mean, or a feature that is far from 0 would count as constant.
    mean = rows.mean(axis=0, dtype=float) * (rows.dtype == np.float64)
    starts = range(0, len(rows), _CHUNK_ROWS)
    head: LinearHead = fit_mean_head(
        lambda: ((rows[at : at + _CHUNK_ROWS] - mean, truth[at : at + _CHUNK_ROWS] == 1) for at in starts),
        components=components,
        c=c,
        d=d,
        weights=None if known.all() else known.astype(float),
    ).fold()
    if not head.weight.any():
        raise InputError("No feature varies by more than rounding does, so there is nothing to fit.")
    columns = list(features.columns) if hasattr(features, "columns") else None
    each = 0 if given.ndim == 1 else slice(None)
    return Chi2Head(head.weight[each], (head.bias - head.weight @ mean)[each], head.centre + mean, columns)
