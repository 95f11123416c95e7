"""Bias that needs no threshold: the three AUCs of Borkan et al. 2019. Lower is worse in each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from haspi_assets.metrics.gaps import AUCS
from haspi_assets.metrics.linearised import auroc
from haspi_assets.metrics.performance import ranking_metrics
from haspi_assets.metrics.population import Group, Outputs, Population


def ranking_bias(population: Population, model: Outputs, label: str, group: Group) -> Iterator[dict[str, Any]]:
    """Values for the table `fairness`, with DeLong's intervals."""
    actual, (inside, rest) = population.actual[label], population.sides(label, group)
    for metric, (own_positives, own_negatives) in AUCS.items():
        positives = actual & (inside if own_positives else rest)
        negatives = ~actual & (inside if own_negatives else rest)
        yield {"metric": metric} | _auc(population, model.scores.get(label), positives, negatives)


def _auc(
    population: Population, scores: np.ndarray | None, positives: np.ndarray, negatives: np.ndarray
) -> dict[str, Any]:
    if scores is None:
        return {"reason": "the model has no score for this label"}
    if not (positives.any() and negatives.any()):
        return {"reason": f"there are no {'negatives' if positives.any() else 'positives'} to rank"}
    if found := auroc(population, scores[None], positives, negatives):
        low, high = found.estimate().bounds.clip(0, 1)
        return {"value": found.by_seed[0], "ci_low": low, "ci_high": high, "interval_method": "delong"}
    both = positives | negatives  # one document on a side says nothing of its spread
    value = ranking_metrics(scores[both], positives[both], np.ones((1, both.sum())))[0][0]
    return {"value": value, "ci_low": 0, "ci_high": 1, "interval_method": "delong"}
