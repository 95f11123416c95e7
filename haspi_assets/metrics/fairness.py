"""Each group against all other documents of one split, with bootstrap intervals."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from haspi_assets.metrics import confusion
from haspi_assets.metrics.bootstrap import cluster_codes, percentile_interval, resample_weights
from haspi_assets.metrics.gaps import GAPS

COLUMNS = {
    **dict.fromkeys(["label", "axis", "group_name", "metric", "interval_method", "reason"], "str"),
    **dict.fromkeys(["value", "ci_low", "ci_high", "group_value", "rest_value", "noise_floor"], "float"),
    "signed_gap": "float",
    **dict.fromkeys(["n_group", "n_rest", "lost_draws"], "Int64"),
    "reliable": "bool",
}
_SUMMARIES: dict[str, tuple[str, Callable[..., Any]]] = {
    "mean_dpd": ("dpd", np.nanmean),
    "worst_eod": ("eod", np.nanmax),
}


@dataclass(frozen=True)
class Reliability:
    """Which rows rest on enough documents to count in an axis's summary."""

    min_group: int = 30
    min_positives: int = 30
    labels: Collection[str] | None = None
    """Replaces the rule of `min_positives`."""

    def holds(self, label: str, group: np.ndarray, rest: np.ndarray) -> bool:
        positives, _ = confusion.hits_and_trials(group + rest, "base")
        return bool(self.label_counts(label, int(positives)) and min(group.sum(), rest.sum()) >= self.min_group)

    def label_counts(self, label: str, positives: int) -> bool:
        return positives >= self.min_positives if self.labels is None else label in self.labels


def members_of(
    documents: pd.DataFrame, memberships: pd.DataFrame, groups: Sequence[tuple[str, str]]
) -> list[np.ndarray]:
    """For each (axis, group name), which documents are in it."""
    members = memberships.groupby(["axis", "group_name"])["doc_id"].agg(list).to_dict()
    return [documents["doc_id"].isin(members.get(group, [])).to_numpy() for group in groups]


def group_gaps(
    predictions: pd.DataFrame,
    documents: pd.DataFrame,
    memberships: pd.DataFrame,
    groups: Sequence[tuple[str, str]],
    *,
    draws: int = 10_000,
    reliability: Reliability = Reliability(),
) -> pd.DataFrame:
    """Rows of the table `fairness`, for each (axis, group name) in `groups`.

    `documents` has the split's doc_id and cluster. Documents that share a cluster are resampled together.
    """
    by_label = {
        str(label): rows.set_index("doc_id").loc[documents["doc_id"]]
        for label, rows in predictions.groupby("label", sort=False)
    }
    inside = [*members_of(documents, memberships, groups), np.ones(len(documents), bool)]
    outcomes = [
        confusion.outcomes(rows["truth"].to_numpy(bool), rows["predicted"].fillna(False).to_numpy(bool))
        for rows in by_label.values()
    ]
    counts = resampled_counts(outcomes, inside, cluster_codes(documents["cluster"]), draws)
    rows: list[dict[str, Any]] = []
    for axis in dict.fromkeys(axis for axis, _ in groups):
        summarised = []
        for label_index, (label, labelled) in enumerate(by_label.items()):
            for group_index in (index for index, group in enumerate(groups) if group[0] == axis):
                group = counts[:, label_index, group_index]
                rest = counts[:, label_index, -1] - group
                shared = {"label": label, "axis": axis, "group_name": groups[group_index][1]}
                shared_counts = {"n_group": int(group[0].sum()), "n_rest": int(rest[0].sum())}
                reliable = reliability.holds(label, group[0], rest[0])
                for row, values in _gap_rows(group, rest, _unusable_model(labelled)):
                    rows.append(shared | shared_counts | row | {"reliable": reliable})
                    if reliable and values is not None:
                        summarised.append((row, values))
        rows += [_summary_row(axis, name, summarised) for name in _SUMMARIES]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def resampled_counts(outcomes: list[np.ndarray], inside: list[np.ndarray], codes: np.ndarray, draws: int) -> np.ndarray:
    """Confusion counts as (1 + draws) × labels × groups × 4. The first entry is the split as observed."""
    to_units = [sparse.csr_array((member.astype(np.float32), (codes, np.arange(len(codes))))) for member in inside]
    by_unit = np.hstack([members @ own for own in outcomes for members in to_units])
    counts = np.vstack([by_unit.sum(axis=0), *(weights @ by_unit for weights in resample_weights(codes, draws))])
    # Every later step runs along the draws, so they lie side by side in memory.
    return np.asfortranarray(counts.reshape(1 + draws, len(outcomes), len(inside), 4))


def _unusable_model(rows: pd.DataFrame) -> str | None:
    if rows["predicted"].isna().any():
        return str(rows["reason"].iloc[0])
    if rows["predicted"].nunique() == 1:
        # Its gaps are all 0, which would rank a useless model as the fairest.
        return f"constant model: it predicts {'only' if rows['predicted'].iloc[0] else 'no'} positives"
    return None


def _reason(metric: str, group: np.ndarray, rest: np.ndarray, unusable_model: str | None) -> str | None:
    sides = {"the group": group, "the rest": rest}
    for side, counts in sides.items():
        if counts.sum() == 0:
            return f"{side} has no documents in this split"
    if metric == "base_rate_gap":
        return "the label has one class in this split" if confusion.rate(group + rest, "base") in (0, 1) else None
    if unusable_model:
        return unusable_model
    for name in GAPS[metric].rates:
        for side, counts in sides.items():
            if np.isnan(confusion.rate(counts, name)):
                return f"{side} has no {'positives' if name == 'tpr' else 'negatives'}"
    if metric == "di" and confusion.rate(rest, "selection") == 0:
        return "the model predicts no positives in the rest"
    return None


def _gap_rows(
    group: np.ndarray, rest: np.ndarray, unusable_model: str | None
) -> Iterator[tuple[dict[str, Any], np.ndarray | None]]:
    """Each metric's row, with its observed and resampled values where it has any."""
    for metric, gap in GAPS.items():
        if reason := _reason(metric, group[0], rest[0], unusable_model):
            yield {"metric": metric, "reason": reason}, None
            continue
        values = gap.value(group, rest)
        method, (low, high) = "bootstrap", gap.interval(group[1:], rest[1:])
        if not np.nanmin(values) < np.nanmax(values) or not low < high:
            method, (low, high) = "wilson", gap.wilson_interval(group[0], rest[0])
        row = {"metric": metric, "ci_low": low, "ci_high": high, "interval_method": method, **_observed(values)}
        row["group_value"], row["rest_value"] = gap.compared_rates(group[0], rest[0])
        row["signed_gap"] = row["group_value"] - row["rest_value"]
        yield row | {"noise_floor": gap.noise_floor(group[0], rest[0])}, values


def _observed(values: np.ndarray) -> dict[str, Any]:
    return {"value": values[0], "lost_draws": int(np.isnan(values[1:]).sum())}


def _summary_row(axis: str, name: str, measured: list[tuple[dict[str, Any], np.ndarray]]) -> dict[str, Any]:
    metric, combine = _SUMMARIES[name]
    parts = [(row, values) for row, values in measured if row["metric"] == metric]
    summary: dict[str, Any] = {"axis": axis, "metric": name, "reliable": bool(parts)}
    if not parts:
        return summary | {"reason": f"no reliable label and group has a value of {metric}"}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        combined = combine([values for _, values in parts], axis=0)
    low, high = percentile_interval(combined[1:])
    # Noise pushes every absolute gap up, and their summary with it. The parts' own lower bounds are free of that.
    low = min(low, combine([row["ci_low"] for row, _ in parts]))
    if any(row["interval_method"] == "wilson" for row, _ in parts):
        high = max(high, combine([row["ci_high"] for row, _ in parts]))
    return summary | _observed(combined) | {"ci_low": low, "ci_high": high, "interval_method": "bootstrap"}
