"""Metrics in the form that stats/inference.py takes. Arrays of scores and verdicts are seeds × documents."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import Group, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.inference import JoinedFolds, Linear, Side
from haspi_assets.stats.two_phase import SampledSide


def side_of(
    population: Population, inside: np.ndarray, floor: float | None = None, fold_effect: float | None = None
) -> Side:
    """One object for the same documents, so that two models' influences on them add up.

    With a `fold_effect`, from `pooled_fold_effect`, variation between the population's folds counts as uncertainty.
    """
    key = (np.packbits(inside).tobytes(), floor, fold_effect)
    if key not in population.cached_sides:
        population.cached_sides[key] = new_side(population, inside, floor, fold_effect)
    return population.cached_sides[key]


def new_side(
    population: Population, inside: np.ndarray, floor: float | None = None, fold_effect: float | None = None
) -> Side:
    if population.units and population.weights is not None:
        return SampledSide(inside, population.weights, population.units)
    folds = None if fold_effect is None or population.folds is None else JoinedFolds(population.folds, fold_effect)
    return Side(inside, population.codes, floor, population.weights, population.frequencies, folds)


def by_pattern(population: Population, verdicts: Sequence[np.ndarray]) -> tuple[Population, np.ndarray | slice]:
    """The population with one row for all documents that are alike in groups, truth, weight, fold and verdicts.

    Gaps come out the same on it, at a cost that does not grow with the documents. Also returns which rows it keeps.
    Documents in clusters are not alike, and stay as they are.
    """
    if population.clusters is not None or population.units or not population.groups:
        return population, slice(None)
    bits = [*population.labelled.values(), *population.actual.values(), *population.groups.values()]
    bits += [*population.rests.values(), *(column > 0 for column in verdicts)]
    patterns = np.zeros(len(population.codes), np.int64)
    if population.weights is not None:
        patterns = pd.factorize(population.weights)[0]
    if population.folds is not None:
        patterns = pd.factorize(patterns * (population.folds.max() + 1) + population.folds)[0]
    for start in range(0, len(bits), 32):
        for bit in bits[start : start + 32]:
            patterns <<= 1
            patterns += bit
        patterns = pd.factorize(patterns)[0]
    frequencies = np.bincount(patterns)
    if len(frequencies) > len(patterns) / 4:
        return population, slice(None)
    rows = np.empty(len(frequencies), int)
    rows[patterns] = np.arange(len(patterns))
    reduced = Population(
        population.documents.iloc[rows],
        population.truth.iloc[rows],
        {group: inside[rows] for group, inside in population.groups.items()},
        rests={group: rest[rows] for group, rest in population.rests.items()},
        frequencies=frequencies,
    )
    return reduced, rows


def _ratio(numerators: np.ndarray, denominators: np.ndarray, side: Side) -> Linear:
    """The ratio of two means, each of seeds × the side's rows."""
    denominator = side.mean(denominators)[:, None]
    ratio = side.mean(numerators)[:, None] / denominator
    return Linear.mean_of_side(ratio + (numerators - ratio * denominators) / denominator, side)


def gap(
    population: Population, predicted: np.ndarray, label: str, group: Group, rate: str, fold_effect: float | None = None
) -> Linear | None:
    """The group's rate minus the rest's. None where either has fewer than two documents or clusters."""
    actual, outcomes = population.actual[label], confusion.RATES[rate].among
    # The documents that are a trial under some verdict, so that every model has the same sides.
    counts_negatives, counts_positives = min(outcomes) < confusion.FN, max(outcomes) >= confusion.FN
    can_be_trial = (~actual & counts_negatives) | (actual & counts_positives)
    rates = []
    for members in population.sides(label, group):
        side = side_of(population, members & can_be_trial, fold_effect=fold_effect)
        hits, trials = confusion.indicators(confusion.kinds_of(actual[side.rows], predicted[:, side.rows]), rate)
        if not (side.is_usable and trials.any(axis=1).all()):
            return None
        rates.append(_ratio(hits, trials, side))
    return rates[0] - rates[1]


def pooled_fold_effect(population: Population, arm: np.ndarray, reference: np.ndarray, label: str) -> float | None:
    """By how much the folds multiply the variance of a change in a gap, on average over the groups and both errors.

    A few folds often agree by chance on any one gap. None without folds.
    """
    if population.folds is None:
        return None
    effects, precisions = [], []
    for group, rate in product(population.groups, ("fpr", "tpr")):
        after, before = (gap(population, verdicts, label, group, rate) for verdicts in (arm, reference))
        if after and before:
            change = after - before
            estimate = change.estimate()
            of_documents = estimate.standard_error**2 * (1 - estimate.seed_share)
            effects.append(change.variance_between(JoinedFolds(population.folds)) / of_documents)
            precisions.append(1 / of_documents)
    # Folds differ most, beside their documents' noise, on the gaps that are measured best.
    return float(np.average(effects, weights=precisions)) if effects else 1.0


def f1(population: Population, predicted: np.ndarray, label: str) -> Linear | None:
    """None where the label has no positive, or fewer than two documents or clusters."""
    actual = population.actual[label]
    if not (positives := np.count_nonzero(actual)):
        return None
    side = side_of(population, population.labelled[label], float(positives) ** -2)
    verdicts, truth = predicted[:, side.rows], actual[side.rows]
    return _ratio(2 * verdicts * truth, verdicts + truth, side) if side.is_usable else None


def dense_ranks(scores: np.ndarray) -> np.ndarray:
    """For each row of scores, whole numbers from 0 in the same order. Equal scores get the same one."""
    return np.stack([np.unique(row, return_inverse=True)[1] for row in scores])


def auroc(population: Population, ranks: np.ndarray, positives: Side, negatives: Side) -> Linear | None:
    """From `dense_ranks`, by DeLong's placements: each document's share of the other class that it is ranked rightly
    against. None where a class has fewer than two documents or clusters.
    """
    if not (positives.is_usable and negatives.is_usable):
        return None
    of_positives, of_negatives = [], []
    for seed_ranks in ranks:
        positive_ranks, negative_ranks = seed_ranks[positives.rows], seed_ranks[negatives.rows]
        of_positives.append(_share_below(positive_ranks, negative_ranks, negatives, population.weights))
        of_negatives.append(1 - _share_below(negative_ranks, positive_ranks, positives, population.weights))
    area = Linear.mean_of_side(np.array(of_positives), positives)
    return Linear(area.by_seed, area.influences | Linear.mean_of_side(np.array(of_negatives), negatives).influences)


def paired_auroc(population: Population, scores: np.ndarray, label: str) -> Linear | None:
    """The label's AUROC, in the form in which another model's can be subtracted from it."""
    actual = population.actual[label]
    # Two models' scores differ in every cluster, so a floor of one whole cluster would only swamp the difference.
    positives, negatives = (
        side_of(population, members, max(int(np.count_nonzero(members)), 1) ** -2.0)
        for members in (actual, population.labelled[label] & ~actual)
    )
    return auroc(population, dense_ranks(scores), positives, negatives)


def _share_below(ranks: np.ndarray, other_ranks: np.ndarray, others: Side, weights: np.ndarray | None) -> np.ndarray:
    """For each of `ranks`, the share of the other class that ranks lower. A tie counts half."""
    mass = np.bincount(other_ranks, None if weights is None else weights[others.rows], ranks.max() + 1)
    up_to = mass.cumsum()
    shares: np.ndarray = (up_to[ranks] - mass[ranks] / 2) / up_to[-1]
    return shares
