"""Estimates whose uncertainty counts both seeds and documents.

Resampling both (Multi-Bootstrap, Sellam et al. 2022) covers too little with five seeds. Here each statistic is
linearised over documents, the variance over seeds is added, and the interval is Student's with few degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

SEED_WEIGHT = 2.5
"""The variance over seeds weighs this much more in the degrees of freedom: from a few values it is often too low.

Set with benchmarks/verdicts.py: more costs power, and less lets false verdicts through."""


@dataclass(frozen=True)
class JoinedFolds:
    """Folds with models of their own, which may differ from each other by more than their documents explain."""

    numbers: np.ndarray
    """Each row's fold, from 0."""
    least_effect: float = 1
    """They are taken to multiply the variance over documents by this much at least."""

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1

    def excess_variance(self, between_folds: float, of_documents: float) -> float:
        return max(between_folds - of_documents, of_documents * (self.least_effect - 1), 0)


class Side:
    """The documents that one mean is taken over. Those that share a cluster count as one unit."""

    def __init__(
        self,
        inside: np.ndarray,
        codes: np.ndarray,
        floor: float | None = None,
        weights: np.ndarray | None = None,
        frequencies: np.ndarray | None = None,
        folds: JoinedFolds | None = None,
    ) -> None:
        """Each array has an entry for every row of the split: whether it is on this side, its unit, and its weight.

        `floor` is added to the variance. With `frequencies`, each row stands for so many equal documents, every one
        a unit of its own.
        """
        self.rows, self._n_units = np.flatnonzero(inside), int(codes.max()) + 1
        self._codes, self._all_codes = codes[self.rows], codes
        self._frequencies, self.folds = frequencies, folds
        masses = None if weights is None else weights[self.rows]
        if frequencies is not None:
            masses = frequencies[self.rows] * (1.0 if masses is None else masses)
        self._relative_masses = None if masses is None or not len(self.rows) else masses / masses.mean()
        row_shares = np.bincount(self._codes, self._relative_masses, self._n_units) / max(len(self.rows), 1)
        unit_shares = row_shares if frequencies is None else row_shares / frequencies
        self.count = np.count_nonzero(unit_shares) if frequencies is None else int(frequencies @ (unit_shares > 0))
        self.is_usable = self.count > 1
        if self.is_usable:
            self.effective_n = float(1 / (row_shares @ unit_shares))  # fewer than the clusters where their sizes differ
            # The correction for leverage. The root of a frequency makes sums of squares count each of its documents.
            self._scale = 1 / np.sqrt((1 - unit_shares) * (1 if frequencies is None else frequencies))
            # One imagined disagreement, so that two models that agree on every document still get an interval.
            self.floor = 1 / (self.effective_n * (self.effective_n - 1)) if floor is None else floor

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Along the last axis, which has one entry for each of the side's rows."""
        return np.asarray((values if self._relative_masses is None else values * self._relative_masses).mean(axis=-1))

    def influences(self, values: np.ndarray) -> np.ndarray:
        """Each unit's influence on the mean of `values`. Their squares sum to the mean's variance."""
        residuals = values - self.mean(values)
        weighted = residuals if self._relative_masses is None else residuals * self._relative_masses
        influences: np.ndarray = np.bincount(self._codes, weighted, self._n_units) / len(values) * self._scale
        return influences

    def by_fold(self, influences: np.ndarray, folds: JoinedFolds) -> np.ndarray:
        """The influences of all the split's units, along the last axis, summed within each fold."""
        fold_of_unit = np.zeros(self._n_units, int)
        fold_of_unit[self._all_codes] = folds.numbers
        # A row that stands for several documents has the root of their number in its influence already.
        totals = influences if self._frequencies is None else influences * np.sqrt(self._frequencies)
        return np.asarray(totals @ np.eye(folds.count)[fold_of_unit])


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float
    degrees_of_freedom: float
    seed_share: float = 0
    """The share of the variance that is between seeds, and that more documents would not lessen."""

    @classmethod
    def with_seeds(
        cls, value: float, variances: np.ndarray, degrees: np.ndarray, seed_variance: float, n_seeds: int
    ) -> "Estimate":
        """From parts of the variance over documents with their degrees of freedom, by Satterthwaite's rule."""
        document_variance = variances.sum()
        weighted_seed_variance = seed_variance * SEED_WEIGHT * (2 if n_seeds < 5 else 1)  # three often give near 0
        denominator = weighted_seed_variance**2 / max(n_seeds - 1, 1) + (variances**2 / degrees).sum()
        combined = (document_variance + weighted_seed_variance) ** 2 / denominator if denominator else 1e6
        variance = float(document_variance + seed_variance)
        return cls(value, variance**0.5, max(float(combined), 1), float(seed_variance / variance) if variance else 0)

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        return float(self.standard_error * special.stdtrit(self.degrees_of_freedom, 0.975))

    @property
    def bounds(self) -> np.ndarray:
        return self.value + np.array([-1, 1]) * self.half_width

    @property
    def z(self) -> float:
        """The normal score with the same tail as the t statistic."""
        tail = special.stdtr(self.degrees_of_freedom, -abs(self.value) / max(self.standard_error, 1e-9))
        return float(-np.sign(self.value) * special.ndtri(max(tail, 1e-300)))


@dataclass(frozen=True)
class Linear:
    """A linearised statistic: its value in each seed, and each side's units' influence on its mean over seeds."""

    by_seed: np.ndarray
    influences: dict[Side, np.ndarray]

    @classmethod
    def mean(cls, values: np.ndarray, side: Side) -> "Linear":
        """The side's mean of `values`, which are seeds × all rows of the split."""
        return cls.mean_of_side(values[:, side.rows], side)

    @classmethod
    def mean_of_side(cls, values: np.ndarray, side: Side) -> "Linear":
        """The mean of `values`, which are seeds × the side's rows."""
        return cls(side.mean(values), {side: side.influences(values.mean(axis=0))})

    def __add__(self, other: "Linear") -> "Linear":
        influences = dict(self.influences)
        for side, influence in other.influences.items():
            influences[side] = influences[side] + influence if side in influences else influence
        return Linear(self.by_seed + other.by_seed, influences)

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.by_seed * factor, {side: influence * factor for side, influence in self.influences.items()})

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1

    def variance_between(self, folds: JoinedFolds) -> float:
        """The statistic's variance if each fold were one independent unit."""
        by_fold = next(iter(self.influences)).by_fold(np.sum(list(self.influences.values()), axis=0), folds)
        return float(folds.count * by_fold.var(ddof=1))

    def estimate(self, floor_share: float = 1) -> Estimate:
        """With Satterthwaite's degrees of freedom. Each side's floor counts by `floor_share`."""
        floors = np.array([side.floor * floor_share for side in self.influences])
        side_variances = np.array([influence @ influence for influence in self.influences.values()]) + floors
        # Summed before squaring: a cluster that spans both sides moves them together.
        document_variance = np.square(sum(self.influences.values())).sum() + floors.sum()
        side_variances *= document_variance / (side_variances.sum() or 1)
        n_seeds = len(self.by_seed)
        seed_variance = self.by_seed.var(ddof=1) / n_seeds if n_seeds > 1 else 0.0
        degrees = np.array([side.effective_n - 1 for side in self.influences])
        if folds := next(iter(self.influences)).folds:
            excess = folds.excess_variance(self.variance_between(folds), document_variance)
            side_variances, degrees = np.append(side_variances, excess), np.append(degrees, folds.count - 1)
        return Estimate.with_seeds(float(self.by_seed.mean()), side_variances, degrees, seed_variance, n_seeds)


def average(parts: Sequence[Linear]) -> Estimate:
    return (sum(parts[1:], parts[0]) * (1 / len(parts))).estimate(len(parts) ** -2)


@dataclass(frozen=True)
class Change:
    """An arm's value minus its reference's."""

    delta: float
    ci_low: float
    ci_high: float
    z: float
    standard_error: float
    degrees_of_freedom: float
    seed_share: float = 0

    @classmethod
    def with_spread_of(cls, estimate: Estimate, delta: float, low: float, high: float, z: float) -> "Change":
        return cls(delta, low, high, z, estimate.standard_error, estimate.degrees_of_freedom, estimate.seed_share)

    @classmethod
    def of(cls, difference: Estimate) -> "Change":
        low, high = difference.bounds
        return cls.with_spread_of(difference, difference.value, low, high, difference.z)


def _magnitude_change(difference: float, total: float) -> float:
    """|a| − |b|, from a − b and a + b."""
    return max(min(difference, total), min(-difference, -total))


def _one_gap_change(arm: Linear, reference: Linear) -> Change:
    difference, total = (arm - reference).estimate(), (arm + reference).estimate()
    corners = [_magnitude_change(x, y) for x in difference.bounds for y in total.bounds]
    # A change needs both to differ from 0. What limits its detection is the one, or the noisier one, that may not.
    maybe_zero = [estimate for estimate in (difference, total) if abs(estimate.value) < estimate.half_width]
    smaller = min(difference, total, key=lambda estimate: abs(estimate.value))
    limiting = max(maybe_zero or [smaller], key=lambda estimate: estimate.standard_error)
    delta, z = _magnitude_change(difference.value, total.value), _magnitude_change(difference.z, total.z)
    return Change.with_spread_of(limiting, delta, min(corners), max(corners), z)


def gap_change(arm: Sequence[Linear], reference: Sequence[Linear]) -> Change:
    """The change in the largest absolute value among signed gaps: one for DPD, two for EOD."""
    pairwise = [[_one_gap_change(arm_gap, reference_gap) for reference_gap in reference] for arm_gap in arm]
    decisive = max((min(row, key=lambda change: change.delta) for row in pairwise), key=lambda change: change.delta)
    low, high, z = (
        max(min(getattr(change, name) for change in row) for row in pairwise) for name in ("ci_low", "ci_high", "z")
    )
    return replace(decisive, ci_low=low, ci_high=high, z=z)


def _upward_bias(gap: Estimate) -> float:
    """How much noise may add to a gap's absolute value, if the gap is one standard error smaller than it looks."""
    size = max(abs(gap.value) / gap.standard_error - 1, 0)
    return float(gap.standard_error * (np.sqrt(2 / np.pi) * np.exp(-(size**2) / 2) - 2 * size * special.ndtr(-size)))


def mean_gap_change(pairs: Sequence[tuple[Linear, Linear]]) -> Change:
    """The change in the mean of several absolute gaps. Their biases do not average out, so they widen the interval."""
    if len(pairs) == 1:
        return _one_gap_change(*pairs[0])
    terms, biases = [], []
    for arm, reference in pairs:
        arm_gap, reference_gap, difference = arm.estimate(), reference.estimate(), (arm - reference).estimate()
        terms.append(arm * np.copysign(1, arm_gap.value) - reference * np.copysign(1, reference_gap.value))
        # Two models that mostly agree share their noise, and its bias cancels.
        most_bias = abs(difference.value) + difference.standard_error
        biases.append(np.minimum([_upward_bias(arm_gap), _upward_bias(reference_gap)], most_bias))
    mean, (arm_bias, reference_bias) = average(terms), np.mean(biases, axis=0)
    nearest_zero = replace(mean, value=float(np.clip(0, mean.value - arm_bias, mean.value + reference_bias)))
    low, high = mean.bounds
    return Change.with_spread_of(mean, mean.value, low - arm_bias, high + reference_bias, nearest_zero.z)
