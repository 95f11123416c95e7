"""One label's confusion counts in each group and its rest, and how far they can be trusted. Every gap starts here."""

from collections.abc import Sequence

import numpy as np

from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.bootstrap import ratio
from haspi_assets.stats.proportions import RateGaps, effective_trials


class GroupCounts:
    """Over one model, or over an arm's models. Documents in `without` are on neither side."""

    def __init__(
        self,
        population: Population,
        label: str,
        models: Sequence[Outputs],
        groups: Sequence[Group] | None = None,
        without: np.ndarray | None = None,
    ) -> None:
        self._population, self._labelled = population, population.labelled[label]
        self._mass = population.mass(label)
        objections = [model.objection(label, self._labelled) for model in models]
        usable = [model.predicted[label] for model, why in zip(models, objections, strict=True) if why is None]
        self.models, self._objection = len(usable), None if usable else objections[0]
        self._kinds = confusion.kinds_of(population.actual[label], np.array(usable or [population.actual[label]]))
        self.groups = list(population.groups if groups is None else groups)
        self._sides = [population.sides(label, group) for group in self.groups]
        if without is not None:
            self._sides = [(inside & ~without, rest & ~without) for inside, rest in self._sides]
        is_kind = [kinds == kind for kinds in self._kinds for kind in range(4)]
        counts = [np.count_nonzero(own & side) for pair in self._sides for side in pair for own in is_kind]
        self.counts = np.reshape(counts, (len(self.groups), 2, len(self._kinds), 4)).transpose(2, 1, 0, 3)
        """Models × (group, rest) × groups × outcomes."""
        self.masses = self._squares = self.counts
        """The same in weights."""
        if population.weights is not None:
            self.masses, self._squares = (self._summed(population.weights**power) for power in (1, 2))
        self.sizes = self.counts[0].sum(axis=-1)
        self._has_both_classes = 0 < np.count_nonzero(population.actual[label]) < np.count_nonzero(self._labelled)
        self._gaps: dict[str, RateGaps] = {}

    def _summed(self, values: np.ndarray) -> np.ndarray:
        sums = [np.bincount(own[side], values[side], 4) for pair in self._sides for side in pair for own in self._kinds]
        return np.reshape(sums, (len(self.groups), 2, len(self._kinds), 4)).transpose(2, 1, 0, 3)

    def reason(self, place: int, rates: Sequence[str]) -> str | None:
        """Why the gap in these rates has no value for the group at `place`."""
        sides = ("the group", "the rest")
        if 0 in (sizes := list(self.sizes[:, place])):
            weighted = "" if self._population.weights is None else " with a weight above 0"
            return f"{sides[sizes.index(0)]} has no documents in this split{weighted}"
        if rates == ("base",):
            return None if self._has_both_classes else "the label has one class in this split"
        for name in () if self._objection else rates:
            if 0 in (trials := list(self.gaps(name).trials[:, place])):
                return f"{sides[trials.index(0)]} has no {confusion.RATES[name].trials}"
        return self._objection

    def clusters(self, place: int, rate: str) -> float:
        """How many the side with fewer has."""
        if (codes := self._population.clusters) is None:
            return np.inf
        among = confusion.indicators(self._kinds, rate)[1].any(axis=0)
        return min(len(np.unique(codes[side & among])) for side in self._sides[place])

    def gaps(self, rate: str) -> RateGaps:
        if rate not in self._gaps:
            hits, trials = confusion.hits_and_trials(self.masses, rate)
            rates, mean_trials = ratio(hits.sum(axis=0), trials.sum(axis=0)), trials.mean(axis=0)
            rows = worth = confusion.hits_and_trials(self.counts, rate)[1].mean(axis=0)
            if self._population.weights is not None:
                worth = effective_trials(self.masses.mean(axis=0), self._squares.mean(axis=0), rate)
            effect, freedom = np.ones(len(self.groups)), np.ones(len(self.groups))
            for codes in (self._population.clusters, self._population.folds):
                if codes is not None:
                    own, own_freedom = self._design_effects(codes, rate, rates, mean_trials)
                    if codes is self._population.folds and not np.isnan(own).all():  # as few as seeds, and as doubtful
                        own, own_freedom = np.fmax(own, np.nanmedian(own)), own_freedom / 2
                    effect, freedom = np.fmax(effect, own), np.where(own > effect, own_freedom, freedom)
            seeds = len(self._kinds)
            variance = self._seed_variance(rate, ratio(hits, trials), worth) if seeds > 1 else 0 * effect
            rivals = np.array([self._population.choices.get(axis, 2) - 1 for axis, _ in self.groups])
            over_seeds = variance / seeds, max(seeds - 1, 1)
            self._gaps[rate] = RateGaps(rates, rows, worth, effect, freedom, *over_seeds, rivals)
        return self._gaps[rate]

    def _design_effects(
        self, codes: np.ndarray, rate: str, rates: np.ndarray, trials: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The larger of two estimates, and their degrees of freedom.

        One comes from the group's own clusters. It fails where those hold few errors, so the other takes the
        correlation within clusters from the whole split.
        """
        hits, among = (own.mean(axis=0) * self._mass for own in confusion.indicators(self._kinds, rate))
        if not among.any():
            return np.ones(len(self.groups)), 1
        sizes, residuals = np.bincount(codes, among), hits - among * hits.sum() / among.sum()
        crowding, squares = (sizes @ sizes) / sizes.sum() ** 2, residuals @ residuals
        together = np.square(np.bincount(codes, residuals)).sum() / max(1 - crowding, 0.5) - squares
        pairs = (sizes @ sizes - among @ among) * squares / (among @ among)
        correlation = np.clip(together / pairs, 0, 1) if pairs > 0 else 0
        effects = []
        for (inside, rest), own_rates, (size, other) in zip(self._sides, rates.T, trials.T, strict=True):
            weights = inside / (size or np.nan) - rest / (other or np.nan)
            pulls = weights * (hits - among * np.where(inside, *own_rates))
            pooled, own = (
                ratio(np.square(np.bincount(codes, values)).sum(), values @ values)
                for values in (weights * among, pulls)
            )
            effects.append(np.fmax(1 + correlation * (pooled - 1), own / max(1 - crowding, 0.5)))
        return np.array(effects), max(1 / crowding - 1, 1)

    def _seed_variance(self, rate: str, by_seed: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """Beyond what seeds that disagree on single documents explain, which the binomial variance holds already.

        A few seeds often agree by chance, so no group gets less than the median group.
        """
        hits, among = confusion.indicators(self._kinds[:, self._labelled], rate)
        disagreement = hits.var(axis=0, ddof=1).sum() / max(among.mean(axis=0).sum(), 1)
        excess = (by_seed[:, 0] - by_seed[:, 1]).var(axis=0, ddof=1) - disagreement * ratio(np.ones(1), trials).sum(
            axis=0
        )
        known = excess[~np.isnan(excess)]
        floor: np.ndarray = np.fmax(excess, max(np.median(known), 0) if len(known) else 0)
        return floor
