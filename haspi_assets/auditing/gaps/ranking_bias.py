"""Bias that needs no threshold: the three AUCs of Borkan et al. 2019. Lower is worse in each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from haspi_assets.auditing.gaps.registry import AUC_MEANS, AUCS
from haspi_assets.auditing.linearised import auroc
from haspi_assets.auditing.performance import ranking_metrics
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.auditing.rows import grouped
from haspi_assets.stats.inference import Estimate

_POWER = -5


def ranking_bias(population: Population, model: Outputs, label: str, group: Group) -> Iterator[dict[str, Any]]:
    """Values for the table `fairness`, with DeLong's intervals."""
    actual, (inside, rest) = population.actual[label], population.sides(label, group)
    scores, classes = model.scores.get(label), (actual, ~actual)
    sides = {(kind, own): classes[kind] & (inside if own else rest) for kind in (0, 1) for own in (True, False)}
    ordered = {}
    if scores is not None and population.clusters is None and population.weights is None:
        ordered = {key: np.sort(np.compress(rows, scores)) for key, rows in sides.items()}
    for metric, (own_positives, own_negatives) in AUCS.items():
        keys = (0, own_positives), (1, own_negatives)
        if ordered and min(len(ordered[key]) for key in keys) > 1:
            yield {"metric": metric} | _from_sorted(*(ordered[key] for key in keys))
        else:
            yield {"metric": metric} | _auc(population, scores, *(sides[key] for key in keys))


def _from_sorted(positives: np.ndarray, negatives: np.ndarray) -> dict[str, Any]:
    """What `_auc` gives for independent documents, at the cost of the smaller side."""
    few, many = sorted((positives, negatives), key=len)
    below, up_to = many.searchsorted(few, "left"), many.searchsorted(few, "right")
    own = (below + up_to) / len(many) / 2
    # The larger side's placements rise by half a document at each of those places.
    runs = np.diff(np.sort(np.concatenate([below, up_to]), kind="stable"), prepend=0, append=len(many))
    theirs = np.arange(len(runs)) / len(few) / 2
    sizes, squares = np.array([len(few), len(many)]), [own.var() * len(few), runs @ (theirs - 1 + own.mean()) ** 2]
    variances = (np.array(squares) + 1) / sizes / (sizes - 1)
    value = own.mean() if few is positives else 1 - own.mean()
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    low, high = Estimate(value, np.sqrt(variances.sum()), max(freedom, 1)).bounds.clip(0, 1)
    return {"value": value, "ci_low": low, "ci_high": high, "interval_method": "delong"}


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
    weights = np.ones(both.sum()) if population.weights is None else population.weights[both]
    value = ranking_metrics(scores[both], positives[both], weights[None])[0][0]
    return {"value": value, "ci_low": 0, "ci_high": 1, "interval_method": "delong"}


def generalised_means(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each label and axis, over the reliable groups that have a value. The bounds are those of the groups'."""
    for name, part in AUC_MEANS.items():
        for (label, axis), own in grouped((row for row in rows if row["metric"] == part), "label", "axis").items():
            keys = ("value", "ci_low", "ci_high")
            known = [[row[key] for key in keys] for row in own if row["reliable"] and "value" in row]
            found: dict[str, Any] = {"reason": f"no reliable group has a value of {part}"}
            if known:
                means = np.mean(np.clip(known, 1e-12, 1) ** _POWER, axis=0) ** (1 / _POWER)
                found = dict(zip(keys, means, strict=True)) | {"interval_method": "delong"}
            yield {"label": label, "axis": axis, "metric": name, "reliable": bool(known)} | found
