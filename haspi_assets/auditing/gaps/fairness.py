"""One model's gaps between each group and the rest of a split."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.counts import Gaps, GroupCounts
from haspi_assets.auditing.gaps.log_counts import counts_of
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
SignedGap = tuple[Gaps, int]
"""One signed gap, by its place among the groups."""
GroupOnLabel = tuple[GroupCounts, int, set[str]]
"""A label and group, with the rates that are reliable there."""


def group_gaps(population: Population, model: Outputs, *, exclusive: bool = False) -> pd.DataFrame:
    """Rows of the table `fairness`."""
    counts_by_label = {label: counts_of(population, label, [model]) for label in population.actual}
    rows: list[dict[str, Any]] = []
    by_axis: dict[str, list[GroupOnLabel]] = {axis: [] for axis, _ in population.groups}
    for label, counts in counts_by_label.items():
        areas = ranking_bias(population, model, label)
        for place, group in enumerate(counts.groups):
            reliable = {rate for rate in RATES if population.is_reliable(label, group, [rate])}
            by_axis[group[0]].append((counts, place, reliable))
            shared = {"label": label, "axis": group[0], "group_name": group[1], "reliable": "tpr" in reliable}
            shared |= {"against": population.against.get(group[0])}
            shared |= {"n_group": counts.sizes[0, place], "n_rest": counts.sizes[1, place]}
            for metric, gap in GAPS.items():
                rows.append(
                    shared | {"metric": metric, "reliable": reliable >= {*gap.rates}} | _gap_row(gap, counts, place)
                )
            rows += [shared | row for row in areas[group]]
    for axis, groups in by_axis.items():
        rows += [{"axis": axis, "metric": name} | _summary_row(summary, groups) for name, summary in SUMMARIES.items()]
    rows += list(generalised_means(rows)) if exclusive else []
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _size_bounds(parts: list[SignedGap], alpha: float) -> np.ndarray:
    """Parts × 2: the bounds of each absolute gap, which are those of its signed interval."""
    bounds = np.array([gaps.bounds(alpha)[:, place] for gaps, place in parts])
    return np.column_stack([np.maximum(bounds[:, 0], -bounds[:, 1]).clip(0), abs(bounds).max(axis=1)])


def _combined(parts: list[SignedGap], combine: Callable[[Any], Any]) -> dict[str, Any]:
    # Any one part can lift the lower bound of a maximum, so they share its 5%.
    lows = _size_bounds(parts, ALPHA / len(parts) if combine is np.max else ALPHA)[:, 0]
    return {
        "value": combine([abs(gaps.signed[place]) for gaps, place in parts]),
        "ci_low": combine(lows),
        "ci_high": combine(_size_bounds(parts, ALPHA)[:, 1]),
        "interval_method": parts[0][0].interval_method,
    }


def _gap_row(gap: Gap, counts: GroupCounts, place: int) -> dict[str, Any]:
    if reason := counts.why_no_value(place, gap.rates):
        return {"reason": reason}
    decisive = max(map(counts.gaps, gap.rates), key=lambda gaps: abs(gaps.signed[place]))
    group_rate, rest_rate = decisive.rates[:, place]
    row = {"group_value": group_rate, "rest_value": rest_rate, "signed_gap": group_rate - rest_rate, "lost_draws": 0}
    if not gap.is_ratio:
        parts = [(counts.gaps(rate), place) for rate in gap.rates]
        of_counts = [(gaps, place) for gaps, place in parts if isinstance(gaps, RateGaps)]
        return row | _combined(parts, np.max) | {"noise_floor": _noise_floor(of_counts) if of_counts else None}
    assert isinstance(decisive, RateGaps)
    if rest_rate == 0:
        return {"reason": "the model predicts no positives in the rest"}
    low, high = decisive.ratio_bounds()[:, place]
    return row | {"value": group_rate / rest_rate, "ci_low": low, "ci_high": high, "interval_method": "score"}


def _summary_row(summary: AxisSummary, groups: list[GroupOnLabel]) -> dict[str, Any]:
    rates = GAPS[summary.part].rates
    measured = [
        [(counts.gaps(rate), place) for rate in rates if rate in reliable and not counts.why_no_value(place, (rate,))]
        for counts, place, reliable in groups
    ]
    if not (complete := [gaps for gaps in measured if len(gaps) == len(rates)]):
        return {"reliable": False, "reason": f"no reliable label and group has a value of {summary.part}"}
    # The worst gap takes in the known half of a row that has no value, or it would hide that half.
    parts = [part for gaps in (measured if summary.kind == "worst" else complete) for part in gaps]
    return {"reliable": True, "lost_draws": 0} | _combined(parts, np.max if summary.kind == "worst" else np.mean)


def _noise_floor(parts: list[tuple[RateGaps, int]]) -> float:
    """The gap's expectation when membership is permuted (within each class, for TPR and FPR)."""
    gaps, chances = zip(*_permuted_gaps(parts), strict=True)
    support = np.unique(np.concatenate(gaps))
    # Classes are permuted independently, so the larger gap's distribution function is a product.
    at_most = np.ones(len(support))
    for sizes, chance in zip(gaps, chances, strict=True):
        at_most *= np.cumsum(np.bincount(np.searchsorted(support, sizes), chance, len(support)))
    return float(support @ np.diff(at_most, prepend=0))


def _permuted_gaps(parts: list[tuple[RateGaps, int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for gaps, place in parts:
        size, other = both = gaps.effective_n[:, place].round().clip(1)
        hits = round(gaps.rates[:, place] @ both)
        inside, chance = chances_of_hits(None, hits, size, other)
        yield abs(inside / size - (hits - inside) / other), chance
