"""One label's confusion counts in each group and its rest, and how far they can be trusted. Every gap starts here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from haspi_assets.auditing.gaps.design_effects import ClusteredSides
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.bootstrap import ratio
from haspi_assets.stats.proportions import RateGaps, effective_trials
from haspi_assets.stats.two_phase import SampledGaps

Gaps = RateGaps | SampledGaps


class GroupCounts:
    """The counts of one model, or of an arm's models."""

    def __init__(
        self,
        population: Population,
        label: str,
        models: Sequence[Outputs],
        groups: Sequence[Group] | None = None,
        without: np.ndarray | None = None,
    ) -> None:
        """By default for all the population's groups. The documents in `without` are on neither side."""
        self._population, self._labelled, self._mass = population, population.labelled[label], population.mass(label)
        self._label, actual = label, population.actual[label]
        problems = [model.why_no_gaps(label, self._labelled) for model in models]
        verdicts = [model.predicted[label] for model, problem in zip(models, problems, strict=True) if problem is None]
        self.n_models, self._why_no_gaps = len(verdicts), None if verdicts else problems[0]
        self._outcomes = confusion.kinds_of(actual, np.array(verdicts or [actual]))
        self.groups = list(population.groups if groups is None else groups)
        self._sides = [population.sides(label, group) for group in self.groups]
        if without is not None:
            self._sides = [(inside & ~without, rest & ~without) for inside, rest in self._sides]
        masks = [outcomes == outcome for outcomes in self._outcomes for outcome in range(4)]
        self.counts = self._shaped(
            [np.count_nonzero(mask & side) for pair in self._sides for side in pair for mask in masks]
        )
        """Models × (group, rest) × groups × outcomes."""
        self.masses = self._squared_masses = self.counts
        """The sums of weights, in the shape of `counts`."""
        if population.weights is not None:
            self.masses, self._squared_masses = (self._sums(population.weights**power) for power in (1, 2))
        self.sizes = self.counts[0].sum(axis=-1)
        self._has_both_classes = 0 < np.count_nonzero(actual) < np.count_nonzero(self._labelled)
        self._clusters, self._folds = (
            None if codes is None else ClusteredSides(codes, self._sides)
            for codes in (population.clusters, population.folds)
        )
        self._gaps: dict[str, Gaps] = {}

    def _shaped(self, values: Sequence[Any]) -> np.ndarray:
        return np.reshape(values, (len(self.groups), 2, len(self._outcomes), 4)).transpose(2, 1, 0, 3)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        sides = (side for pair in self._sides for side in pair)
        return self._shaped(
            [np.bincount(outcomes[side], values[side], 4) for side in sides for outcomes in self._outcomes]
        )

    def why_no_value(self, place: int, rates: Sequence[str]) -> str | None:
        """Why the gap in these rates has no value for the group at `place`. None where it has one."""
        sides = ("the group", "the rest")
        if 0 in (sizes := list(self.sizes[:, place])):
            inside, rest = self._population.groups[self.groups[place]], self._population.rests.get(self.groups[place])
            members = inside if sizes[0] == 0 else ~inside if rest is None else rest
            if members.any() and not (members & self._population.truth[self._label].notna().to_numpy()).any():
                lacking = "a label and a verdict" if self._population.unjudged else "a label"
                return f"none of the {members.sum():,} documents of {sides[sizes.index(0)]} has {lacking}"
            weighted = "" if self._population.weights is None else " with a weight above 0"
            return f"{sides[sizes.index(0)]} has no documents in this split{weighted}"
        if rates == ("base",):
            return None if self._has_both_classes else "the label has one class in this split"
        for name in () if self._why_no_gaps else rates:
            if 0 in (trials := list(self.gaps(name).trials[:, place])):
                return f"{sides[trials.index(0)]} has no {confusion.RATES[name].trials}"
        return self._why_no_gaps

    def n_labelled(self, place: int) -> int:
        return int(self.sizes[0, place])

    def group_weights(self, rate: str) -> np.ndarray | None:
        """How many documents each group's trials stand for. None where each stands for itself."""
        weights: np.ndarray = confusion.hits_and_trials(self.masses, rate)[1][:, 0].mean(axis=0)
        return None if self._population.weights is None else weights

    def rows_per_trial(self, place: int, rate: str) -> float:
        """How many of the group's documents have to be labelled for one more of the rate's trials."""
        return (self.n_labelled(place) + 1) / (float(self.gaps(rate).trials[0, place]) + 1)

    def why_no_test(self, place: int, rate: str) -> str | None:
        """Why a gap that has a value, and sides that are large enough, is still not tested."""
        return None

    def lie_in_one_cluster(self, rate: str) -> list[bool]:
        """For each group, whether its trials of the rate, or the rest's, are in fewer than two clusters."""
        if self._clusters is None:
            return [False] * len(self.groups)
        is_trial = np.asarray(confusion.indicators(self._outcomes, rate)[1].any(axis=0))
        return [count < 2 for count in self._clusters.fewest_clusters(is_trial)]

    def gaps(self, rate: str) -> Gaps:
        """Every group's gap in this rate."""
        if rate not in self._gaps:
            self._gaps[rate] = self._measured_gaps(rate)
        return self._gaps[rate]

    def _measured_gaps(self, rate: str) -> Gaps:
        hits, trials = confusion.hits_and_trials(self.masses, rate)
        rates = ratio(hits.sum(axis=0), trials.sum(axis=0))
        effective_n = rows = confusion.hits_and_trials(self.counts, rate)[1].mean(axis=0)
        if self._population.weights is not None:
            effective_n = effective_trials(self.masses.mean(axis=0), self._squared_masses.mean(axis=0), rate)
        design_effect, degrees_of_freedom = self._design_effects(rate, rates, trials.mean(axis=0))
        n_seeds = len(self._outcomes)
        seed_variance = (
            self._seed_variance(rate, ratio(hits, trials), effective_n) if n_seeds > 1 else 0 * design_effect
        )
        return RateGaps(
            rates=rates,
            trials=rows,
            effective_n=effective_n,
            design_effect=design_effect,
            cluster_degrees_of_freedom=degrees_of_freedom,
            seed_variance=seed_variance / n_seeds,
            seed_degrees_of_freedom=max(n_seeds - 1, 1),
            n_comparators=np.array([self._population.n_candidates.get(axis, 2) - 1 for axis, _ in self.groups]),
        )

    def _design_effects(self, rate: str, rates: np.ndarray, side_trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each group the larger of the clusters' and the folds', at least 1, and its degrees of freedom."""
        largest, degrees_of_freedom = np.ones((2, len(self.groups)))
        for division in filter(None, (self._clusters, self._folds)):
            hits, trials = (values.mean(axis=0) * self._mass for values in confusion.indicators(self._outcomes, rate))
            effects, degrees = division.design_effects(hits, trials, rates, side_trials)
            if division is self._folds and not np.isnan(effects).all():  # folds are as few as seeds, and as doubtful
                effects, degrees = np.fmax(effects, np.nanmedian(effects)), degrees / 2
            degrees_of_freedom = np.where(effects > largest, degrees, degrees_of_freedom)
            largest = np.fmax(largest, effects)
        return largest, degrees_of_freedom

    def _seed_variance(self, rate: str, rates_by_seed: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """The gaps' variance over seeds, beyond what disagreement on single documents explains, which the binomial
        variance holds already. A few seeds often agree by chance, so no group gets less than the median group.
        """
        hits, is_trial = confusion.indicators(self._outcomes[:, self._labelled], rate)
        disagreement = hits.var(axis=0, ddof=1).sum() / max(is_trial.mean(axis=0).sum(), 1)
        observed = (rates_by_seed[:, 0] - rates_by_seed[:, 1]).var(axis=0, ddof=1)
        excess = observed - disagreement * ratio(np.ones(1), trials).sum(axis=0)
        measured = excess[~np.isnan(excess)]
        floored: np.ndarray = np.fmax(excess, max(np.median(measured), 0) if len(measured) else 0)
        return floored
