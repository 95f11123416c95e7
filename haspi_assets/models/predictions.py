"""Scores and verdicts as rows of the table `predictions`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.models.decision import Decision


def prediction_rows(
    doc_ids: pd.Series, truth: pd.DataFrame, scores: np.ndarray, decisions: Sequence[Decision]
) -> pd.DataFrame:
    """A row for each document and each label that `truth` has a column for."""
    frames = []
    for decision, score in zip(decisions, scores.T, strict=True):
        if decision.label not in truth:
            continue
        predicted = [None] * len(score) if decision.threshold is None else score >= decision.threshold
        columns = {
            "doc_id": doc_ids.to_numpy(),
            "label": decision.label,
            "truth": truth[decision.label].to_numpy(),
            "score": score,
            "predicted": pd.array(predicted, dtype="boolean"),
            "reason": pd.array([decision.reason] * len(score), dtype="str"),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
