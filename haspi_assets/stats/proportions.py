"""The difference between two rates: its exact test, its score interval, and what it could have shown.

Every array has one entry a comparison. Where documents are not independent, the counts shrink to effective ones.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from haspi_assets.stats.bootstrap import ratio
from haspi_assets.stats.confusion import hits_and_trials
from haspi_assets.stats.inference import SEED_WEIGHT

ALPHA, POWER = 0.05, 0.8
_FEW = 3
"""Up to this many hits, Wilson's lower bound covers too little, and Clopper and Pearson's takes its place."""


def _lower_bound(rate: np.ndarray, size: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    z, hits = -special.ndtri(alpha / 2), rate * size
    wilson = (hits + z**2 / 2 - z * np.sqrt(hits * (1 - rate) + z**2 / 4)) / (size + z**2)
    exact = special.betaincinv(np.maximum(hits, 1e-9), size - hits + 1, alpha / 2)
    return np.minimum(np.where(hits <= _FEW + 1e-9, exact, wilson), rate)


def rate_bounds(rate: np.ndarray, size: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _lower_bound(rate, size, alpha), 1 - _lower_bound(1 - rate, size, alpha)


def effective_trials(masses: np.ndarray, squares: np.ndarray, rate: str) -> np.ndarray:
    """From the sums of weights and of their squares, as (group, rest) × groups × outcomes.

    A rate p has the variance p(1 − p)((1 − p)a + pb)/W, where a and b are Σw²/Σw among the hits and among the others.
    A review queue keeps few of one kind, so a small group may show none of its heavy rows: it then borrows a/b from
    both sides together, and p is taken at the worse end of what the counts allow.
    """
    (hits, total), (hit_squares, all_squares) = hits_and_trials(masses, rate), hits_and_trials(squares, rate)
    kinds, kind_squares = np.array([hits, total - hits]), np.array([hit_squares, all_squares - hit_squares])
    by_side, pooled = ratio(kind_squares, kinds), ratio(kind_squares.sum(axis=1), kinds.sum(axis=1))[:, None]
    heavy = np.fmax(by_side, by_side[::-1] * pooled / pooled[::-1])
    a, b = np.where(np.isnan(heavy), heavy[::-1], heavy)
    ends = rate_bounds(ratio(hits, total), np.maximum(total / np.maximum(a, b), 1), np.array(ALPHA))
    rates = np.array([*ends, np.broadcast_to(ratio(hits.sum(axis=0), total.sum(axis=0)), total.shape)])
    trials: np.ndarray = np.nan_to_num(total / ((1 - rates) * a + rates * b).max(axis=0))
    return trials


def chances_of_hits(first: float | None, hits: float, size: float, other: float) -> tuple[np.ndarray, np.ndarray]:
    """How many of all hits can fall to the side of this size, from `first` up, and their hypergeometric chances.

    scipy.stats has these too, but importing it takes a tenth of a small audit.
    """
    centre, half_width = hits * size / (size + other), 6 * np.sqrt(size) + 10  # further out, no chance is left to count
    least = max(0, hits - other, np.ceil(centre - half_width) if first is None else first)
    inside = np.arange(least, np.floor(min(hits, size, max(centre, least) + half_width)) + 1)
    ways = _log_ways(size, inside) + _log_ways(other, hits - inside)
    return inside, np.exp(ways - _log_ways(size + other, hits))


def _log_ways(among: float, chosen: np.ndarray | float) -> np.ndarray:
    ways: np.ndarray = -np.log1p(among) - special.betaln(among - chosen + 1, chosen + 1)
    return ways


def _angle(rate: np.ndarray) -> np.ndarray:
    """The scale on which a rate's variance is 1 / n, whatever the rate."""
    angle: np.ndarray = 2 * np.arcsin(np.sqrt(np.clip(rate, 0, 1)))
    return angle


def _tail(z: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    tails: np.ndarray = np.minimum(2 * special.stdtr(degrees_of_freedom, -z), 1)
    return tails


@dataclass(frozen=True)
class RateGaps:
    rates: np.ndarray
    """2 × comparisons: the groups', then the rests'. NaN for a side with no trials."""
    trials: np.ndarray
    """2 × comparisons: the rows that each rate is counted among."""
    effective_n: np.ndarray
    """How many rows of equal weight would tell as much."""
    design_effect: np.ndarray
    """How many times clusters and folds multiply the difference's variance; at least 1."""
    cluster_degrees_of_freedom: np.ndarray
    """With which the design effect is known."""
    seed_variance: np.ndarray
    """What chance in training adds to the variance of the mean over seeds."""
    seed_degrees_of_freedom: float
    n_comparators: np.ndarray
    """Among how many groups the other side was picked for its results. They share an interval's 5%."""
    interval_method: ClassVar[str] = "score"
    _bounds_by_alpha: dict[float, np.ndarray] = field(default_factory=dict)

    @property
    def signed(self) -> np.ndarray:
        difference: np.ndarray = self.rates[0] - self.rates[1]
        return difference

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.where(self.trials > 0, np.maximum(self.effective_n / self.design_effect, 1), np.nan)

    @cached_property
    def _document_variance(self) -> np.ndarray:
        smoothed = (self.rates * self.sizes + 0.5) / (self.sizes + 1)
        variance: np.ndarray = (smoothed * (1 - smoothed) / self.sizes).sum(axis=0)
        return variance

    def _degrees_of_freedom(self, seed_variance: np.ndarray | float) -> np.ndarray:
        """Satterthwaite's. The binomial part of the variance is known, and adds no doubt."""
        document_variance, weighted_seed_variance = self._document_variance, SEED_WEIGHT * seed_variance
        denominator = (document_variance * (1 - 1 / self.design_effect)) ** 2 / self.cluster_degrees_of_freedom
        denominator += weighted_seed_variance**2 / self.seed_degrees_of_freedom
        degrees_of_freedom: np.ndarray = np.clip(
            (document_variance + weighted_seed_variance) ** 2 / np.maximum(denominator, 1e-300), 1, 1e12
        )
        return degrees_of_freedom

    @cached_property
    def _exact_z(self) -> np.ndarray:
        """The normal score of Fisher's exact test, in the direction of the difference."""
        known = ~np.isnan(self.signed)
        order = np.argsort(-self.rates[:, known], axis=0)
        (high, low), (size, other) = (
            np.take_along_axis(sides[:, known], order, axis=0) for sides in (self.rates, self.sizes.round())
        )
        # Effective counts are fractions, and are rounded towards no difference.
        hits, other_hits = np.floor(high * size + 1e-6), np.ceil(low * other - 1e-6)
        tail = [
            chances_of_hits(first, *counts)[1].sum()
            for first, *counts in zip(hits, hits + other_hits, size, other, strict=True)
        ]
        z = np.full(len(known), np.nan)
        z[known] = -special.ndtri(np.clip(tail, 1e-300, 0.5))
        return z

    @property
    def p_of_models(self) -> np.ndarray:
        """Two-sided, for the models that were trained: only the documents are random."""
        return _tail(self._exact_z, self._degrees_of_freedom(0))

    @property
    def p(self) -> np.ndarray:
        """Two-sided, for the method: seeds are random too. With one model and no clusters, twice Fisher's tail."""
        z = self._exact_z / np.sqrt(1 + self.seed_variance * ratio(self._exact_z**2, self.signed**2))
        return np.maximum(
            _tail(np.where(self.signed == 0, 0, z), self._degrees_of_freedom(self.seed_variance)), self.p_of_models
        )

    def _widened(self, half_width: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        z, t = special.ndtri(alpha / 2), special.stdtrit(self._degrees_of_freedom(self.seed_variance), alpha / 2)
        widened: np.ndarray = t / z * np.sqrt(half_width**2 + z**2 * self.seed_variance)
        return widened

    def bounds(self, alpha: float = ALPHA) -> np.ndarray:
        """2 × comparisons: Newcombe's (1998) score interval for the difference."""
        if alpha not in self._bounds_by_alpha:
            self._bounds_by_alpha[alpha] = self._bounds(alpha / self.n_comparators)
        return self._bounds_by_alpha[alpha]

    def _bounds(self, alpha: np.ndarray) -> np.ndarray:
        low, high = (abs(bound - self.rates) for bound in rate_bounds(self.rates, self.sizes, alpha))
        down, up = (self._widened(np.hypot(group[0], rest[1]), alpha) for group, rest in ((low, high), (high, low)))
        return np.clip([self.signed - down, self.signed + up], -1, 1)

    @property
    def own_bounds(self) -> np.ndarray:
        """2 × comparisons: the 95% interval of each group's own rate, over documents."""
        return np.array(rate_bounds(self.rates[0], self.sizes[0], np.array(ALPHA)))

    def ratio_bounds(self) -> np.ndarray:
        """2 × comparisons: the interval of the group's rate over the rest's, by Newcombe's method on logarithms."""
        (low, other_low), (high, other_high) = rate_bounds(self.rates, self.sizes, ALPHA / self.n_comparators)
        group_rates, rest_rates = (np.where(rates > 0, rates, np.nan) for rates in self.rates)
        with np.errstate(divide="ignore"):
            down = np.hypot(np.log(group_rates / low), np.log(other_high / rest_rates))
            up = np.hypot(np.log(high / group_rates), np.log(rest_rates / other_low))
        known = [group_rates / rest_rates * np.exp(-down), group_rates / rest_rates * np.exp(up)]
        return np.where(self.rates[0] > 0, known, [np.zeros_like(group_rates), ratio(high, other_low)])

    def _distance(self, alpha: float) -> np.ndarray:
        """In standard errors, how far from 0 a difference has to be for a test at `alpha` to find it."""
        degrees_of_freedom = self._degrees_of_freedom(self.seed_variance)
        distance: np.ndarray = special.stdtrit(degrees_of_freedom, 1 - alpha / 2) + special.stdtrit(
            degrees_of_freedom, POWER
        )
        return distance

    def detectable(self, start: np.ndarray, alpha: float) -> np.ndarray:
        """About the smallest rise from the rate `start` that is found 80% of the time. Infinite where none is."""
        spread, distance = (1 / self.sizes).sum(axis=0), self._distance(alpha)
        angle = _angle(start) + distance * np.sqrt(spread)
        rise = np.hypot(np.sin(angle / 2) ** 2 - start + spread / 2, distance * np.sqrt(self.seed_variance))
        return np.where(angle > np.pi, np.inf, rise)

    def trials_needed(self, start: np.ndarray, rise: float, alpha: float) -> np.ndarray:
        """About how many more trials would show such a rise, if they went to the smaller side first."""
        start = np.minimum(np.nan_to_num(start), 1 - rise)
        distance = special.ndtri(1 - alpha / 2) + special.ndtri(POWER)
        spread = ((_angle(start + rise) - _angle(start)) / distance) ** 2
        loss = self.design_effect * np.fmax(np.fmax(*ratio(self.trials, self.effective_n)), 1)
        spread = ((_angle(start + rise - spread / 2) - _angle(start)) / distance) ** 2 / loss
        small, large = np.sort(self.trials, axis=0)
        alone = ratio(large, large * spread - 1) - small
        return np.ceil(np.maximum(np.where(large * spread > 2, alone, 4 / spread - small - large), 0))


def rounded_up(count: float) -> int:
    """An estimate of a number of documents, to two significant digits and at most a billion."""
    count = min(max(count, 1), 1e9)
    step = 10 ** max(int(np.log10(count)) - 1, 0)
    return int(np.ceil(count / step) * step)


def rounded_estimate(count: float) -> int:
    """A number of documents that was scaled up from a sample, to two significant digits."""
    return whole_count(float(f"{count:.2g}"))


def whole_count(count: float) -> int:
    """An estimate of a number of documents, within what the warehouse's 32-bit columns hold."""
    return round(min(max(count, -2e9), 2e9))
