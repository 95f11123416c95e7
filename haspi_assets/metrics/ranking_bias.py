"""Bias that needs no threshold: the three AUCs of Borkan et al. 2019. Lower is worse in each."""

import numpy as np
import pandas as pd

from haspi_assets.metrics.fairness import COLUMNS
from haspi_assets.metrics.linearised import Outputs, Population
from haspi_assets.metrics.performance import ranking_metrics

SIDES = {"subgroup_auc": (True, True), "bpsn_auc": (False, True), "bnsp_auc": (True, False)}
"""Whether the positives, and whether the negatives, come from the group rather than the rest."""


def ranking_bias(population: Population, model: Outputs) -> pd.DataFrame:
    """Rows of the table `fairness`, with DeLong's intervals."""
    rows = []
    for label, actual in population.actual.items():
        for group, inside in population.groups.items():
            shared = {"label": label, "axis": group[0], "group_name": group[1], "n_group": inside.sum()}
            shared |= {"n_rest": (~inside).sum(), "reliable": population.is_reliable(label, group)}
            for metric, (own_positives, own_negatives) in SIDES.items():
                positives, negatives = actual & (inside == own_positives), ~actual & (inside == own_negatives)
                rows.append(
                    shared | {"metric": metric} | _auc(population, model.scores.get(label), positives, negatives)
                )
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _auc(
    population: Population, scores: np.ndarray | None, positives: np.ndarray, negatives: np.ndarray
) -> dict[str, object]:
    if scores is None:
        return {"reason": "the model has no score for this label"}
    if not (positives.any() and negatives.any()):
        return {"reason": f"there are no {'negatives' if positives.any() else 'positives'} to rank"}
    if found := population.auroc(scores[None], positives, negatives):
        low, high = found.estimate().bounds.clip(0, 1)
        return {"value": found.by_seed[0], "ci_low": low, "ci_high": high, "interval_method": "delong"}
    both = positives | negatives  # one document on a side says nothing of its spread
    value = ranking_metrics(scores[both], positives[both], np.ones((1, both.sum())))[0][0]
    return {"value": value, "ci_low": 0, "ci_high": 1, "interval_method": "delong"}
