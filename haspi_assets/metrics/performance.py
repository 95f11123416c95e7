"""How well a model classifies one split, with bootstrap intervals."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.metrics import confusion
from haspi_assets.metrics.bootstrap import cluster_codes, percentile_interval, ratio, resample_weights

METRICS = ("auroc", "auprc", "f1", "precision", "recall")
SUMMARIES = ("macro_f1", "micro_f1")
_ROWS_RESAMPLED, _SCORE_BANDS = 20_000, 1000
Estimates = dict[tuple[Any, str], np.ndarray]
"""By label and metric, a value for each row of weights."""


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


def _cells(by_label: dict[str, pd.DataFrame], codes: np.ndarray) -> np.ndarray | None:
    """For a large split, each document's cell: those with the same truth, verdict and nearly the same score.

    Resampling the cells' counts is then as good as resampling the documents. None where that saves nothing.
    """
    if len(codes) <= _ROWS_RESAMPLED or codes.max() + 1 < len(codes):
        return None
    cells = np.zeros(len(codes), int)
    for rows in by_label.values():
        band = np.nan_to_num(rows["score"].rank(method="min").to_numpy() * _SCORE_BANDS // len(rows)).astype(int)
        kind = 3 * rows["truth"].astype("Int8").fillna(2).to_numpy(int) + rows["predicted"].fillna(False).to_numpy(int)
        cells = pd.factorize((cells * (_SCORE_BANDS + 1) + band) * 9 + kind)[0]
    return cells if cells.max() < len(codes) / 4 else None


def _resampled(by_label: dict[str, pd.DataFrame], codes: np.ndarray, draws: int, observed: Estimates) -> Estimates:
    if (cells := _cells(by_label, codes)) is None:
        blocks = [_estimates(by_label, weights[:, codes]) for weights in resample_weights(codes, draws)]
        return {key: np.concatenate([block[key] for block in blocks]) for key in observed}
    _, first, counts = np.unique(cells, return_index=True, return_counts=True)
    banded = {label: rows.iloc[first] for label, rows in by_label.items()}
    generator, step = np.random.default_rng(0), max(1, 2_000_000 // len(counts))
    sizes = np.diff([*range(0, draws, step), draws])
    blocks = [_estimates(banded, generator.multinomial(len(codes), counts / len(codes), size)) for size in sizes]
    # The bands blur the ranking a little, and the shift takes that out.
    shift = {key: observed[key] - value for key, value in _estimates(banded, counts[None]).items()}
    return {key: np.concatenate([block[key] for block in blocks]) + shift[key] for key in observed}


def _estimates(by_label: dict[str, pd.DataFrame], weights: np.ndarray) -> Estimates:
    nothing = np.full(len(weights), np.nan)
    found: Estimates = {}
    decided = []
    for label, rows in by_label.items():
        truth, scores = rows["truth"].to_numpy(bool, na_value=False), rows["score"].to_numpy(float)
        own = weights * rows["truth"].notna().to_numpy() if rows["truth"].hasnans else weights
        values = [nothing] * len(METRICS)
        if not np.isnan(scores).any():
            values[:2] = ranking_metrics(scores, truth, own)
        if rows["predicted"].notna().all():
            counts = own @ confusion.outcomes(truth, rows["predicted"].to_numpy(bool))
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
        str(label): rows.iloc[pd.Index(rows["doc_id"]).get_indexer(documents["doc_id"])]
        for label, rows in predictions.groupby("label", sort=False)
    }
    observed = _estimates(by_label, np.ones((1, len(documents))))
    resampled = _resampled(by_label, cluster_codes(documents["cluster"]), draws, observed)
    rows = []
    for (label, metric), (value,) in observed.items():
        low, high = percentile_interval(resampled[label, metric])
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
