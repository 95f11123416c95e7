"""The lowest and highest AOPC that any ranking reaches on a model, by beam search (Edin et al. 2025)."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from haspi_assets.auditing.explanations.faithfulness import METRICS, REMOVALS, top_counts
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine, ScoringRequest
from haspi_assets.explain.removal import shifts

_SEARCHES = list(product(REMOVALS, METRICS, (-1, 1)))
"""Each search's removal, metric and sign. The sign is −1 for the lowest AOPC and 1 for the highest."""


def aopc_bounds(engine: Engine, documents: Mapping[str, Tokens], fractions: Sequence[float], beam: int) -> pd.DataFrame:
    rows = []
    for doc_id, tokens in documents.items():
        if tokens.n_players:
            best = _search(engine, tokens, fractions, beam)
            for removal, metric in product(REMOVALS, METRICS):
                rows.append((doc_id, removal, f"aopc_{metric}", best[removal, metric, -1], best[removal, metric, 1]))
    return pd.DataFrame(rows, columns=["doc_id", "removal", "metric", "lowest", "highest"])


def _search(engine: Engine, tokens: Tokens, fractions: Sequence[float], beam: int) -> dict[tuple[str, str, int], float]:
    """Grow each beam's set of top tokens by one at a time. All eight searches share the engine's batches."""
    n_units = tokens.n_players
    full_scores = engine.scores(ScoringRequest(tokens, np.ones((1, n_units), bool)))
    beams = [(np.zeros((1, n_units), bool), np.zeros(1))] * len(_SEARCHES)
    for share in np.bincount(top_counts(n_units, fractions))[1:] / len(fractions):
        grown = [_grow(*candidates) for candidates in beams]
        requests = [
            ScoringRequest(tokens, top if metric == "sufficiency" else ~top, delete=removal == "delete")
            for (removal, metric, _), (top, _) in zip(_SEARCHES, grown, strict=True)
        ]
        [(_, answers)] = engine.run([(None, requests)])
        beams = []
        for (_, _, sign), (top, area), scores in zip(_SEARCHES, grown, answers, strict=True):
            effect = sign * shifts(engine, full_scores, scores)
            area = area + share * effect
            # A size between two fractions adds no area, so there the effect so far stands in for what is to come.
            order = np.argsort(-(area if share else area + effect), kind="stable")
            _, first_occurrences = np.unique(np.packbits(top[order], axis=1), axis=0, return_index=True)
            survivors = order[np.sort(first_occurrences)[:beam]]
            beams.append((top[survivors], area[survivors]))
    return {search: float(search[2] * area[0]) for search, (_, area) in zip(_SEARCHES, beams, strict=True)}


def _grow(top: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend each set of top units by each unit that it lacks. A new set inherits its parent's area."""
    parent, token = np.nonzero(~top)
    grown = top[parent]
    grown[np.arange(len(token)), token] = True
    return grown, area[parent]
