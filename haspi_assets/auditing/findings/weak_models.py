"""Models whose verdicts say little about a document, from the table `error_rates`. Such a model has no gaps either."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import ErrorRate
from haspi_assets.auditing.rows import grouped_by

_FEWEST_OF_A_CLASS = 10


@dataclass(frozen=True, kw_only=True)
class WeakModelFinding(Finding):
    """Its `value` is Youden's J: the share of positives that are flagged, minus that of negatives."""

    false_alarms: float
    misses: float
    is_constant: bool


def weak_model_findings(rates: Sequence[ErrorRate]) -> Iterator[WeakModelFinding]:
    """Of each arm's mean rates over its seeds and folds."""
    measured = (rate for rate in rates if rate.value is not None)
    for rows in grouped_by(measured, lambda rate: (rate.arm_and_split, rate.label)).values():
        by_error = grouped_by(rows, lambda rate: rate.error)
        if len(by_error) < 2:
            continue
        of_negatives, of_positives = by_error["false_alarms"], by_error["misses"]
        false_alarms, misses = (fmean(rate.value or 0 for rate in rows) for rows in (of_negatives, of_positives))
        is_constant = (false_alarms, misses) in ((0, 1), (1, 0))
        if is_constant or _is_near_chance(false_alarms, misses, _count(of_negatives), _count(of_positives)):
            youdens_j = 1 - false_alarms - misses
            yield WeakModelFinding(
                **rows[0].subject_columns,
                kind="weak_model",
                value=youdens_j,
                importance=-youdens_j,
                false_alarms=false_alarms,
                misses=misses,
                is_constant=is_constant,
            )


def _count(rates: Sequence[ErrorRate]) -> int:
    """The documents of the class. Seeds share theirs, and on `test` the folds do not."""
    by_fold = {rate.fold: rate.n for rate in rates}
    return sum(by_fold.values()) if rates[0].split == "test" else rates[0].n


def _is_near_chance(false_alarms: float, misses: float, negatives: int, positives: int) -> bool:
    """A balanced accuracy below 0.6. A strict threshold, which flags few and those rightly, is exempt."""
    if min(negatives, positives) < _FEWEST_OF_A_CLASS:
        return False
    youdens_j = 1 - false_alarms - misses
    standard_error = (false_alarms * (1 - false_alarms) / negatives + misses * (1 - misses) / positives) ** 0.5
    if youdens_j + 2 * standard_error > 0.6:
        return False
    has_odds_ratio_below_3 = (1 - misses) * (1 - false_alarms) < 3 * misses * false_alarms
    return youdens_j < 0.05 or (youdens_j < 0.2 and has_odds_ratio_below_3)
