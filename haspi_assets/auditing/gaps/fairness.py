"""One model's gaps between each group and the rest of a split."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.counts import GroupCounts
from haspi_assets.auditing.gaps.ranking_bias import generalised_means, ranking_bias
from haspi_assets.auditing.gaps.registry import GAPS, SUMMARIES, AxisSummary, Gap
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats.confusion import RATES
from haspi_assets.stats.proportions import ALPHA, RateGaps, chances_of_hits

COLUMNS = {
    **dict.fromkeys(["label", "axis", "group_name", "metric", "interval_method", "reason", "against"], "str"),
    **dict.fromkeys(["value", "ci_low", "ci_high", "group_value", "rest_value", "noise_floor", "signed_gap"], "float"),
    **dict.fromkeys(["n_group", "n_rest", "lost_draws"], "Int64"),
    "reliable": "bool",
}
Part = tuple[RateGaps, int]
"""One signed gap, by its place among the groups."""
Counted = tuple[GroupCounts, int, set[str]]
"""A label and group, with the rates that are reliable there."""


def group_gaps(population: Population, model: Outputs, *, exclusive: bool = False) -> pd.DataFrame:
    """Rows of the table `fairness`."""
    tallies = {label: GroupCounts(population, label, [model]) for label in population.actual}
    rows: list[dict[str, Any]] = []
    counted: dict[str, list[Counted]] = {axis: [] for axis, _ in population.groups}
    for label, tally in tallies.items():
        for place, group in enumerate(tally.groups):
            reliable = {rate for rate in RATES if population.is_reliable(label, group, [rate])}
            counted[group[0]].append((tally, place, reliable))
            shared = {"label": label, "axis": group[0], "group_name": group[1], "reliable": "tpr" in reliable}
            shared |= {"against": population.against.get(group[0])}
            shared |= {"n_group": tally.sizes[0, place], "n_rest": tally.sizes[1, place]}
            for metric, gap in GAPS.items():
                rows.append(
                    shared | {"metric": metric, "reliable": reliable >= {*gap.rates}} | _gap_row(gap, tally, place)
                )
            rows += [shared | row for row in ranking_bias(population, model, label, group)]
    for axis, own in counted.items():
        rows += [{"axis": axis, "metric": name} | _summary_row(summary, own) for name, summary in SUMMARIES.items()]
    rows += list(generalised_means(rows)) if exclusive else []
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _size_bounds(parts: list[Part], alpha: float) -> np.ndarray:
    """Parts × 2: the bounds of each absolute gap, which are those of its signed interval."""
    bounds = np.array([gaps.bounds(alpha)[:, place] for gaps, place in parts])
    return np.column_stack([np.maximum(bounds[:, 0], -bounds[:, 1]).clip(0), abs(bounds).max(axis=1)])


def _combined(parts: list[Part], combine: Callable[[Any], Any]) -> dict[str, Any]:
    # Any one part can lift the lower bound of a maximum, so they share its 5%.
    lows = _size_bounds(parts, ALPHA / len(parts) if combine is np.max else ALPHA)[:, 0]
    return {
        "value": combine([abs(gaps.signed[place]) for gaps, place in parts]),
        "ci_low": combine(lows),
        "ci_high": combine(_size_bounds(parts, ALPHA)[:, 1]),
        "interval_method": "score",
    }


def _gap_row(gap: Gap, tally: GroupCounts, place: int) -> dict[str, Any]:
    if reason := tally.reason(place, gap.rates):
        return {"reason": reason}
    decisive = max(map(tally.gaps, gap.rates), key=lambda own: abs(own.signed[place]))
    ours, theirs = decisive.rates[:, place]
    row = {"group_value": ours, "rest_value": theirs, "signed_gap": ours - theirs, "lost_draws": 0}
    if not gap.is_ratio:
        parts = [(tally.gaps(rate), place) for rate in gap.rates]
        return row | _combined(parts, np.max) | {"noise_floor": _noise_floor(parts)}
    if theirs == 0:
        return {"reason": "the model predicts no positives in the rest"}
    low, high = decisive.ratio_bounds()[:, place]
    return row | {"value": ours / theirs, "ci_low": low, "ci_high": high, "interval_method": "score"}


def _summary_row(summary: AxisSummary, counted: list[Counted]) -> dict[str, Any]:
    rates = GAPS[summary.part].rates
    known = [
        [(tally.gaps(rate), place) for rate in rates if rate in reliable and not tally.reason(place, (rate,))]
        for tally, place, reliable in counted
    ]
    if not (whole := [own for own in known if len(own) == len(rates)]):
        return {"reliable": False, "reason": f"no reliable label and group has a value of {summary.part}"}
    # The worst gap takes in the known half of a row that has no value, or it would hide that half.
    parts = [part for own in (known if summary.kind == "worst" else whole) for part in own]
    return {"reliable": True, "lost_draws": 0} | _combined(parts, np.max if summary.kind == "worst" else np.mean)


def _noise_floor(parts: list[Part]) -> float:
    """The gap's expectation when membership is permuted (within each class, for TPR and FPR)."""
    gaps, chances = zip(*_permuted_gaps(parts), strict=True)
    support = np.unique(np.concatenate(gaps))
    # Classes are permuted independently, so the larger gap's distribution function is a product.
    at_most = np.ones(len(support))
    for own, chance in zip(gaps, chances, strict=True):
        at_most *= np.cumsum(np.bincount(np.searchsorted(support, own), chance, len(support)))
    return float(support @ np.diff(at_most, prepend=0))


def _permuted_gaps(parts: list[Part]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for gaps, place in parts:
        size, other = both = gaps.worth[:, place].round().clip(1)
        hits = round(gaps.rates[:, place] @ both)
        inside, chance = chances_of_hits(None, hits, size, other)
        yield abs(inside / size - (hits - inside) / other), chance
