"""What swapping identity terms does to scores and verdicts (Garg et al. 2019)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.stats.bootstrap import cluster_codes
from haspi_assets.stats.inference import Linear, Side

_RANGES = {"flip_rate": (0, 1), "mean_score_change": (-np.inf, np.inf), "mean_absolute_score_change": (0, np.inf)}
METRICS = tuple(_RANGES)
_KEYS = ["split", "label", "axis"]
COLUMNS = [*_KEYS, "term", "replacement", "metric", "value", "ci_low", "ci_high", "n_documents", "reason"]


def swap_table(swapped: pd.DataFrame, wanted: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Rows of the table `counterfactuals`, for each of these splits and axes."""
    measured = set(swapped[["split", "axis"]].itertuples(index=False, name=None))
    lacking = {"n_documents": 0, "reason": "no document with a verdict has these terms"}
    missing = [
        {"split": split, "axis": axis, "metric": metric} | lacking
        for split, axis in wanted
        for metric in METRICS
        if (split, axis) not in measured
    ]
    table = pd.DataFrame([*_summarise(swapped), *missing], columns=COLUMNS)
    return table.astype(dict.fromkeys(["label", "term", "replacement", "reason"], "str"))


def _summarise(swapped: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """From rows with score, swapped_score and flipped: each axis as a whole, and each replacement."""
    for keys in (_KEYS, [*_KEYS, "term", "replacement"]):
        for names, rows in swapped.groupby(keys, sort=False):
            change = (rows["swapped_score"] - rows["score"]).to_numpy()
            # The versions of one document are no more evidence than the document.
            codes = cluster_codes(("cluster " + rows["cluster"].astype("str")).fillna("document " + rows["doc_id"]))
            shared = dict(zip(keys, names, strict=True)) | {"n_documents": rows["doc_id"].nunique()}
            for metric, values in zip(METRICS, (rows["flipped"].to_numpy(float), change, abs(change)), strict=True):
                side = Side(np.ones(len(rows), bool), codes, None if metric == "flip_rate" else 0)
                bounds = Linear.mean(values[None], side).estimate().bounds if side.is_usable else np.full(2, np.nan)
                low, high = bounds.clip(*_RANGES[metric])
                yield shared | {"metric": metric, "value": values.mean(), "ci_low": low, "ci_high": high}
