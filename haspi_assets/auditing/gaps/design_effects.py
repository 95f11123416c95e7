"""How much clusters, or folds, multiply the variance of each group's gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from haspi_assets.stats.bootstrap import ratio

_ROUNDING = 1e-11


@dataclass(frozen=True)
class _Subset:
    """Some documents, listed as themselves or, where that is shorter, as all the others."""

    rows: np.ndarray
    is_complement: bool

    @classmethod
    def of(cls, members: np.ndarray) -> "_Subset":
        is_complement = bool(np.count_nonzero(members) > len(members) / 2)
        return cls(np.flatnonzero(~members if is_complement else members), is_complement)


class _Sums:
    """Sums of one value a document over any subset, at the cost of the rows that the subset lists."""

    def __init__(self, values: np.ndarray, codes: np.ndarray) -> None:
        self._values, self._codes = values, codes
        self.all_by_cluster, self.of_all = np.bincount(codes, values), float(values.sum())

    def by_cluster(self, subset: _Subset) -> np.ndarray:
        listed = np.bincount(self._codes[subset.rows], self._values[subset.rows], len(self.all_by_cluster))
        return self.all_by_cluster - listed if subset.is_complement else listed

    def total(self, subset: _Subset) -> float:
        listed = float(self._values[subset.rows].sum())
        return self.of_all - listed if subset.is_complement else listed


class ClusteredSides:
    """Each group and its rest, in one division of the documents into clusters."""

    def __init__(self, codes: np.ndarray, sides: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        self._codes, self._sides = codes, [(_Subset.of(inside), _Subset.of(rest)) for inside, rest in sides]

    def fewest_clusters(self, is_trial: np.ndarray) -> list[int]:
        """For each group, how many clusters hold a trial on the side that has fewer."""
        trials = _Sums(is_trial.astype(float), self._codes)
        return [min(int(np.count_nonzero(trials.by_cluster(side))) for side in pair) for pair in self._sides]

    def design_effects(
        self, hits: np.ndarray, trials: np.ndarray, rates: np.ndarray, side_trials: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """For each group the larger of two estimates, and their degrees of freedom.

        One comes from the group's own clusters. It fails where those hold few errors, so the other takes the
        correlation within clusters from the whole split. `hits` and `trials` are each document's, in weights;
        `rates` and `side_trials` are (group, rest) × groups.
        """
        if not trials.any():
            return np.ones(len(self._sides)), 1
        hit_sums, trial_sums, *products = (
            _Sums(values, self._codes) for values in (hits, trials, hits * hits, hits * trials, trials * trials)
        )
        sizes, residuals = trial_sums.all_by_cluster, hits - trials * hit_sums.of_all / trial_sums.of_all
        concentration = (sizes @ sizes) / sizes.sum() ** 2
        small_sample_factor, residual_squares = max(1 - concentration, 0.5), residuals @ residuals
        cross_products = np.square(np.bincount(self._codes, residuals)).sum() / small_sample_factor - residual_squares
        at_full_correlation = (sizes @ sizes - trials @ trials) * residual_squares / (trials @ trials)
        correlation = np.clip(cross_products / at_full_correlation, 0, 1) if at_full_correlation > 0 else 0
        effects = []
        for pair, pair_rates, pair_trials in zip(self._sides, rates.T, side_trials.T, strict=True):
            cluster_masses, cluster_influences = np.zeros((2, len(sizes)))
            mass_squares = influence_squares = 0.0
            for side, sign, rate, size in zip(pair, (1, -1), pair_rates, pair_trials, strict=True):
                scale, cluster_trials = sign / (size or np.nan), trial_sums.by_cluster(side)
                cluster_masses += scale * cluster_trials
                cluster_influences += scale * (hit_sums.by_cluster(side) - rate * cluster_trials)
                hit_squares, hit_trials, trial_squares = (sums.total(side) for sums in products)
                squares = hit_squares - 2 * rate * hit_trials + rate**2 * trial_squares
                mass_squares += scale**2 * trial_squares
                influence_squares += scale**2 * squares if squares > _ROUNDING * products[2].of_all else 0
            if_fully_correlated = ratio(cluster_masses @ cluster_masses, np.array(mass_squares))
            observed = ratio(cluster_influences @ cluster_influences, np.array(influence_squares))
            effects.append(np.fmax(1 + correlation * (if_fully_correlated - 1), observed / small_sample_factor))
        return np.array(effects), max(1 / concentration - 1, 1)
