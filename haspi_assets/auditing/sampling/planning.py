"""What a label is worth in each part of a log, before any is known, and what a given sample could then show.

It rests on guesses of where the positives lie. A wrong guess costs power, and never biases the audit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.registry import ERRORS, Error
from haspi_assets.auditing.population import Group, Outputs, Population

NO_VERDICT = -1
_FLAGGED_EDGES = np.arange(1, 12) / 12
_UNFLAGGED_EDGES = 1 - 0.5 ** np.arange(1, 8)
"""The quantiles of the score that bands end at. Misses lie mostly just below the threshold."""
_PRECISION, _PRECISION_RANGE, _RECALL, _CHANCE_IF_MODELS_DIFFER = 0.7, 0.4, 0.75, 0.4
_LEAST_VARIANCE = {"false_alarms": 0.08, "misses": 0.01}
"""Of a label. A few labels cannot show that positives are rare, so even where they are, they leave this much doubt."""
_SHARE_FOR_THE_OTHER_ERROR = 0.03


def verdicts_and_scores(models: Sequence[Outputs], label: str) -> tuple[np.ndarray, np.ndarray]:
    """Models × rows of 1, 0 or NO_VERDICT; and for each row one score, which for several models is a mean rank."""
    verdicts = np.array(
        [np.where(model.no_verdict.get(label, False), NO_VERDICT, model.predicted[label]) for model in models], np.int8
    )
    if len(models) == 1:
        return verdicts, models[0].scores[label]
    return verdicts, np.mean([pd.Series(model.scores[label]).rank(pct=True) for model in models], axis=0)


@dataclass(frozen=True)
class LogParts:
    """A log as its parts: rows that are alike in verdicts, groups and band of the score. Arrays have one entry each."""

    part_of_row: np.ndarray
    sizes: np.ndarray
    verdicts: np.ndarray
    """Models × parts."""
    band_tops: np.ndarray
    """The highest score of each part's band. Infinite for the top band."""
    chances: np.ndarray
    """The guessed share of positives."""
    sides: dict[Group, tuple[np.ndarray, np.ndarray]]
    """For each group that is large enough to be tested, its parts and its rest's."""

    @classmethod
    def of(cls, population: Population, verdicts: np.ndarray, scores: np.ndarray) -> "LogParts":
        patterns = _codes([*(row + 1 for row in verdicts)], 3)
        bands, tops, chances = np.zeros(len(scores), np.int64), list[float](), list[float]()
        share_flagged = max(float((verdicts == 1).mean()), 1 / len(scores))
        for pattern in range(patterns.max() + 1):
            rows = np.flatnonzero(patterns == pattern)
            of_models = verdicts[:, rows[0]]
            quantiles = _FLAGGED_EDGES if (of_models == 1).any() else _UNFLAGGED_EDGES
            edges = np.unique(np.quantile(scores[rows], quantiles, method="lower"))
            edges = edges[edges < scores[rows].max()]
            bands[rows] = len(tops) + (own := edges.searchsorted(scores[rows]))
            tops += [*edges, np.inf]
            chances += list(_guessed_chances(np.bincount(own) / len(rows), of_models, share_flagged))
        part_of_row = _codes([*population.groups.values(), *population.rests.values()], 2, bands)
        one_row = np.empty(part_of_row.max() + 1, int)
        one_row[part_of_row] = np.arange(len(scores))
        sizes, sides = np.bincount(part_of_row), {}
        for group, inside in population.groups.items():
            pair = inside[one_row], population.rests[group][one_row] if group in population.rests else ~inside[one_row]
            if min(sizes @ side for side in pair) >= population.reliability.min_group:
                sides[group] = pair
        of_part = bands[one_row]
        return cls(part_of_row, sizes, verdicts[:, one_row], np.array(tops)[of_part], np.array(chances)[of_part], sides)

    @cached_property
    def patterns(self) -> np.ndarray:
        return _codes([*(row + 1 for row in self.verdicts)], 3)

    def label_variances(self, error: Error) -> np.ndarray:
        return np.maximum(self.chances * (1 - self.chances), _LEAST_VARIANCE[error.key])

    def effects(self, error: Error, group: Group) -> tuple[np.ndarray, np.ndarray]:
        """Models × parts: how one row's label moves the gap in this error. And for each model, the variance that the
        gap would still have if the whole log were labelled.
        """
        is_error = self.verdicts == (0 if error.is_complement else 1)
        trials = (
            self.sizes * (self.chances if error.is_complement else 1 - self.chances) * (self.verdicts != NO_VERDICT)
        )
        effects, variances = np.zeros(self.verdicts.shape), np.zeros(len(self.verdicts))
        for side, sign in zip(self.sides[group], (1, -1), strict=True):
            total = np.maximum(trials @ side, 1)
            rates = (trials * is_error) @ side / total
            effects += sign * side * (is_error - rates[:, None]) * (self.verdicts != NO_VERDICT) / total[:, None]
            variances += rates * (1 - rates) / total
        return effects, variances

    def _worth_for(self, error: Error) -> np.ndarray:
        """Neyman's allocation for the sum of the variances of all gaps, and of their changes between models."""
        squares = np.zeros(len(self.sizes))
        for group in self.sides:
            effects = self.effects(error, group)[0]
            squares += np.square(effects).sum(axis=0) + 2 * np.square(effects[1:] - effects[0]).sum(axis=0)
        worth = np.sqrt(squares * self.label_variances(error))
        return worth / (worth @ self.sizes) if worth.any() else np.full(len(worth), 1 / self.sizes.sum())

    def worth(self, error_of_interest: str) -> np.ndarray:
        """What a label of each part's rows is worth. It sums to 1 over the log's rows."""
        shares = {
            error: 0.5
            if error_of_interest == "both"
            else abs((error.key == error_of_interest) - _SHARE_FOR_THE_OTHER_ERROR)
            for error in ERRORS.values()
        }
        return np.sum([share * self._worth_for(error) for error, share in shares.items()], axis=0)

    def cells_to_cover(self) -> Iterator[np.ndarray]:
        """The parts of each group with each pattern of verdicts. A group's rates need labels in every one."""
        for inside in (*(inside for inside, _ in self.sides.values()), np.ones(len(self.sizes), bool)):
            yield from (inside & (self.patterns == pattern) for pattern in np.unique(self.patterns[inside]))


def _codes(columns: Sequence[np.ndarray], base: int, start: np.ndarray | None = None) -> np.ndarray:
    """A number from 0 for each distinct row of these columns of whole numbers below `base`, in their sorted order."""
    codes = np.zeros(len(columns[0]), np.int64) if start is None else start.copy()
    for first in range(0, max(len(columns), 1), 20):
        for column in columns[first : first + 20]:
            codes *= base
            codes += column
        codes = pd.factorize(codes, sort=True)[0]
    return codes


def _guessed_chances(shares: np.ndarray, verdicts: np.ndarray, share_flagged: float) -> np.ndarray:
    """The share of positives in each band of one pattern of verdicts. `shares` are of its rows, from the lowest."""
    above = 1 - shares.cumsum() + shares / 2
    if (verdicts == 1).any() and (verdicts == 0).any():
        return np.full(len(shares), _CHANCE_IF_MODELS_DIFFER)
    if (verdicts == 1).any():
        return np.asarray(_PRECISION + _PRECISION_RANGE * (0.5 - above))
    missed = share_flagged * _PRECISION * (1 / _RECALL - 1) / max(1 - share_flagged, 1e-9)
    nearness = 1 / (above + share_flagged / 2)
    return np.asarray(np.minimum(missed * (0.3 + 0.7 * nearness / (shares @ nearness)), 0.45))
