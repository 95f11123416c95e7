"""How well word attributions agree with the words that a corpus marks as the reason for a label."""

import zlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from haspi_assets.metrics.bootstrap import percentile_interval, resample_weights
from haspi_assets.metrics.performance import ranking_metrics

TOP_WORDS = 5
RULES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "majority": lambda votes, masks: 2 * votes > masks,
    "union": lambda votes, masks: votes > 0,
}
_PER_DOCUMENT = ("token_f1", "iou_f1", "auroc", "auprc")
METRICS = (*_PER_DOCUMENT, "pooled_auroc")


def rank(values: np.ndarray, key: str) -> np.ndarray:
    """Positions from the highest value down. Ties fall in an order seeded by `key`, not by position."""
    lots = np.random.default_rng(zlib.crc32(key.encode())).random(len(values))
    return np.lexsort((lots, -values))


def _agreement(values: np.ndarray, marked: np.ndarray, doc_id: str) -> tuple[float, ...]:
    top = [word for word in rank(values, doc_id)[:TOP_WORDS] if np.isfinite(values[word])]
    shared = int(marked[top].sum())
    both = len(top) + int(marked.sum())
    return 2 * shared / both, float(shared / (both - shared) > 0.5), *_ranking(values, marked)


def _ranking(values: np.ndarray, marked: np.ndarray) -> tuple[float, float]:
    auroc, auprc = ranking_metrics(np.nan_to_num(values), marked, np.ones((1, len(values))))
    return float(auroc[0]), float(auprc[0])


def plausibility(explanations: pd.DataFrame, rationales: pd.DataFrame, *, draws: int = 1000) -> pd.DataFrame:
    """Metrics under both rules, over the documents that have both marked and unmarked words.

    `rationales` has doc_id, label, votes (one count a word) and n_masks, for positive documents.
    """
    joined = rationales.merge(explanations, on=["doc_id", "label"])
    rows = []
    for label in rationales["label"].unique():
        for rule, marks in RULES.items():
            scored = []
            for document in joined[joined["label"] == label].to_dict("records"):
                marked = marks(np.asarray(document["votes"]), document["n_masks"])
                if marked.any() and not marked.all():
                    values = np.full(len(marked), -np.inf)  # a word that the model never read ranks last
                    values[document["word_indices"]] = document["word_values"]
                    scored.append((values, marked, document["doc_id"]))
            shared = {"label": label, "rationale_rule": rule, "n_documents": len(scored)}
            rows += [shared | row for row in _metric_rows(scored, draws)]
    columns = ["label", "rationale_rule", "metric", "value", "ci_low", "ci_high", "n_documents", "reason"]
    return pd.DataFrame(rows, columns=columns)


def _metric_rows(scored: list[tuple[np.ndarray, np.ndarray, str]], draws: int) -> list[dict[str, object]]:
    if not scored:
        reason = "no explained document has both marked and unmarked words"
        return [{"metric": metric, "reason": reason} for metric in METRICS]
    agreement = np.array([_agreement(*document) for document in scored])
    means = np.vstack([w @ agreement / len(scored) for w in resample_weights(np.arange(len(scored)), draws)])
    estimates = zip(_PER_DOCUMENT, agreement.mean(axis=0), *percentile_interval(means), strict=True)
    values, marked, _ = zip(*scored, strict=True)
    pooled, _ = _ranking(np.concatenate(values), np.concatenate(marked))
    return [
        *({"metric": metric, "value": mean, "ci_low": low, "ci_high": high} for metric, mean, low, high in estimates),
        {"metric": "pooled_auroc", "value": pooled},
    ]
