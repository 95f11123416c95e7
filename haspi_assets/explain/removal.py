"""What a model's probabilities do when the tokens that a ranking puts first are kept or removed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from haspi_assets.auditing.explanations.faithfulness import METRICS, REMOVALS, SIGNED_METRICS, top_counts
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine, ScoringRequest
from haspi_assets.explain.explanation import generator_for


def _falls(engine: Engine, whole: np.ndarray, perturbed: np.ndarray) -> torch.Tensor:
    """Perturbed inputs × calibrated labels: the whole document's probability minus the perturbed input's."""
    probabilities = engine.classifier.probabilities(torch.from_numpy(np.vstack([whole, perturbed])))
    return probabilities[0] - probabilities[1:]


def shifts(engine: Engine, whole: np.ndarray, perturbed: np.ndarray) -> np.ndarray:
    """For each perturbed input, the mean over labels of the absolute change in probability."""
    return _falls(engine, whole, perturbed).abs().mean(dim=1).numpy()


def top_units(tokens: Tokens, importance: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Fractions × units: whether each unit is among the most important. Ties are broken at random."""
    ranks = np.lexsort((generator_for(tokens, "ties").random(len(importance)), -importance)).argsort()
    top: np.ndarray = ranks < top_counts(len(importance), fractions)[:, None]
    return top


def without_top(tokens: Tokens, importance: np.ndarray, fraction: float, filler: int) -> Tokens:
    """The document with its top units deleted. A document that would have no token left gets `filler`."""
    is_top = top_units(tokens, importance, [fraction])[0]
    remaining = np.delete(np.arange(len(tokens)), tokens.content[is_top[tokens.players]])
    if len(remaining):
        ids = tokens.ids[remaining]
    else:
        ids, remaining = np.array([filler]), np.zeros(1, int)
    return replace(tokens, ids=ids, word_index=tokens.word_index[remaining], spans=tokens.spans[remaining])


def verdicts_of(engine: Engine, documents: Mapping[str, Tokens]) -> pd.DataFrame:
    """Whether the model predicts each label for each whole document, at the thresholds on its card."""
    card = engine.classifier.card
    wholes = [ScoringRequest(tokens, np.ones((1, tokens.n_players), bool)) for tokens in documents.values()]
    scores = np.vstack([scores for _, [scores] in engine.run((None, [whole]) for whole in wholes)])
    rows = [
        (doc_id, label, predicted)
        for label, thresholds in card.thresholds(scores).items()
        for doc_id, predicted in zip(documents, scores[:, card.labels.index(label)] >= thresholds, strict=True)
    ]
    return pd.DataFrame(rows, columns=["doc_id", "label", "predicted"])


def removal_effects(
    engine: Engine,
    documents: Mapping[str, Tokens],
    importance: Mapping[str, Mapping[str, np.ndarray]],
    fractions: Sequence[float],
) -> pd.DataFrame:
    """Sufficiency and comprehensiveness of each document, from each explainer's importance of its tokens.

    A document with no content tokens has no rows.
    """

    def effect(doc_id: str, whole: np.ndarray, perturbed: np.ndarray) -> np.ndarray:
        return shifts(engine, whole, perturbed)

    return _effects(engine, documents, importance, fractions, METRICS, effect)


def signed_effects(
    engine: Engine,
    documents: Mapping[str, Tokens],
    support: Mapping[str, Mapping[str, np.ndarray]],
    fractions: Sequence[float],
    weights: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """Signed sufficiency and comprehensiveness of each document: the fall in the probability of its prediction.

    `support` ranks each document's units for each explainer, and `weights` are those of `prediction_weights`.
    """

    def effect(doc_id: str, whole: np.ndarray, perturbed: np.ndarray) -> np.ndarray:
        return np.asarray(_falls(engine, whole, perturbed).numpy() @ weights[doc_id])

    return _effects(engine, documents, support, fractions, SIGNED_METRICS, effect)


def _effects(
    engine: Engine,
    documents: Mapping[str, Tokens],
    importance: Mapping[str, Mapping[str, np.ndarray]],
    fractions: Sequence[float],
    metrics: tuple[str, str],
    effect: Callable[[str, np.ndarray, np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """The `effect` of keeping each ranking's top units and of removing them, under the two names in `metrics`."""

    def jobs() -> Iterator[tuple[str, list[ScoringRequest]]]:
        for doc_id, tokens in documents.items():
            if n_units := tokens.n_players:
                top = np.array([top_units(tokens, values[doc_id], fractions) for values in importance.values()])
                keep = np.stack([top, ~top]).reshape(-1, n_units)
                removals = [ScoringRequest(tokens, keep, delete=removal == "delete") for removal in REMOVALS]
                yield doc_id, [ScoringRequest(tokens, np.ones((1, n_units), bool)), *removals]

    effects = {
        doc_id: effect(doc_id, unperturbed, np.vstack(perturbed))
        for doc_id, (unperturbed, *perturbed) in engine.run(jobs())
    }
    levels = {
        "doc_id": effects,
        "removal": REMOVALS,
        "metric": metrics,
        "explainer": importance,
        "top_fraction": fractions,
    }
    index = pd.MultiIndex.from_product([list(level) for level in levels.values()], names=list(levels))
    return pd.DataFrame({"value": np.ravel(list(effects.values()))}, index=index).reset_index()
