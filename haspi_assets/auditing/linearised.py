"""Metrics in the form that inference.py takes. Arrays of outputs are seeds × documents."""

import numpy as np

from haspi_assets.auditing.population import Group, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.inference import Linear, Side


def side_of(population: Population, inside: np.ndarray, floor: float | None = None) -> Side:
    """One object for the same documents, so that two models' pulls on them add up."""
    key = (np.packbits(inside).tobytes(), floor)
    if key not in population.known_sides:
        population.known_sides[key] = Side(inside, population.codes, floor, population.weights)
    return population.known_sides[key]


def _ratio(above: np.ndarray, below: np.ndarray, side: Side) -> Linear:
    size = side.mean(below[:, side.rows])[:, None]
    value = side.mean(above[:, side.rows])[:, None] / size
    return Linear.mean(value + (above - value * below) / size, side)


def gap(population: Population, predicted: np.ndarray, label: str, group: Group, rate: str) -> Linear | None:
    """The group's rate minus the rest's. None where either has fewer than two documents or clusters."""
    actual = population.actual[label]
    hits, trials = confusion.indicators(confusion.kinds_of(actual, predicted), rate)
    # The documents that are a trial under some verdict, so that every model has the same.
    among = confusion.indicators(confusion.kinds_of(actual, np.array([[0], [1]])), rate)[1].any(axis=0)
    inside, rest = (side_of(population, own & among) for own in population.sides(label, group))
    if not all(side.is_usable and trials[:, side.rows].any(axis=1).all() for side in (inside, rest)):
        return None
    return _ratio(hits, trials, inside) - _ratio(hits, trials, rest)


def f1(population: Population, predicted: np.ndarray, label: str) -> Linear | None:
    if not (actual := population.actual[label]).any():
        return None
    side = side_of(population, population.labelled[label], float(actual.sum()) ** -2)
    return _ratio(2 * predicted * actual, predicted + actual, side) if side.is_usable else None


def auroc(
    population: Population, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray, *, paired: bool = False
) -> Linear | None:
    """By DeLong's placements: each document's share of the other class that it is ranked rightly against."""
    weights = population.weights
    # Two models' scores differ in every cluster, so a floor of one whole cluster would only swamp the difference.
    high, low = (
        side_of(population, own, max(own.sum(), 1) ** -2.0) if paired else Side(own, population.codes, None, weights)
        for own in (positives, negatives)
    )
    if not (high.is_usable and low.is_usable):
        return None
    placements = np.zeros_like(scores)
    for row, own in zip(placements, scores, strict=True):
        row[positives] = _share_below(own, positives, negatives, weights)
        row[negatives] = 1 - _share_below(own, negatives, positives, weights)
    of_positives = Linear.mean(placements, high)
    return Linear(of_positives.by_seed, of_positives.totals | Linear.mean(placements, low).totals)


def _share_below(scores: np.ndarray, own: np.ndarray, others: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    order = np.argsort(scores[others])
    mass = np.arange(len(order) + 1) if weights is None else np.append(0, weights[others][order].cumsum())
    below, up_to = (mass[scores[others][order].searchsorted(scores[own], side)] for side in ("left", "right"))
    share: np.ndarray = (below + up_to) / mass[-1] / 2
    return share
