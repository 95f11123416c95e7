"""The gaps between a group and the rest, each as a function of their two tables of confusion counts."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from haspi_assets.metrics.bootstrap import percentile_interval, ratio
from haspi_assets.metrics.confusion import hits_and_trials, rate

_Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Gap:
    """The largest absolute difference over `rates`; 0 is parity."""

    rates: tuple[str, ...]

    def _signed(self, group: np.ndarray, rest: np.ndarray) -> list[np.ndarray]:
        return [rate(group, name) - rate(rest, name) for name in self.rates]

    def value(self, group: np.ndarray, rest: np.ndarray) -> np.ndarray:
        return _largest(self._signed(group, rest))

    def interval(self, group: np.ndarray, rest: np.ndarray) -> tuple[float, float]:
        """95% percentile bounds over resampled counts.

        The lower one comes from the signed differences: a percentile of absolute values is never 0, so it
        would show a gap where there is none.
        """
        signed = self._signed(group, rest)
        low = max(max(low, -high, 0.0) for low, high in map(percentile_interval, signed))
        return float(low), float(percentile_interval(_largest(signed))[1])

    def compared_rates(self, group: np.ndarray, rest: np.ndarray) -> tuple[float, float]:
        """The group's and the rest's value of the rate that decides the gap."""
        pairs = np.array([(rate(group, name), rate(rest, name)) for name in self.rates])
        ours, theirs = pairs[np.argmax(abs(pairs[:, 0] - pairs[:, 1]))]
        return float(ours), float(theirs)

    def wilson_interval(self, group: np.ndarray, rest: np.ndarray) -> tuple[float, float]:
        """For rates of 0 or 1, which no resample can move: the gap's range over their Wilson intervals."""
        bounds = [(*_wilson(group, name), *_wilson(rest, name)) for name in self.rates]
        return (
            max(max(low - other_high, other_low - high, 0.0) for low, high, other_low, other_high in bounds),
            max(max(high - other_low, other_high - low) for low, high, other_low, other_high in bounds),
        )

    def noise_floor(self, group: np.ndarray, rest: np.ndarray) -> float:
        """The gap's expectation when membership is permuted (within each class, for TPR and FPR)."""
        gaps, chances = zip(*(_permuted_gap(group, rest, name) for name in self.rates), strict=True)
        support = np.unique(np.concatenate(gaps))
        # Classes are permuted independently, so the larger gap's distribution function is a product.
        at_most = np.ones(len(support))
        for gap, chance in zip(gaps, chances, strict=True):
            at_most *= np.cumsum(np.bincount(np.searchsorted(support, gap), chance, len(support)))
        return float(support @ np.diff(at_most, prepend=0))


class RateRatio(Gap):
    """The group's rate over the rest's; 1 is parity."""

    def value(self, group: np.ndarray, rest: np.ndarray) -> np.ndarray:
        return ratio(rate(group, self.rates[0]), rate(rest, self.rates[0]))

    def interval(self, group: np.ndarray, rest: np.ndarray) -> tuple[float, float]:
        low, high = percentile_interval(self.value(group, rest))
        return float(low), float(high)

    def wilson_interval(self, group: np.ndarray, rest: np.ndarray) -> tuple[float, float]:
        (low, high), (other_low, other_high) = _wilson(group, self.rates[0]), _wilson(rest, self.rates[0])
        return low / other_high, high / other_low

    def noise_floor(self, group: np.ndarray, rest: np.ndarray) -> float:
        """None: only an absolute gap is pushed one way by noise."""
        return np.nan


GAPS = {
    "dpd": Gap(("selection",)),
    "di": RateRatio(("selection",)),
    "eod": Gap(("tpr", "fpr")),
    "tpr_gap": Gap(("tpr",)),
    "fpr_gap": Gap(("fpr",)),
    "base_rate_gap": Gap(("base",)),
}


def _largest(signed: list[np.ndarray]) -> np.ndarray:
    largest: np.ndarray = np.abs(signed).max(axis=0)
    return largest


def _wilson(counts: np.ndarray, name: str) -> tuple[float, float]:
    hits, trials = (float(count) for count in hits_and_trials(counts, name))
    reach = _Z * np.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    low, high = (hits + _Z**2 / 2 + np.array([-reach, reach])) / (trials + _Z**2)
    return 0.0 if hits == 0 else float(low), 1.0 if hits == trials else float(high)


def _permuted_gap(group: np.ndarray, rest: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    size = int(hits_and_trials(group, name)[1])
    hits, trials = (int(count) for count in hits_and_trials(group + rest, name))
    inside = np.arange(max(0, hits - (trials - size)), min(hits, size) + 1)
    chance = np.exp(stats.hypergeom.logpmf(inside, trials, hits, size))
    return abs(inside / size - (hits - inside) / (trials - size)), chance
