"""Two models of one seed, by the paired bootstrap of El Kacemi et al.: the same resamples of documents for both."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from haspi_assets.auditing.comparisons.paired import faithfulness_differences, is_enough
from haspi_assets.auditing.comparisons.verdicts import NO_VALUE, Margins, decide
from haspi_assets.auditing.gaps.registry import COMPARED_GAPS, COMPARED_MEANS, GAPS
from haspi_assets.auditing.performance import ranking_metrics
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.bootstrap import percentile_interval, ratio, resample_weights
from haspi_assets.stats.inference import Change

_RANKING_DRAWS = 1000
Key = tuple[str, str | None, str | None, str | None]
"""metric, label, axis, group_name"""


def _weights(codes: np.ndarray, draws: int) -> Iterator[np.ndarray]:
    yield np.ones((1, len(codes)))
    yield from (block[:, codes] for block in resample_weights(codes, draws))


def _resampled_counts(outcomes: np.ndarray, sides: list[np.ndarray], codes: np.ndarray, draws: int) -> np.ndarray:
    """Confusion counts as (1 + draws) × sides × labels × 4, from documents × outcomes. The first is as observed."""
    to_units = [sparse.csr_array((side.astype(np.float32), (codes, np.arange(len(codes))))) for side in sides]
    by_unit = np.hstack([members @ outcomes for members in to_units])
    counts = np.vstack([by_unit.sum(axis=0), *(weights @ by_unit for weights in resample_weights(codes, draws))])
    # Every later step runs along the draws, so they lie side by side in memory.
    return np.asfortranarray(counts.reshape(1 + draws, len(sides), -1, 4))


def resampled(population: Population, model: Outputs, draws: int) -> dict[Key, np.ndarray]:
    """Each measure as observed, and then in each resample."""
    measures: dict[Key, np.ndarray] = {}
    labelled = population.labelled
    for label, scores in model.scores.items():
        blocks = _weights(population.codes, min(draws, _RANKING_DRAWS))
        measures["auroc", label, None, None] = np.concatenate(
            [
                ranking_metrics(scores, population.actual[label], weights * population.mass(label))[0]
                for weights in blocks
            ]
        )
    if not model.predicted:
        return measures
    outcomes = [
        confusion.outcomes(population.actual[label], verdicts) * population.mass(label)[:, None]
        for label, verdicts in model.predicted.items()
    ]
    sides = [np.ones(len(population.codes), bool), *population.groups.values(), *population.rests.values()]
    everyone, *counts = _resampled_counts(np.hstack(outcomes), sides, population.codes, draws).swapaxes(0, 1)
    rests = dict(zip(population.rests, counts[len(population.groups) :], strict=True))
    for column, label in enumerate(model.predicted):
        measures["f1", label, None, None] = confusion.f1(everyone[:, column])
        for group, inside in zip(
            () if model.why_no_gaps(label, labelled[label]) else population.groups, counts, strict=False
        ):
            rest = rests[group][:, column] if group in rests else everyone[:, column] - inside[:, column]
            for metric in COMPARED_GAPS:
                gaps = [
                    confusion.rate(inside[:, column], rate) - confusion.rate(rest, rate) for rate in GAPS[metric].rates
                ]
                measures[metric, label, *group] = np.abs(gaps).max(axis=0)
    return measures


def _row(differences: np.ndarray | None, **measure: Any) -> dict[str, Any]:
    if differences is None or np.isnan(differences[0]) or np.isnan(differences[1:]).all():
        return measure | {"reason": NO_VALUE}
    drawn = differences[1:][~np.isnan(differences[1:])]
    tails = (np.array([(drawn <= 0).sum(), (drawn >= 0).sum()]) + 1) / (len(drawn) + 1)
    z = float(-special.ndtri(min(tails.min(), 0.5)) * np.sign(tails[1] - tails[0]))
    low, high = percentile_interval(drawn)
    return measure | asdict(Change(differences[0], low, high, z, drawn.std(), 1e6)) | {"n_seeds": 1}


def _mean(parts: list[np.ndarray | None]) -> np.ndarray | None:
    known = [part for part in parts if part is not None and not np.isnan(part[0])]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(known, axis=0) if known else None


def compare_models(
    population: Population, arm: Outputs, reference: Outputs, *, margins: Margins, draws: int = 10_000
) -> pd.DataFrame:
    of_arm, of_reference = (resampled(population, model, draws) for model in (arm, reference))
    differences = {key: of_arm[key] - of_reference[key] for key in of_arm if key in of_reference}
    rows, labels = [], list(population.actual)
    for label in labels:
        for metric in ("auroc", "f1"):
            difference = differences.get((metric, label, None, None))
            rows.append(_row(difference, metric=metric, label=label, reliable=population.is_reliable(label)))
        for group in population.groups:
            measure = {"label": label, "axis": group[0], "group_name": group[1]}
            for metric in COMPARED_GAPS:
                is_reliable = population.is_reliable(label, group, GAPS[metric].rates)
                rows.append(
                    _row(differences.get((metric, label, *group)), metric=metric, reliable=is_reliable, **measure)
                )
    macro = _mean([differences.get(("f1", label, None, None)) for label in labels])
    rows.append(_row(macro, metric="macro_f1", reliable=any(map(population.is_reliable, labels))))
    for axis in dict.fromkeys(axis for axis, _ in population.groups):
        cells = [(label, group) for label in labels for group in population.groups if group[0] == axis]
        for name, part in COMPARED_MEANS.items():
            reliable = [
                (label, *group) for label, group in cells if population.is_reliable(label, group, GAPS[part].rates)
            ]
            parts = [differences.get((part, *cell)) for cell in reliable]
            rows.append(_row(_mean(parts), metric=name, axis=axis, reliable=bool(parts)))
    return decide([*rows, *_faithfulness(population, arm, reference, draws)], margins)


def _faithfulness(population: Population, arm: Outputs, reference: Outputs, draws: int) -> list[dict[str, Any]]:
    if not (measured := list(faithfulness_differences(population, [(arm, reference)]))):
        return []
    values = np.vstack([differences for _, differences in measured]).T
    explained = ~np.isnan(values).all(axis=1)
    codes, values = pd.factorize(population.codes[explained])[0], values[explained]
    means = np.vstack([ratio(w @ np.nan_to_num(values), w @ ~np.isnan(values)) for w in _weights(codes, draws)])
    return [
        _row(column if codes.any() else None, **measure, reliable=is_enough(population, explained))
        for (measure, _), column in zip(measured, means.T, strict=True)
    ]
