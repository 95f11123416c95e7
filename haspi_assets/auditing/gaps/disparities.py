"""Does an arm treat a group differently? Signed gaps across its seeds, tested as one family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.counts import GroupCounts
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats.confusion import hits_and_trials
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA, RateGaps

RISE_TO_SEE = 0.2
"""`needed` is for a gap of this size."""
ONE_CLUSTER = "one side lies in a single cluster"
_NUMBERS = ["signed_gap", "ci_low", "ci_high", "group_value", "rest_value", "detectable"]
COLUMNS = {
    **dict.fromkeys(["metric", "label", "axis", "group_name", "reason", "against"], "str"),
    **dict.fromkeys([*_NUMBERS, "p_adjusted", "p_of_models", "p_without_worse", "group_weight"], "float"),
    **dict.fromkeys(["n_group", "group_trials", "rest_trials", "needed", "n_seeds"], "Int64"),
    **dict.fromkeys(["reliable", "found"], "bool"),
}
Row = dict[str, Any]


def disparities(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    """Every test of the models is in one Holm family. The true labels' gaps say nothing of them, and have their own."""
    tallies = {label: GroupCounts(population, label, models) for label in population.actual}
    blocks = {
        (label, metric): list(gap_rows(population, label, metric, tally))
        for label, tally in tallies.items()
        for metric, gap in GAPS.items()
        if gap.is_signed
    }
    for of_labels in (False, True):
        family = {key: rows for key, rows in blocks.items() if GAPS[key[1]].is_of_labels == of_labels}
        tested = [row for rows in family.values() for row in rows if row["reason"] is None]
        for source, target in {"p": "p_adjusted", "p_conditional": "p_of_models"}.items():
            for row, adjusted in zip(tested, holm(np.array([row[source] for row in tested])), strict=True):
                row |= {target: adjusted}
        for (label, metric), rows in family.items():
            _add_power(rows, metric, tallies[label].gaps(GAPS[metric].rates[0]), ALPHA / max(len(tested), 1))
            if metric in ERRORS:
                _retest_the_better_off(population, label, metric, models, rows)
    rows = [row | {"found": row.get("p_adjusted", 1) < ALPHA} for rows in blocks.values() for row in rows]
    return disparity_table(rows)


def disparity_table(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in COLUMNS.items()})


def gap_rows(population: Population, label: str, metric: str, tally: GroupCounts) -> Iterator[Row]:
    [rate] = (gap := GAPS[metric]).rates
    gaps = tally.gaps(rate)
    weights = hits_and_trials(tally.masses, rate)[1][:, 0].mean(axis=0)
    numbers = zip(gaps.signed, *gaps.bounds(), *gaps.rates, gaps.p, gaps.p_of_models, strict=True)
    for place, (group, own) in enumerate(zip(tally.groups, numbers, strict=True)):
        row: Row = {"metric": metric, "label": label, "axis": group[0], "group_name": group[1]}
        row |= {"n_group": tally.sizes[0, place], "reliable": population.is_reliable(label, group, gap.rates)}
        row |= {"group_trials": round(gaps.trials[0, place]), "rest_trials": round(gaps.trials[1, place])}
        row["group_weight"] = None if population.weights is None else weights[place]
        row["against"] = population.against.get(group[0])
        objection, lacking = _objection(population, label, rate, tally, place)
        if not (reason := tally.reason(place, gap.rates)):
            row |= dict(zip([*_NUMBERS[:5], "p", "p_conditional"], own, strict=True))
            # The best group could have been any, so every pair of groups counts as tested.
            row |= {key: min(row[key] * population.choices.get(group[0], 2) / 2, 1) for key in ("p", "p_conditional")}
            row["n_seeds"] = 1 if gap.is_of_labels else tally.models
        more_would_help = (tally.models or gap.is_of_labels) and population.is_listed(label)
        yield row | {"reason": reason or objection, "needed": lacking if more_would_help else None}


def _objection(population: Population, label: str, rate: str, tally: GroupCounts, place: int) -> tuple[str | None, int]:
    """Why the study's settings rule out a test, and how many documents are lacking."""
    least = population.reliability.min_group
    if not population.is_listed(label):
        return "the label is not among `fairness.reliable_labels`", 0
    if lacking := int((least - tally.sizes[:, place]).clip(0).sum()):
        return (
            f"{'the group' if tally.sizes[0, place] < least else 'the rest'} has fewer than {least} documents",
            lacking,
        )
    if lacking := population.missing_positives(label, [rate]):
        return f"the label has fewer than {population.reliability.min_positives} positives", lacking
    return (ONE_CLUSTER, 1) if tally.clusters(place, rate) < 2 else (None, 0)


def _add_power(rows: list[Row], metric: str, gaps: RateGaps, alpha: float) -> None:
    if metric in ERRORS:
        start = 1 - gaps.rates[1] if ERRORS[metric].is_complement else gaps.rates[1]
    else:  # towards the side that has room
        start = np.minimum(gaps.rates[1], 1 - gaps.rates[1])
    power = zip(gaps.detectable(start, alpha), gaps.trials_needed(start, RISE_TO_SEE, alpha), strict=True)
    for row, (detectable, needed) in zip(rows, power, strict=True):
        row["detectable"] = detectable if detectable <= 1 else None
        row["needed"] = None if row["needed"] is None else max(row["needed"], int(needed))


def _retest_the_better_off(
    population: Population, label: str, metric: str, models: Sequence[Outputs], rows: list[Row]
) -> None:
    """A badly treated group raises the rest's errors for every other group, so test those again without it."""
    sign = -1 if ERRORS[metric].is_complement else 1
    measured = {(row["axis"], row["group_name"]): row for row in rows if "p" in row}
    better = [
        group for group, row in measured.items() if sign * row["signed_gap"] < 0 and row.get("p_adjusted", 1) < ALPHA
    ]
    if not better:
        return
    for group in [group for group in better if group[0] in population.against]:  # no other group is in its rest
        measured[group]["p_without_worse"] = measured[group]["p_adjusted"]
        better.remove(group)
    worse = np.zeros(len(population.codes), bool)
    for group, row in measured.items():
        if sign * row["signed_gap"] > 0 and row["p_conditional"] < ALPHA:
            worse |= population.groups[group]
    worse |= _worse_remainders(population, label, metric, models, {axis for axis, _ in better})
    again = GroupCounts(population, label, models, better, without=worse).gaps(GAPS[metric].rates[0])
    for group, signed, p in zip(better, again.signed, again.p, strict=True):
        row = measured[group]
        # Holm's factor for the first test applies to the second.
        adjusted = min(p * row["p_adjusted"] / row["p"], 1) if sign * signed < 0 else 1.0
        row["p_without_worse"] = max(adjusted, row["p_adjusted"])


def _worse_remainders(
    population: Population, label: str, metric: str, models: Sequence[Outputs], axes: set[str]
) -> np.ndarray:
    """The documents in no group of an axis, where they look worse. Beside a single group they are all that it has."""
    members = {axis: [own for group, own in population.groups.items() if group[0] == axis] for axis in sorted(axes)}
    remainders = {(axis, ""): ~np.any(own, axis=0) for axis, own in members.items() if len(own) > 1}
    gaps = GroupCounts(replace(population, groups=remainders, rests={}), label, models).gaps(GAPS[metric].rates[0])
    is_worse = ((gaps.signed < 0) == ERRORS[metric].is_complement) & (gaps.p_of_models < ALPHA)
    worse = np.zeros(len(population.codes), bool)
    for remainder in compress(remainders.values(), is_worse):
        worse |= remainder
    return worse
