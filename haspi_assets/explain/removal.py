"""What a model's probabilities do when the tokens that a ranking puts first are kept or removed."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine, Request
from haspi_assets.explain.explanation import generator_for
from haspi_assets.metrics.faithfulness import METRICS, REMOVALS, top_counts


def shifts(engine: Engine, whole: np.ndarray, perturbed: np.ndarray) -> np.ndarray:
    """For each perturbed input, the mean over labels of the absolute change in probability."""
    probabilities = engine.classifier.probabilities(torch.from_numpy(np.vstack([whole, perturbed])))
    return (probabilities[1:] - probabilities[0]).abs().mean(dim=1).numpy()


def removal_effects(
    engine: Engine,
    documents: Mapping[str, Tokens],
    importance: Mapping[str, Mapping[str, np.ndarray]],
    fractions: Sequence[float],
) -> pd.DataFrame:
    """Sufficiency and comprehensiveness of each document, from each explainer's importance of its tokens.

    A document with no content tokens has no rows.
    """

    def jobs() -> Iterator[tuple[str, list[Request]]]:
        for doc_id, tokens in documents.items():
            if size := len(tokens.content):
                lots, counts = generator_for(tokens, "ties").random(size), top_counts(size, fractions)
                ranks = [np.lexsort((lots, -values[doc_id])).argsort() for values in importance.values()]
                top = np.array(ranks)[:, None] < counts[:, None]
                keep = np.stack([top, ~top]).reshape(-1, size)
                removals = [Request(tokens, keep, delete=removal == "delete") for removal in REMOVALS]
                yield doc_id, [Request(tokens, np.ones((1, size), bool)), *removals]

    found = {doc_id: shifts(engine, whole, np.vstack(rest)) for doc_id, (whole, *rest) in engine.run(jobs())}
    levels = {
        "doc_id": found,
        "removal": REMOVALS,
        "metric": METRICS,
        "explainer": importance,
        "top_fraction": fractions,
    }
    index = pd.MultiIndex.from_product([list(level) for level in levels.values()], names=list(levels))
    return pd.DataFrame({"value": np.ravel(list(found.values()))}, index=index).reset_index()
