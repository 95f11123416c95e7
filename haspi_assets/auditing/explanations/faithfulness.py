"""Faithfulness, from each document's change in probability.

Sufficiency keeps only the top tokens, and lower is better. Comprehensiveness removes them, and higher is better.
The published measures take the absolute change. The signed ones take the fall in the probability of the prediction.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.stats.bootstrap import cluster_codes, percentile_interval, ratio, resample_weights

REMOVALS = ("mask", "delete")
METRICS = ("sufficiency", "comprehensiveness")
SIGNED_METRICS = ("signed_sufficiency", "signed_comprehensiveness")
SIGNED_AREAS = tuple(f"aopc_{name}" for name in SIGNED_METRICS)
SIGNED_MEASURES = (*SIGNED_METRICS, *SIGNED_AREAS)
MEASURES = [*(f"{kind}{name}" for kind in ("", "aopc_", "normalised_aopc_") for name in METRICS), *SIGNED_MEASURES]
_MEASURE = ["explainer", "removal", "metric", "top_fraction"]
COLUMNS = [*_MEASURE, "axis", "group_name", "value", "ci_low", "ci_high", "random_value", "n_documents", "reason"]


def top_counts(tokens: int, fractions: Sequence[float]) -> np.ndarray:
    """How many tokens each top fraction is: rounded down, and at least one."""
    counts: np.ndarray = np.maximum(1, (tokens * np.array(fractions) + 1e-9).astype(int))
    return counts


def with_areas(effects: pd.DataFrame, bounds: pd.DataFrame | None = None) -> pd.DataFrame:
    """Each document's effects, their means over the fractions (AOPC), and the random ranking's beside each.

    With `bounds`, also each AOPC's place between the lowest and the highest that the model allows.
    """
    areas = effects.groupby(["doc_id", "explainer", "removal", "metric"], as_index=False, sort=False)["value"].mean()
    areas["metric"] = "aopc_" + areas["metric"]
    parts = [effects, areas]
    if bounds is not None:
        bounded = areas.merge(bounds)
        span = (bounded["highest"] - bounded["lowest"]).where(lambda span: span > 1e-6)
        # A beam search can miss the true bounds.
        place = ((bounded["value"] - bounded["lowest"]) / span).clip(0, 1)
        parts.append(bounded[areas.columns].assign(metric="normalised_" + bounded["metric"], value=place))
    table = pd.concat(parts, ignore_index=True)
    floor = table[table["explainer"] == "random"].drop(columns="explainer").rename(columns={"value": "random_value"})
    table = table.merge(floor, on=["doc_id", "removal", "metric", "top_fraction"])
    return table.assign(reason=table["value"].isna().map({True: "every ranking has the same effect"}).astype("str"))


def summarise(
    by_document: pd.DataFrame,
    documents: pd.DataFrame,
    memberships: pd.DataFrame,
    groups: Sequence[tuple[str, str]],
    *,
    draws: int = 1000,
) -> pd.DataFrame:
    """Means with bootstrap intervals, over one split's documents and over each (axis, group name)."""
    if by_document.empty:
        return pd.DataFrame(columns=COLUMNS)
    measures = by_document[_MEASURE].drop_duplicates(ignore_index=True)
    column = by_document.groupby(_MEASURE, sort=False, dropna=False).ngroup().to_numpy()
    row, doc_ids = pd.factorize(by_document["doc_id"])
    values = np.full((2, len(doc_ids), len(measures)), np.nan)
    values[:, row, column] = by_document[["value", "random_value"]].to_numpy().T
    codes = cluster_codes(documents.set_index("doc_id").loc[doc_ids, "cluster"])
    weights = np.vstack([np.ones(len(codes)), *(block[:, codes] for block in resample_weights(codes, draws))])
    members = memberships.groupby(["axis", "group_name"])["doc_id"].agg(list).to_dict()
    tables = []
    for group in [None, *groups]:
        inside = doc_ids.isin(members.get(group, []) if group else doc_ids)
        has_value, (effects, random_effects) = ~np.isnan(values[0, inside]), np.nan_to_num(values[:, inside])
        means, count = ratio(weights[:, inside] @ effects, weights[:, inside] @ has_value), has_value.sum(axis=0)
        low, high = np.where(count > 1, percentile_interval(means[1:]), np.nan)
        axis, name = group or (None, None)
        reason = np.where(count > 0, None, "no explained document of the group has a value")  # type: ignore[call-overload]
        estimates = {
            "value": means[0],
            "ci_low": low,
            "ci_high": high,
            "random_value": ratio(random_effects.sum(axis=0), count),
        }
        tables.append(measures.assign(axis=axis, group_name=name, **estimates, n_documents=count, reason=reason))
    return pd.concat(tables, ignore_index=True)
