"""What a model predicts for a document, and a ranking of the document's units by their support for that."""

import numpy as np
import pandas as pd

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.models.decisions.card import Card


def prediction_weights(predictions: pd.DataFrame, card: Card) -> dict[str, np.ndarray]:
    """By document id, the weight of each calibrated label's probability in the probability of the prediction.

    The predicted labels share a weight of 1. Where no label is predicted, the prediction is that all are absent, so
    they share a weight of −1. A document with no verdict in these rows of `predictions` is left out.
    """
    labels = [card.labels[column] for column in card.calibrated]
    verdicts = predictions.astype({"predicted": "Float64"}).pivot(index="doc_id", columns="label", values="predicted")
    verdicts = verdicts.reindex(columns=labels).dropna(how="all")
    weights = {}
    for doc_id, verdict in zip(verdicts.index, verdicts.astype(float).to_numpy(), strict=True):
        signs = 1.0 * (verdict == 1) if (verdict == 1).any() else -1.0 * (verdict == 0)
        weights[doc_id] = signs / np.abs(signs).sum()
    return weights


def unit_support(explanations: pd.DataFrame, tokens: Tokens, weights: np.ndarray, card: Card) -> np.ndarray:
    """Each unit's attribution toward the prediction, from one document's rows of `explanations`.

    Signed values are stored by word, so a word's tokens share its value equally.
    """
    # The slope puts the labels' χ² scores on one scale, and is negative where a higher score is a lower probability.
    score_weights = {
        card.labels[column]: weight * ((card.decisions[column].slope or 0) if card.objective == "chi2" else 1)
        for column, weight in zip(card.calibrated, weights, strict=True)
    }
    words = tokens.word_index[tokens.content]
    by_word = np.zeros(words.max(initial=-1) + 1)
    for label, indices, values in explanations[["label", "word_indices", "word_values"]].to_numpy():
        by_word[indices.astype(int)] += score_weights.get(label, 0) * values.astype(float)
    return np.bincount(tokens.players, by_word[words] / np.bincount(words)[words])


def has_negative_values(explanations: pd.DataFrame) -> bool:
    """Whether any word lowers a score. Texts of one word do not count: their value is set, whatever the explainer."""
    return any(len(values) > 1 and values.min() < 0 for values in explanations["word_values"])
