"""A sampled log in the form that measures of performance and comparisons work on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Key
from haspi_assets.errors import InputError
from haspi_assets.stats.two_phase import SCORE_BANDS, LabelledUnits

_NEXT_TO_NOTHING = 1e-9
_RAKING_SWEEPS = 20


def verdict_patterns(models: Sequence[Outputs], label: str) -> np.ndarray:
    """A number for each document, which is equal where every model's verdict is."""
    patterns = np.zeros(len(models[0].predicted[label]), np.int64)
    for model in models:
        patterns = 2 * patterns + (model.predicted[label] > 0)
    return patterns if len(models) < 4 else np.asarray(pd.factorize(patterns)[0])


def require_sampled_verdicts(population: Population, models: Sequence[Outputs]) -> None:
    """Refuse verdicts that a sample was not drawn by. Its intervals would miss the errors that hide in large strata."""
    if population.strata is None or population.weights is None:
        return
    rows = np.flatnonzero(population.weights)
    strata, weights = population.strata[rows], population.weights[rows]
    n_in_unlabelled_strata = len(population.strata) - weights.sum()
    for model, label in ((own, label) for own in models for label in own.predicted):
        is_flagged = (model.predicted[label] > 0) & ~model.no_verdict.get(label, np.False_)
        divides_a_stratum = np.intersect1d(strata[is_flagged[rows]], strata[~is_flagged[rows]]).size
        n_unexplained = np.count_nonzero(is_flagged) - weights @ is_flagged[rows]
        if divides_a_stratum or not -0.5 < n_unexplained < n_in_unlabelled_strata + 0.5:
            raise InputError(
                "These are not the verdicts that the sample was drawn by, and its labels cannot vouch for others. "
                "Audit the same models at the same threshold. For a new model or threshold, draw a new sample with "
                "every model in it."
            )


def labelled_units(
    population: Population, models: Sequence[Outputs], label: str, rows: np.ndarray, weights: np.ndarray
) -> LabelledUnits:
    """The units of these rows of the log. One that has no label stands in for others that have none."""
    assert population.strata is not None
    is_labelled, patterns = population.labelled[label][rows], verdict_patterns(models, label)
    scores = pd.Series(models[0].scores.get(label, patterns)[rows]).groupby(patterns[rows])
    bands = ((scores.rank() - 0.5) / scores.transform("size") * SCORE_BANDS).to_numpy(int)
    strata = np.where(is_labelled, population.strata[rows], -1 - np.arange(len(rows)))
    return LabelledUnits(
        truth=np.where(is_labelled, population.actual[label][rows], np.nan),
        weights=weights,
        cells=pd.factorize(strata * (patterns.max() + 1) + patterns[rows])[0],
        kinds=patterns[rows] * SCORE_BANDS + bands,
        clusters=pd.factorize(population.codes[rows])[0],
        log_design_effect=_design_effect(population, models[0].predicted[label]),
    )


def _design_effect(population: Population, verdicts: np.ndarray) -> float:
    """That of the log's share flagged. It stands in for that of the labels, of which the log has too few."""
    if population.clusters is None or not (residuals := verdicts - verdicts.mean()).any():
        return 1
    return max(float(np.square(np.bincount(population.clusters, residuals)).sum() / (residuals @ residuals)), 1)


def _raked(
    population: Population, models: Sequence[Outputs], label: str, within: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and weights that give each group, and everyone, the log's number of each pattern of verdicts.

    Where none of those rows is labelled, one of them is added to stand in, or they would count as not being there.
    """
    in_log = population.log(label).labelled[label] & (True if within is None else within)
    is_unit, patterns = population.labelled[label] & in_log, verdict_patterns(models, label)
    weights, n_patterns = population.mass(label).copy(), patterns.max() + 1
    margins = []
    for inside in (*population.groups.values(), in_log):
        cells = np.where(in_log, patterns + n_patterns * inside, 2 * n_patterns)
        totals = np.bincount(cells, minlength=2 * n_patterns + 1)[:-1]
        for cell in np.flatnonzero(totals * (np.bincount(cells[is_unit], minlength=len(totals)) == 0)):
            members = np.flatnonzero(cells == cell)
            is_unit[stand_in := members[len(members) // 2]], weights[stand_in] = True, totals[cell]
        margins.append((inside, totals))
    rows = np.flatnonzero(is_unit)
    weights = weights[rows]
    for inside, totals in margins * _RAKING_SWEEPS:
        cells = patterns[rows] + n_patterns * inside[rows]
        weights *= totals[cells] / np.bincount(cells, weights)[cells]
    return rows, weights


def mirror(
    population: Population, models: Sequence[Outputs], within: np.ndarray | None = None
) -> tuple[Population, list[Outputs]]:
    """The labelled rows of a sampled log, or of its rows `within`, twice: as positives, and then as negatives.

    Each weighs as much as it stands for in the copy with its own label. Any other population is returned as it is.
    """
    if population.strata is None:
        return population, list(models)
    [label] = population.actual
    rows, weights = _raked(population, models, label, within)
    units, twice = labelled_units(population, models, label, rows, weights), np.tile(rows, 2)
    shares = np.concatenate([units.positive_shares, 1 - units.positive_shares])
    documents = {
        "doc_id": np.arange(len(twice)),
        "cluster": np.nan,
        "weight": np.tile(weights, 2) * np.maximum(shares, _NEXT_TO_NOTHING),
    }

    def of_rows(arrays: Mapping[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        return {key: values[twice] for key, values in arrays.items()}

    mirrored = replace(
        population,
        documents=pd.DataFrame(documents),
        truth=pd.DataFrame({label: np.repeat([True, False], len(rows))}),
        groups=of_rows(population.groups),
        rests=of_rows(population.rests),
        votes={},
        unjudged={},
        units=units,
    )
    return mirrored, [
        Outputs(
            of_rows(model.scores),
            of_rows(model.predicted),
            probabilities=of_rows(model.probabilities),
            thresholds=model.thresholds,
        )
        for model in models
    ]
