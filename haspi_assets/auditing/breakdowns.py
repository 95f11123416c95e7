"""One model's calibration, confusion and errors across thresholds: for all documents, or for each group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing import performance as overall
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.stats.bootstrap import ratio

Groups = Sequence[Group | None]
"""None stands for all documents."""

_GROUP_DRAWS = 400
_CUTS = np.arange(1, 20) / 20
_WHO = ["label", "axis", "group_name"]


def _frame(rows: Iterator[Sequence[Any]], names: list[str], numbers: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows), columns=[*names, *numbers])
    return table.astype(dict.fromkeys(names, "str") | {name: int if name[0] == "n" else float for name in numbers})


def _inside(population: Population, label: str, group: Group | None) -> np.ndarray:
    return population.labelled[label] if group is None else population.sides(label, group)[0]


def calibration(population: Population, model: Outputs, groups: Groups) -> pd.DataFrame:
    """Rows of the table `calibration`, for the bins that hold a document."""

    def rows() -> Iterator[Sequence[Any]]:
        for label, probabilities in model.probabilities.items():
            bins, mass = overall.bins_of(probabilities), population.mass(label)
            summed = np.array([mass, mass * probabilities, mass * population.actual[label]])
            for group in groups:
                inside = np.flatnonzero(_inside(population, label, group))
                counts = np.bincount(bins[inside], minlength=overall.BINS)
                total, *sums = (np.bincount(bins[inside], values[inside], overall.BINS) for values in summed)
                for number in np.flatnonzero(counts):
                    means = (values[number] / total[number] for values in sums)
                    yield label, *(group or (None, None)), number, *means, counts[number]

    return _frame(rows(), _WHO, ["bin", "mean_score", "positive_rate", "n"]).astype({"bin": int})


def confusion_matrix(population: Population, model: Outputs, groups: Groups) -> pd.DataFrame:
    """Rows of the table `confusion`, for exclusive classes. Pairs of classes that never occur have rows too."""
    classes = list(population.actual)

    def rows() -> Iterator[Sequence[Any]]:
        truth = np.argmax(list(population.actual.values()), axis=0)
        chosen = np.argmax([model.predicted.get(name, np.zeros(len(truth))) for name in classes], axis=0)
        known, pairs = np.any(list(population.actual.values()), axis=0), truth * len(classes) + chosen
        weights = np.ones(len(truth)) if population.weights is None else population.weights
        for group in groups if model.predicted else ():
            inside = known if group is None else known & population.groups[group]
            sums = (np.bincount(pairs[inside], masses, len(classes) ** 2) for masses in (None, weights[inside]))
            for pair, numbers in enumerate(zip(*sums, strict=True)):
                yield *(group or (None, None)), classes[pair // len(classes)], classes[pair % len(classes)], *numbers

    return _frame(rows(), ["axis", "group_name", "truth", "predicted"], ["n", "weight"])


def threshold_curves(population: Population, model: Outputs, groups: Groups) -> pd.DataFrame:
    """At 0.05 to 0.95 for probabilities, or else at those quantiles of the scores; and at the model's own cut."""

    def rows() -> Iterator[Sequence[Any]]:
        for label, scores in model.scores.items():
            deployed = model.thresholds.get(label)
            is_probability = np.array_equal(scores, model.probabilities.get(label, []))
            grid = _CUTS if is_probability else np.quantile(scores, _CUTS, method="lower")
            cuts = np.unique(grid if deployed is None else [*grid, deployed])
            kinds, mass = 2 * cuts.searchsorted(scores, "right") + population.actual[label], population.mass(label)
            for group in groups:
                sides = population.sides(label, group) if group else (population.labelled[label], False)
                by_band = (np.bincount(kinds, mass * side, 2 * len(cuts) + 2).reshape(-1, 2) for side in sides)
                # For each cut, the shares of the negatives and of the positives that lie below it.
                group_below, rest_below = (ratio(masses.cumsum(axis=0)[:-1], masses.sum(axis=0)) for masses in by_band)
                for cut, (tnr, fnr), (rest_tnr, rest_fnr) in zip(cuts, group_below, rest_below, strict=True):
                    yield label, *(group or (None, None)), cut, cut == deployed, 1 - tnr, fnr, 1 - rest_tnr, rest_fnr

    return _frame(rows(), _WHO, ["threshold", "deployed", "fpr", "fnr", "rest_fpr", "rest_fnr"]).astype(
        {"deployed": bool}
    )


def group_performance(population: Population, model: Outputs, *, exclusive: bool) -> pd.DataFrame:
    """Within each group: ece and brier, and for exclusive classes their three summaries."""
    wanted = [*(overall.LOWER_IS_BETTER if model.probabilities else ())]
    wanted += ["accuracy", "macro_f1", "macro_auroc"] if exclusive else []
    if not exclusive and population.strata is None:
        model = replace(model, scores={}, predicted={})  # spares the ranking

    def rows() -> Iterator[Sequence[Any]]:
        for group, inside in population.groups.items():
            if wanted and inside.any():
                table = overall.performance(
                    population, model, draws=_GROUP_DRAWS, exclusive=exclusive, rows=np.flatnonzero(inside)
                )
                for label, metric, *numbers, reason in table.to_numpy().tolist():
                    if metric in wanted and (metric != "accuracy" or pd.isna(label)):
                        yield label, *group, metric, reason, *numbers, inside.sum()

    return _frame(rows(), [*_WHO, "metric", "reason"], ["value", "ci_low", "ci_high", "n_group"])
