"""Does an arm treat a group differently? Signed gaps across its seeds, tested as one family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.counts import Gaps, GroupCounts
from haspi_assets.auditing.gaps.log_counts import counts_of
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Row, grouped_by, table_of
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA, whole_count

RISE_TO_SEE = 0.2
"""`needed` is for a gap of this size."""
_LEVEL_OF_THE_SAMPLED_ERROR = 0.9
_MEASURED = ["signed_gap", "ci_low", "ci_high", "group_value", "rest_value", "group_ci_low", "group_ci_high"]
_COLUMNS = {
    **dict.fromkeys(["metric", "label", "axis", "group_name", "reason", "against", "sampled_for"], "str"),
    **dict.fromkeys(
        [*_MEASURED, "detectable", "p_adjusted", "p_of_models", "p_without_worse", "group_weight", "rows_per_trial"],
        "float",
    ),
    **dict.fromkeys(
        ["n_group", "n_labelled", "group_trials", "rest_trials", "needed", "n_seeds", "min_group_to_test"], "Int64"
    ),
    **dict.fromkeys(["reliable", "found", "one_cluster"], "bool"),
}


def disparities(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    """Rows of the table `disparities`. The tests of a gap's `family` are corrected together, over labels and groups."""
    counts = {label: counts_of(population, label, models) for label in population.actual}
    blocks = {
        (label, metric): list(gap_rows(population, label, metric, counts[label]))
        for label in counts
        for metric, gap in GAPS.items()
        if gap.is_signed
    }
    families = grouped_by(blocks, lambda key: family_and_level(key[1], population.sampled_for))
    for (_, level), family in families.items():
        tested = [row for key in family for row in blocks[key] if row["reason"] is None]
        for unadjusted, adjusted in {"p": "p_adjusted", "p_conditional": "p_of_models"}.items():
            for row, p_value in zip(tested, holm(np.array([row[unadjusted] for row in tested])), strict=True):
                row[adjusted] = min(p_value / level, 1)
        for label, metric in family:
            rows = blocks[label, metric]
            _add_power(rows, metric, counts[label].gaps(GAPS[metric].rates[0]), level * ALPHA / max(len(tested), 1))
            if metric in ERRORS:
                _retest_the_better_off(population, label, metric, models, rows)
    every_row = [row | {"found": row.get("p_adjusted", 1) < ALPHA} for rows in blocks.values() for row in rows]
    return table_of(every_row, _COLUMNS)


def family_and_level(metric: str, sampled_for: str | None) -> tuple[object, float]:
    """The Holm family of a gap's tests, and its share of the 5%.

    A sample that was drawn for one error spends most of the level on it. That was chosen before any label was seen.
    """
    if sampled_for is None or metric not in ERRORS:
        return GAPS[metric].family or (metric,), 1
    if sampled_for == "both":
        return "errors", 1
    return metric, _LEVEL_OF_THE_SAMPLED_ERROR if ERRORS[metric].key == sampled_for else 1 - _LEVEL_OF_THE_SAMPLED_ERROR


def gap_rows(population: Population, label: str, metric: str, counts: GroupCounts) -> Iterator[Row]:
    """A row for each group, with the unadjusted `p`, and `p_conditional`, which takes the trained models as given."""
    gap = GAPS[metric]
    [rate] = gap.rates
    gaps, in_one_cluster = counts.gaps(rate), counts.lie_in_one_cluster(rate)
    group_weights = counts.group_weights(rate)
    measured = np.array([gaps.signed, *gaps.bounds(), *gaps.rates, *gaps.own_bounds])
    p_values = {"p": gaps.p, "p_conditional": gaps.p_of_models}
    for place, (axis, name) in enumerate(counts.groups):
        row: Row = {
            "metric": metric,
            "label": label,
            "axis": axis,
            "group_name": name,
            "against": population.against.get(axis),
            "n_group": counts.sizes[0, place],
            "reliable": population.is_reliable(label, (axis, name), gap.rates),
            "group_trials": round(gaps.trials[0, place]),
            "rest_trials": round(gaps.trials[1, place]),
            "group_weight": None if group_weights is None else group_weights[place],
            "n_labelled": counts.n_labelled(place),
            "rows_per_trial": counts.rows_per_trial(place, rate),
            "sampled_for": population.sampled_for,
        }
        why_no_value = counts.why_no_value(place, gap.rates)
        if not why_no_value:
            row |= dict(zip(_MEASURED, measured[:, place], strict=True))
            # The best group could have been any, so every pair of groups counts as tested.
            pairs_per_group = population.n_candidates.get(axis, 2) / 2
            row |= {key: min(values[place] * pairs_per_group, 1) for key, values in p_values.items()}
            row["n_seeds"] = 1 if gap.is_of_labels else counts.n_models
        why_no_test, lacking = _too_small_to_test(population, label, rate, counts.sizes[:, place])
        is_testable = not (why_no_value or in_one_cluster[place] or population.missing_positives(label, [rate]))
        if why_no_test and is_testable and population.is_listed(label):
            row["min_group_to_test"] = counts.sizes[:, place].min()
        row["one_cluster"] = in_one_cluster[place] and not (why_no_value or why_no_test)
        if not (why_no_value or why_no_test) and (why_no_test := counts.why_no_test(place, rate)):
            lacking = 1
        if in_one_cluster[place] and not why_no_test:
            why_no_test, lacking = "one side lies in a single cluster", 1
        more_would_help = (counts.n_models or gap.is_of_labels) and population.is_listed(label)
        more_would_help = more_would_help and population.labelled[label].any()
        yield row | {"reason": why_no_value or why_no_test, "needed": lacking if more_would_help else None}


def _too_small_to_test(population: Population, label: str, rate: str, sizes: np.ndarray) -> tuple[str | None, int]:
    """Why the study's settings rule out a test of a group and rest of these sizes, and how many documents lack."""
    min_group = population.reliability.min_group
    if not population.is_listed(label):
        return "the label is not among `fairness.reliable_labels`", 0
    if lacking := int((min_group - sizes).clip(0).sum()):
        return f"{'the group' if sizes[0] < min_group else 'the rest'} has fewer than {min_group} documents", lacking
    if lacking := population.missing_positives(label, [rate]):
        return f"the label has fewer than {population.reliability.min_positives} positives", lacking
    return None, 0


def _add_power(rows: list[Row], metric: str, gaps: Gaps, alpha: float) -> None:
    """Set each row's `detectable` and `needed`."""
    if metric in ERRORS:
        start = 1 - gaps.rates[1] if ERRORS[metric].is_complement else gaps.rates[1]
    else:  # towards the side that has room
        start = np.minimum(gaps.rates[1], 1 - gaps.rates[1])
    power = zip(gaps.detectable(start, alpha), gaps.trials_needed(start, RISE_TO_SEE, alpha), strict=True)
    for row, (detectable, needed) in zip(rows, power, strict=True):
        row["detectable"] = detectable if detectable <= 1 else None
        row["needed"] = None if row["needed"] is None else max(row["needed"], whole_count(int(needed)))


def _retest_the_better_off(
    population: Population, label: str, metric: str, models: Sequence[Outputs], rows: list[Row]
) -> None:
    """Set `p_without_worse`. A badly treated group raises the rest's errors, and makes others look favoured."""
    sign = -1 if ERRORS[metric].is_complement else 1
    measured = {(row["axis"], row["group_name"]): row for row in rows if "p" in row}
    better_off = [
        group for group, row in measured.items() if sign * row["signed_gap"] < 0 and row.get("p_adjusted", 1) < ALPHA
    ]
    if not better_off:
        return
    for group in [group for group in better_off if group[0] in population.against]:  # no other group is in its rest
        measured[group]["p_without_worse"] = measured[group]["p_adjusted"]
        better_off.remove(group)
    worse_off = _worse_remainders(population, label, metric, models, {axis for axis, _ in better_off})
    for group, row in measured.items():
        if sign * row["signed_gap"] > 0 and row["p_conditional"] < ALPHA:
            worse_off |= population.groups[group]
    retested = counts_of(population, label, models, better_off, without=worse_off).gaps(GAPS[metric].rates[0])
    for group, signed_gap, p_value in zip(better_off, retested.signed, retested.p, strict=True):
        row = measured[group]
        # Holm's factor for the first test applies to the second.
        adjusted = min(p_value * row["p_adjusted"] / row["p"], 1) if sign * signed_gap < 0 else 1.0
        row["p_without_worse"] = max(adjusted, row["p_adjusted"])


def _worse_remainders(
    population: Population, label: str, metric: str, models: Sequence[Outputs], axes: set[str]
) -> np.ndarray:
    """The documents in no group of an axis, where they look worse. Beside a single group they are its whole rest."""
    by_axis = {
        axis: [inside for group, inside in population.groups.items() if group[0] == axis] for axis in sorted(axes)
    }
    remainders = {(axis, ""): ~np.any(groups, axis=0) for axis, groups in by_axis.items() if len(groups) > 1}
    gaps = counts_of(replace(population, groups=remainders, rests={}), label, models).gaps(GAPS[metric].rates[0])
    is_worse = ((gaps.signed < 0) == ERRORS[metric].is_complement) & (gaps.p_of_models < ALPHA)
    worse_off = np.zeros(len(population.codes), bool)
    for remainder in compress(remainders.values(), is_worse):
        worse_off |= remainder
    return worse_off
