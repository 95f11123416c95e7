"""Scores and verdicts as rows of the table `predictions`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from haspi_assets.models.decision import Decision


def prediction_rows(
    doc_ids: pd.Series,
    truth: pd.DataFrame,
    scores: np.ndarray,
    decisions: Sequence[Decision],
    own_thresholds: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """A row for each document and each label that `truth` has a column for. `own_thresholds` has one a document."""
    frames = []
    for decision, score in zip(decisions, scores.T, strict=True):
        if decision.label not in truth:
            continue
        threshold = (own_thresholds or {}).get(decision.label, decision.threshold)
        predicted = [None] * len(score) if threshold is None else score >= threshold
        columns = {
            "doc_id": doc_ids.to_numpy(),
            "label": decision.label,
            "truth": pd.array(truth[decision.label], dtype="boolean"),
            "score": score,
            "threshold": np.nan if threshold is None else threshold,
            "predicted": pd.array(predicted, dtype="boolean"),
            "reason": pd.array([decision.reason] * len(score), dtype="str"),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
