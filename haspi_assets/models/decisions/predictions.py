"""Scores and verdicts as rows of the table `predictions`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision


def prediction_rows(
    doc_ids: pd.Series,
    truth: pd.DataFrame,
    scores: np.ndarray,
    decisions: Sequence[Decision],
    own_thresholds: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """A row for each document and each label that `truth` has a column for.

    `own_thresholds` gives, by label, a threshold for each document in place of the decision's.
    """
    frames = []
    for decision, score in zip(decisions, scores.T, strict=True):
        if decision.label not in truth:
            continue
        threshold = (own_thresholds or {}).get(decision.label, decision.threshold)
        predicted = pd.array([None] * len(score) if threshold is None else score >= threshold, dtype="boolean")
        reason = pd.array([decision.reason], dtype="str").repeat(len(score))
        if threshold is not None and (no_verdict := np.isnan(score)).any():
            # Such a row keeps a threshold, which tells it from one of a label that has no verdicts at all.
            threshold = np.where(no_verdict, decision.threshold or 0, threshold)
            predicted[no_verdict], reason[no_verdict] = pd.NA, "the model gave no verdict"
        columns = {
            "doc_id": doc_ids.array,
            "label": decision.label,
            "truth": pd.array(truth[decision.label], dtype="boolean"),
            "score": score,
            "threshold": np.nan if threshold is None else threshold,
            "predicted": predicted,
            "reason": reason,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def probabilities_of(scores: np.ndarray) -> np.ndarray | None:
    """Somebody else's scores if they count as probabilities (from 0 to 1, and not just verdicts), or else None."""
    known = scores[~np.isnan(scores)]
    return scores if len(known) and known.min() >= 0 and known.max() <= 1 and (known % 1).any() else None


def with_probabilities(predictions: pd.DataFrame, card: Card) -> pd.DataFrame:
    """Add the column `probability`, which is null where a score is neither a probability nor calibrated."""
    probabilities = np.full(len(predictions), np.nan)
    for decision in card.decisions:
        rows = (predictions["label"] == decision.label).to_numpy()
        scores = predictions["score"].to_numpy(float)[rows]
        if decision.slope is not None:
            probabilities[rows] = special.expit(decision.slope * scores + decision.intercept)
        elif (card.objective == "bce" or card.head == "scores") and probabilities_of(scores) is not None:
            probabilities[rows] = scores
    return predictions.assign(probability=probabilities)
