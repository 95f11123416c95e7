"""Bias that needs no threshold: the three AUCs of Borkan et al. 2019. Lower is worse in each."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from haspi_assets.auditing.gaps.registry import AUC_MEANS, AUCS
from haspi_assets.auditing.linearised import auroc, dense_ranks, new_side
from haspi_assets.auditing.mirror import mirror
from haspi_assets.auditing.performance import ranking_metrics
from haspi_assets.auditing.population import NO_LABELS, Group, Outputs, Population
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.stats.inference import Estimate

_POWER = -5
_Class = tuple[bool, bool]
"""Whether the documents are positive, and whether they are the group's rather than the rest's."""


def ranking_bias(population: Population, model: Outputs, label: str) -> dict[Group, list[Row]]:
    """For each group, its three rows of the table `fairness`, with DeLong's intervals."""
    if (scores := model.scores.get(label)) is None:
        rows: list[Row] = [{"metric": metric, "reason": "the model has no score for this label"} for metric in AUCS]
        return dict.fromkeys(population.groups, rows)
    if not population.labelled[label].any():
        return {group: [{"metric": metric, "reason": NO_LABELS} for metric in AUCS] for group in population.groups}
    if population.strata is not None:
        population, [model] = mirror(population, [model])
        scores = model.scores[label]
    actual, ranks = population.actual[label], cache(lambda: dense_ranks(scores[None]))
    is_independent = population.clusters is None and population.weights is None

    def areas(group: Group) -> Iterator[Row]:
        inside, rest = population.sides(label, group)
        members: dict[_Class, np.ndarray] = {
            (is_positive, is_inside): (actual if is_positive else ~actual) & (inside if is_inside else rest)
            for is_positive in (True, False)
            for is_inside in (True, False)
        }
        sorted_scores = cache(lambda key: np.sort(np.compress(members[key], scores)))
        side = cache(lambda key: new_side(population, members[key]))
        for metric, (positives_inside, negatives_inside) in AUCS.items():
            positives, negatives = (True, positives_inside), (False, negatives_inside)
            if is_independent and min(len(sorted_scores(positives)), len(sorted_scores(negatives))) > 1:
                yield {"metric": metric} | _row(_from_sorted(sorted_scores(positives), sorted_scores(negatives)))
            elif area := auroc(population, ranks(), side(positives), side(negatives)):
                yield {"metric": metric} | _row(area.estimate())
            else:
                yield {"metric": metric} | _from_too_few(population, scores, members[positives], members[negatives])

    return {group: list(areas(group)) for group in population.groups}


def _row(area: Estimate) -> Row:
    low, high = area.bounds.clip(0, 1)
    return {"value": area.value, "ci_low": low, "ci_high": high, "interval_method": "delong"}


def _from_sorted(positives: np.ndarray, negatives: np.ndarray) -> Estimate:
    """DeLong's estimate for independent documents of equal weight, at the cost of the smaller class."""
    few, many = sorted((positives, negatives), key=len)
    below, up_to = many.searchsorted(few, "left"), many.searchsorted(few, "right")
    placements = (below + up_to) / len(many) / 2
    # The larger class's placements rise by half a document at each of those places.
    run_lengths = np.diff(np.sort(np.concatenate([below, up_to]), kind="stable"), prepend=0, append=len(many))
    run_placements = np.arange(len(run_lengths)) / len(few) / 2
    sizes = np.array([len(few), len(many)])
    squares = [placements.var() * len(few), run_lengths @ (run_placements - 1 + placements.mean()) ** 2]
    variances = (np.array(squares) + 1) / sizes / (sizes - 1)
    value = placements.mean() if few is positives else 1 - placements.mean()
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return Estimate(value, np.sqrt(variances.sum()), max(degrees_of_freedom, 1))


def _from_too_few(population: Population, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> Row:
    """One document or cluster of a class gives a value, and says nothing of its spread."""
    if population.units and population.weights is not None:  # without the copies that weigh next to nothing
        positives, negatives = (rows & (population.weights > 1e-3) for rows in (positives, negatives))
    if not (positives.any() and negatives.any()):
        return {"reason": f"there are no {'negatives' if positives.any() else 'positives'} to rank"}
    both = positives | negatives
    weights = np.ones(both.sum()) if population.weights is None else population.weights[both]
    value = ranking_metrics(scores[both], positives[both], weights[None])[0][0]
    return {"value": value, "ci_low": 0, "ci_high": 1, "interval_method": "delong"}


def generalised_means(rows: list[Row]) -> Iterator[Row]:
    """For each label and axis, over the reliable groups that have a value. Bounds are means of the groups' bounds."""
    columns = ("value", "ci_low", "ci_high")
    for name, part in AUC_MEANS.items():
        for (label, axis), groups in grouped((row for row in rows if row["metric"] == part), "label", "axis").items():
            numbers = [[row[column] for column in columns] for row in groups if row["reliable"] and "value" in row]
            summary: Row = {"reason": f"no reliable group has a value of {part}"}
            if numbers:
                means = np.mean(np.clip(numbers, 1e-12, 1) ** _POWER, axis=0) ** (1 / _POWER)
                summary = dict(zip(columns, means, strict=True)) | {"interval_method": "delong"}
            yield {"label": label, "axis": axis, "metric": name, "reliable": bool(numbers)} | summary
