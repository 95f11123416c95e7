"""The counts of a log that has no labels, or only a sample's. Its shares flagged are those of all its rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from haspi_assets.auditing.gaps.counts import Gaps, GroupCounts
from haspi_assets.auditing.mirror import labelled_units
from haspi_assets.auditing.population import NO_LABELS, Group, Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.two_phase import SampledGaps, outcome_shares

_SIDES = ("the group", "the rest")
_FEWEST_LABELS = 3
"""Of a side's rows with one verdict. A group that the sample was not drawn for can have fewer."""


def counts_of(
    population: Population,
    label: str,
    models: Sequence[Outputs],
    groups: Sequence[Group] | None = None,
    without: np.ndarray | None = None,
) -> GroupCounts:
    """The counts that the label's gaps are measured from. The arguments are those of GroupCounts."""
    return (LogCounts if population.is_log(label) else GroupCounts)(population, label, models, groups, without)


class LogCounts(GroupCounts):
    def __init__(
        self,
        population: Population,
        label: str,
        models: Sequence[Outputs],
        groups: Sequence[Group] | None = None,
        without: np.ndarray | None = None,
    ) -> None:
        super().__init__(population.log(label), label, models, groups, without)
        self._sample, self._models = population, models
        self._rows = np.flatnonzero(population.labelled[label])

    def _labelled_sides(self, place: int) -> list[np.ndarray]:
        return [side[self._rows] for side in self._sides[place]]

    @cached_property
    def _is_flagged(self) -> np.ndarray:
        """For each labelled row. The log counts every row as negative, so its flagged ones are false positives."""
        return np.asarray(self._outcomes[0, self._rows] == confusion.FP)

    def n_labelled(self, place: int) -> int:
        return int(self._labelled_sides(place)[0].sum())

    @cached_property
    def _shares_and_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        flagged = self.gaps("selection")
        shares, sizes = np.full((2, 3, 2, len(self.groups)), np.nan)
        shares[0], sizes[0] = flagged.rates, flagged.sizes
        if not (self.n_models and len(self._rows)):
            return shares, sizes
        weights = self._sample.mass(self._label)[self._rows]
        units = labelled_units(self._sample, self._models, self._label, self._rows, weights)
        for place in range(len(self.groups)):
            for side, members in enumerate(self._labelled_sides(place)):
                for part, verdict in ((1, True), (2, False)):
                    if (inside := members & (self._is_flagged == verdict)).any():
                        shares[part, side, place], sizes[part, side, place] = units.share_of_positives(inside)
                    elif shares[0, side, place] == (not verdict):  # the log has no such row: one could be either class
                        shares[part, side, place], sizes[part, side, place] = 0.5, 1
                        sizes[0, side, place] /= 2
        return shares, sizes

    def _measured_gaps(self, rate: str) -> Gaps:
        if rate == "selection":
            return super()._measured_gaps(rate)
        kinds = self._outcomes[0, self._rows] + 2 * self._sample.actual[self._label][self._rows]
        is_trial = confusion.indicators(kinds, rate)[1]
        trials = np.reshape(
            [is_trial @ side for at in range(len(self.groups)) for side in self._labelled_sides(at)], (-1, 2)
        )
        return SampledGaps(rate, *self._shares_and_sizes, trials.T, self.gaps("selection").n_comparators)

    def group_weights(self, rate: str) -> np.ndarray | None:
        if rate == "selection":
            return super().group_weights(rate)
        outcomes = outcome_shares(self._shares_and_sizes[0][:, 0])
        weights: np.ndarray = confusion.hits_and_trials(outcomes, rate)[1] * self.sizes[0]
        return weights

    def rows_per_trial(self, place: int, rate: str) -> float:
        """The whole sample's labels for each trial, as a top-up draws them. NaN for a group that it passes over."""
        if self.sizes[:, place].min() < self._sample.reliability.min_group:
            return np.nan
        return 1.0 if rate == "selection" else len(self._rows) / max(float(self.gaps(rate).trials[0, place]), 1)

    def why_no_test(self, place: int, rate: str) -> str | None:
        if rate == "selection" or not (self.n_models and len(self._rows)):
            return None
        for side, (name, members) in enumerate(zip(_SIDES, self._labelled_sides(place), strict=True)):
            share_flagged = self._shares_and_sizes[0][0, side, place]
            for verdict, rows, share in (
                ("flagged", self._is_flagged, share_flagged),
                ("unflagged", ~self._is_flagged, 1 - share_flagged),
            ):
                if np.count_nonzero(members & rows) < min(_FEWEST_LABELS, share * self.sizes[side, place] - 0.5):
                    return f"fewer than {_FEWEST_LABELS} {verdict} rows of {name} are labelled"
        return None

    def lie_in_one_cluster(self, rate: str) -> list[bool]:
        return super().lie_in_one_cluster("selection")

    def why_no_value(self, place: int, rates: Sequence[str]) -> str | None:
        if (reason := super().why_no_value(place, ("selection",))) or list(rates) == ["selection"]:
            return reason
        if not len(self._rows):
            return NO_LABELS
        for side, name in enumerate(_SIDES):
            for part, verdict in ((1, "flagged"), (2, "unflagged")):
                if np.isnan(self._shares_and_sizes[0][part, side, place]):
                    return f"no {verdict} row of {name} is labelled"
            for rate in rates:
                if np.isnan(self.gaps(rate).rates[side, place]):
                    return f"{name} has no {confusion.RATES[rate].trials} among its labelled rows"
        return None
