"""How well a model classifies one split, with bootstrap intervals."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.metrics import confusion
from haspi_assets.metrics.bootstrap import cluster_codes, percentile_interval, ratio, resample_weights

METRICS = ("auroc", "auprc", "f1", "precision", "recall")
SUMMARIES = ("macro_f1", "micro_f1")


def ranking_metrics(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUROC and average precision under each row of document weights; NaN without both classes."""
    order = np.argsort(-scores, kind="stable")
    tie_ends = np.flatnonzero(np.r_[np.diff(scores[order]) != 0, True])
    ranked = weights[:, order]
    found = np.cumsum(ranked * truth[order], axis=1, dtype=float)[:, tie_ends]
    false = np.cumsum(ranked * ~truth[order], axis=1, dtype=float)[:, tie_ends]
    new_found, new_false = np.diff(found, prepend=0), np.diff(false, prepend=0)
    pairs = found[:, -1] * false[:, -1]
    auroc = ratio((new_false * (found - new_found / 2)).sum(axis=1), pairs)
    auprc = ratio((new_found * found / np.maximum(found + false, 1)).sum(axis=1), found[:, -1])
    return auroc, np.where(pairs > 0, auprc, np.nan)


def _estimates(by_label: dict[str, pd.DataFrame], weights: np.ndarray) -> dict[tuple[Any, str], np.ndarray]:
    nothing = np.full(len(weights), np.nan)
    found: dict[tuple[Any, str], np.ndarray] = {}
    decided = []
    for label, rows in by_label.items():
        truth, scores = rows["truth"].to_numpy(bool), rows["score"].to_numpy(float)
        values = [nothing] * len(METRICS)
        if not np.isnan(scores).any():
            values[:2] = ranking_metrics(scores, truth, weights)
        if rows["predicted"].notna().all():
            counts = weights @ confusion.outcomes(truth, rows["predicted"].to_numpy(bool))
            decided.append(counts)
            if truth.any():
                values[2:] = (
                    confusion.f1(counts),
                    confusion.rate(counts, "precision"),
                    confusion.rate(counts, "tpr"),
                )
        found |= {(label, metric): value for metric, value in zip(METRICS, values, strict=True)}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found[None, "macro_f1"] = np.nanmean([found[label, "f1"] for label in by_label], axis=0)
    found[None, "micro_f1"] = confusion.f1(np.sum(decided, axis=0)) if decided else nothing
    return found


def _reason(rows: pd.DataFrame | None, metric: str) -> str:
    if rows is None:
        return "no label has both a threshold and a positive in this split"
    if rows["score" if metric in ("auroc", "auprc") else "predicted"].isna().any():
        return str(rows["reason"].iloc[0])
    if not rows["truth"].any():
        return "the label has no positives in this split"
    return "the model predicts no positives" if metric == "precision" else "the label has no negatives in this split"


def performance(predictions: pd.DataFrame, documents: pd.DataFrame, *, draws: int = 1000) -> pd.DataFrame:
    """Metrics for each label of one split. `documents` has the split's doc_id and cluster."""
    by_label = {
        str(label): rows.set_index("doc_id").loc[documents["doc_id"]]
        for label, rows in predictions.groupby("label", sort=False)
    }
    codes = cluster_codes(documents["cluster"])
    resampled = [_estimates(by_label, weights[:, codes]) for weights in resample_weights(codes, draws)]
    rows = []
    for (label, metric), (value,) in _estimates(by_label, np.ones((1, len(documents)))).items():
        low, high = percentile_interval(np.concatenate([block[label, metric] for block in resampled]))
        rows.append(
            (
                label,
                metric,
                value,
                low,
                high,
                _reason(by_label.get(label), metric) if np.isnan(value) else None,
            )
        )
    return pd.DataFrame(rows, columns=["label", "metric", "value", "ci_low", "ci_high", "reason"])
