"""Estimates whose uncertainty counts both seeds and documents.

Resampling both (Multi-Bootstrap, Sellam et al. 2022) covers too little with five seeds. Here each statistic is
linearised over documents, the variance over seeds is added, and the interval is Student's with few degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

SEED_WEIGHT = 2.5
"""The variance over seeds weighs this much more in the degrees of freedom: from a few values it is often too low.

Set with benchmarks/verdicts.py: more costs power, and less lets false verdicts through."""


class Side:
    """The documents that one mean is taken over. Those that share a cluster count as one unit."""

    def __init__(
        self, inside: np.ndarray, codes: np.ndarray, floor: float | None = None, weights: np.ndarray | None = None
    ) -> None:
        self.rows, self._codes, self._length = np.flatnonzero(inside), codes[inside], int(codes.max()) + 1
        self._weights = None if weights is None or not len(self.rows) else weights[inside] / weights[inside].mean()
        share = np.bincount(self._codes, self._weights, self._length) / max(len(self.rows), 1)
        self.count = np.count_nonzero(share)
        self.is_usable = self.count > 1
        if self.is_usable:
            self.units = float(1 / (share @ share))  # fewer than the clusters where their sizes differ
            self._inflation = (1 - share) ** -0.5
            # One imagined disagreement, so that two models that agree on every document still get an interval.
            self.floor = 1 / (self.units * (self.units - 1)) if floor is None else floor

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Along the last axis, which has one entry for each of the side's documents."""
        return np.asarray((values if self._weights is None else values * self._weights).mean(axis=-1))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each unit's pull on the mean of `values`."""
        pulls = (values - self.mean(values)) * (1 if self._weights is None else self._weights)
        totals: np.ndarray = np.bincount(self._codes, pulls, self._length) / len(values)
        return totals * self._inflation


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    freedom: float

    def reach(self, level: float = 0.975) -> float:
        return float(self.error * special.stdtrit(self.freedom, level))

    @property
    def bounds(self) -> np.ndarray:
        return self.value + np.array([-1, 1]) * self.reach()

    @property
    def z(self) -> float:
        """The normal score with the same tail as the t statistic."""
        tail = special.stdtr(self.freedom, -abs(self.value) / max(self.error, 1e-9))
        return float(-np.sign(self.value) * special.ndtri(max(tail, 1e-300)))


@dataclass(frozen=True)
class Linear:
    """A statistic in each seed, and how the documents of each side pull on its mean over seeds."""

    by_seed: np.ndarray
    totals: dict[Side, np.ndarray]

    @classmethod
    def mean(cls, values: np.ndarray, side: Side) -> "Linear":
        """Of seeds × documents."""
        own = values[:, side.rows]
        return cls(side.mean(own), {side: side.totals(own.mean(axis=0))})

    def __add__(self, other: "Linear") -> "Linear":
        merged = {side: self.totals.get(side, 0) + other.totals.get(side, 0) for side in self.totals | other.totals}
        return Linear(self.by_seed + other.by_seed, merged)  # type: ignore[arg-type]

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.by_seed * factor, {side: totals * factor for side, totals in self.totals.items()})

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1

    def estimate(self, floor_share: float = 1) -> Estimate:
        floors = np.array([side.floor * floor_share for side in self.totals])
        each = np.array([totals @ totals for totals in self.totals.values()]) + floors
        # Summed before squaring: a cluster that spans both sides moves them together.
        over_documents = np.square(sum(self.totals.values())).sum() + floors.sum()
        each *= over_documents / (each.sum() or 1)
        seeds = len(self.by_seed)
        over_seeds = self.by_seed.var(ddof=1) / seeds if seeds > 1 else 0.0
        weight = SEED_WEIGHT * (2 if seeds < 5 else 1)  # from three, it often comes out near 0
        doubt = (weight * over_seeds) ** 2 / max(seeds - 1, 1)
        doubt += (each**2 / [side.units - 1 for side in self.totals]).sum()
        freedom = (over_documents + weight * over_seeds) ** 2 / doubt if doubt else 1e6
        return Estimate(float(self.by_seed.mean()), float(np.sqrt(over_documents + over_seeds)), max(float(freedom), 1))


def average(parts: Sequence[Linear]) -> Estimate:
    return (sum(parts[1:], parts[0]) * (1 / len(parts))).estimate(len(parts) ** -2)


@dataclass(frozen=True)
class Change:
    """arm − reference."""

    delta: float
    ci_low: float
    ci_high: float
    z: float
    error: float
    freedom: float

    @classmethod
    def of(cls, found: Estimate) -> "Change":
        low, high = found.bounds
        return cls(found.value, low, high, found.z, found.error, found.freedom)


def _magnitude_change(u: float, v: float) -> float:
    """|a| − |b|, from u = a − b and v = a + b."""
    return max(min(u, v), min(-u, -v))


def _one_gap_change(arm: Linear, reference: Linear) -> Change:
    u, v = (arm - reference).estimate(), (arm + reference).estimate()
    corners = [_magnitude_change(x, y) for x in u.bounds for y in v.bounds]
    # A change needs both to differ from 0. What limits its detection is the one, or the noisier one, that may not.
    doubtful = [found for found in (u, v) if abs(found.value) < found.reach()]
    limit = max(doubtful or [min(u, v, key=lambda found: abs(found.value))], key=lambda found: found.error)
    delta, z = _magnitude_change(u.value, v.value), _magnitude_change(u.z, v.z)
    return Change(delta, min(corners), max(corners), z, limit.error, limit.freedom)


def gap_change(arm: Sequence[Linear], reference: Sequence[Linear]) -> Change:
    """The change in the largest absolute value among signed gaps: one for DPD, two for EOD."""
    table = [[_one_gap_change(ours, theirs) for theirs in reference] for ours in arm]
    decisive = max((min(row, key=lambda c: c.delta) for row in table), key=lambda c: c.delta)
    low, high, z = (max(min(getattr(c, name) for c in row) for row in table) for name in ("ci_low", "ci_high", "z"))
    return Change(decisive.delta, low, high, z, decisive.error, decisive.freedom)


def _upward_bias(gap: Estimate) -> float:
    """How much noise may add to a gap's absolute value, if the gap is one standard error smaller than it looks."""
    size = max(abs(gap.value) / gap.error - 1, 0)
    return float(gap.error * (np.sqrt(2 / np.pi) * np.exp(-(size**2) / 2) - 2 * size * special.ndtr(-size)))


def mean_gap_change(pairs: Sequence[tuple[Linear, Linear]]) -> Change:
    """The change in the mean of several absolute gaps. Their biases do not average out, so they widen the interval."""
    if len(pairs) == 1:
        return _one_gap_change(*pairs[0])
    terms, biases = [], []
    for arm, reference in pairs:
        ours, theirs, apart = arm.estimate(), reference.estimate(), (arm - reference).estimate()
        terms.append(arm * np.copysign(1, ours.value) - reference * np.copysign(1, theirs.value))
        # Two models that mostly agree share their noise, and its bias cancels.
        biases.append(np.minimum([_upward_bias(ours), _upward_bias(theirs)], abs(apart.value) + apart.error))
    found, (down, up) = average(terms), np.mean(biases, axis=0)
    least = Estimate(float(np.clip(0, found.value - down, found.value + up)), found.error, found.freedom)
    low, high = found.bounds
    return Change(found.value, low - down, high + up, least.z, found.error, found.freedom)
