"""How well a model classifies one split, with bootstrap intervals."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.mirror import mirror
from haspi_assets.auditing.population import NO_LABELS, Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.bootstrap import percentile_interval, ratio, resample_weights
from haspi_assets.stats.two_phase import LabelledUnits

METRICS = ("auroc", "auprc", "f1", "precision", "recall", "accuracy", "ece", "brier")
SUMMARIES = ("macro_f1", "micro_f1", "macro_auroc")
LOWER_IS_BETTER = ("ece", "brier")
BINS = 10
COLUMNS = ["label", "metric", "value", "ci_low", "ci_high", "reason"]
_ROWS_RESAMPLED, _SCORE_BANDS = 20_000, 100

Estimates = dict[tuple[Any, str], np.ndarray]
"""By label and metric, a value for each row of weights. For ece, each bin's signed share of it."""


def ranking_metrics(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, order: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """AUROC and average precision under each row of document weights; NaN without both classes."""
    order = np.argsort(-scores) if order is None else order
    ranked, ends_a_tie = np.take(weights, order, axis=1), np.r_[np.diff(scores[order]) != 0, True]
    # At each threshold, from the highest score down.
    true_positives, flagged = (np.cumsum(mass, axis=1, dtype=float) for mass in (ranked * truth[order], ranked))
    if not ends_a_tie.all():
        true_positives, flagged = true_positives[:, ends_a_tie], flagged[:, ends_a_tie]
    positives, negatives = true_positives[:, -1], np.where(truth.all(), 0, flagged[:, -1] - true_positives[:, -1])
    new_positives = np.diff(true_positives, prepend=0)
    steps = np.flatnonzero(new_positives.any(axis=0))
    tied_negatives = (np.diff(flagged, prepend=0) - new_positives)[:, steps]
    new_positives, true_positives, flagged = new_positives[:, steps], true_positives[:, steps], flagged[:, steps]
    negatives_below = negatives[:, None] - (flagged - true_positives) + tied_negatives / 2
    pairs = positives * np.where(negatives > 1e-12 * positives, negatives, 0)
    auroc = ratio((new_positives * negatives_below).sum(axis=1), pairs)
    auprc = ratio((new_positives * true_positives / np.maximum(flagged, 1e-300)).sum(axis=1), positives)
    return auroc, np.where(pairs > 0, auprc, np.nan)


def bins_of(probabilities: np.ndarray) -> np.ndarray:
    """Each probability's bin, of ten of equal width. Each holds its upper edge, as in scikit-learn."""
    bins: np.ndarray = (np.ceil(probabilities * BINS - 1e-9) - 1).clip(0, BINS - 1).astype(int)
    return bins


@dataclass(frozen=True)
class _Label:
    truth: np.ndarray
    known: np.ndarray
    scores: np.ndarray | None
    predicted: np.ndarray | None
    probabilities: np.ndarray | None

    def rows(self, rows: np.ndarray) -> "_Label":
        parts = self.truth, self.known, self.scores, self.predicted, self.probabilities
        return _Label(*(None if part is None else part[rows] for part in parts))  # type: ignore[arg-type]

    @cached_property
    def order(self) -> np.ndarray:
        assert self.scores is not None
        return np.argsort(-self.scores)

    @cached_property
    def cells(self) -> np.ndarray:
        """Equal for documents with the same truth and verdict, and nearly the same score."""
        kinds = 2 * self.truth + 4 * self.known + (0 if self.predicted is None else self.predicted > 0)
        if self.scores is None:
            return np.asarray(kinds if self.probabilities is None else kinds + 8 * np.round(100 * self.probabilities))
        # Bands are narrow among the positives too, however rare those are.
        falling, positives = self.scores[self.order], np.flatnonzero(self.truth[self.order])
        places = np.r_[: len(falling) : len(falling) // _SCORE_BANDS, positives[:: len(positives) // _SCORE_BANDS + 1]]
        starts = np.unique((-falling).searchsorted(-falling[places]))
        bands = np.empty(len(falling), int)
        bands[self.order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(falling)))
        return np.asarray(8 * bands + kinds)


def _totals(weights: np.ndarray, kinds: np.ndarray, count: int, values: np.ndarray | int = 1) -> np.ndarray:
    """For each row of weights, the weighted sum of the values of each kind."""
    if len(weights) == 1:
        return np.bincount(kinds, weights[0] * values, count)[None]
    totals: np.ndarray = weights @ (np.eye(count)[kinds].T * values).T
    return totals


def _estimates(labels: Mapping[Any, _Label], weights: np.ndarray, exclusive: bool) -> Estimates:
    nothing, decided = np.full(len(weights), np.nan), []
    estimates: Estimates = {}
    for name, label in labels.items():
        masses, values = weights if label.known.all() else weights * label.known, dict.fromkeys(METRICS, nothing)
        total = masses.sum(axis=1, dtype=float)
        if label.scores is not None:
            values["auroc"], values["auprc"] = ranking_metrics(label.scores, label.truth, masses, label.order)
        if label.predicted is not None:
            decided.append(counts := _totals(masses, confusion.kinds_of(label.truth, label.predicted), 4))
            values["accuracy"] = ratio(counts[:, confusion.TP] + counts[:, confusion.TN], total)
            if label.truth.any():
                rates = {"precision": confusion.rate(counts, "precision"), "recall": confusion.rate(counts, "tpr")}
                values |= {"f1": confusion.f1(counts), **rates}
        values["ece"] = nothing[:, None]
        if label.probabilities is not None:
            errors = label.probabilities - label.truth
            values["ece"] = ratio(_totals(masses, bins_of(label.probabilities), BINS, errors), total[:, None])
            values["brier"] = ratio(masses @ errors**2, total)
        estimates |= {(name, metric): value for metric, value in values.items()}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        estimates[None, "macro_f1"] = np.nanmean([estimates[name, "f1"] for name in labels], axis=0)
    estimates[None, "micro_f1"] = confusion.f1(np.sum(decided, axis=0)) if decided else nothing
    if exclusive:
        known = np.all([label.known for label in labels.values()], axis=0)
        right = [label.truth & (label.predicted > 0) for label in labels.values() if label.predicted is not None]
        estimates[None, "accuracy"] = (
            ratio(weights @ (np.any(right, axis=0) & known), weights @ known) if right else nothing
        )
        estimates[None, "macro_auroc"] = np.mean([estimates[name, "auroc"] for name in labels], axis=0)
    return estimates


@dataclass(frozen=True)
class _Sample:
    """Some documents, and one or more models' outputs on them, which get the same resamples."""

    models: list[dict[str, _Label]]
    codes: np.ndarray
    weights: np.ndarray
    exclusive: bool
    units: LabelledUnits | None = None

    def observed(self) -> list[Estimates]:
        return [_estimates(labels, self.weights[None], self.exclusive) for labels in self.models]

    def _cells(self) -> np.ndarray | None:
        """Each document's cell, where the split is so large that resampling the masses of cells saves time."""
        if len(self.codes) <= _ROWS_RESAMPLED:
            return None
        keys = [label.cells for labels in self.models for label in labels.values()]
        keys += [np.round(2 * np.log2(self.weights.clip(1e-300)))] if np.ptp(self.weights) else []
        cells, *others = (pd.factorize(key)[0] for key in keys)
        for other in others:
            cells = pd.factorize(cells * (other.max() + 1) + other)[0]
        return cells if cells.max() < len(cells) / 4 else None

    def _resampled_masses(self, cells: np.ndarray, draws: int) -> Iterator[np.ndarray]:
        """Blocks of resamples × cells."""
        counts, n_units = np.bincount(cells), self.codes.max() + 1
        if n_units < len(self.codes):
            from scipy import sparse

            cell_by_cluster = sparse.csr_array((self.weights.astype(np.float32), (cells, self.codes)))
            yield from ((cell_by_cluster @ block.T).T for block in resample_weights(np.arange(n_units), draws))
            return
        generator, block = np.random.default_rng(0), max(1, 2_000_000 // len(counts))
        mean_weights = np.bincount(cells, self.weights) / counts
        for size in np.diff([*range(0, draws, block), draws]):
            yield generator.multinomial(len(cells), counts / len(cells), size) * mean_weights

    def resampled(self, draws: int, observed: list[Estimates]) -> list[Estimates]:
        """For each model, its estimates in each bootstrap resample."""
        blocks: Iterator[np.ndarray]
        if self.units:
            models, unresampled, blocks = self.models, observed, self.units.resampled_weights(draws)
        elif (cells := self._cells()) is None:
            models, unresampled = self.models, observed
            blocks = (drawn[:, self.codes] * self.weights for drawn in resample_weights(self.codes, draws))
        else:
            one_of_each = np.empty(cells.max() + 1, int)
            one_of_each[cells] = np.arange(len(cells))
            models = [{name: label.rows(one_of_each) for name, label in labels.items()} for labels in self.models]
            unresampled = [
                _estimates(labels, np.bincount(cells, self.weights)[None], self.exclusive) for labels in models
            ]
            blocks = self._resampled_masses(cells, draws)
        by_model = zip(
            *([_estimates(labels, block, self.exclusive) for labels in models] for block in blocks), strict=True
        )
        # Cells blur the scores a little, and the shift takes that out.
        return [
            {key: np.concatenate([part[key] for part in parts]) + (exact[key] - blurred[key]) for key in exact}
            for parts, exact, blurred in zip(by_model, observed, unresampled, strict=True)
        ]


def _sample(population: Population, models: list[Outputs], exclusive: bool, rows: np.ndarray | None = None) -> _Sample:
    if population.strata is not None:
        within = None if rows is None else np.bincount(rows, minlength=len(population.codes)) > 0
        sample = _sample(*(mirrored := mirror(replace(population, groups={}, rests={}), models, within)), exclusive)
        return replace(sample, weights=sample.weights.round(4), units=mirrored[0].units)
    by_model = [
        {
            name: _Label(
                actual,
                population.labelled[name],
                model.scores.get(name),
                model.predicted.get(name),
                model.probabilities.get(name),
            )
            for name, actual in population.actual.items()
        }
        for model in models
    ]
    weights = np.ones(len(population.codes)) if population.weights is None else population.weights
    if rows is None:
        return _Sample(by_model, population.codes, weights, exclusive)
    by_model = [{name: label.rows(rows) for name, label in labels.items()} for labels in by_model]
    return _Sample(by_model, pd.factorize(population.codes[rows])[0], weights[rows], exclusive)


def _reason(label: _Label | None, metric: str, given: str | None) -> str:
    if label is None:
        lacking = "a class has no score, or no positives or negatives here" if metric == "macro_auroc" else None
        return lacking or "no label has both a threshold and a positive in this split"
    if metric in LOWER_IS_BETTER and label.probabilities is None:
        return "the score is no probability, and has not been calibrated"
    if (label.scores if metric in ("auroc", "auprc") else label.predicted) is None:
        return given or "the model gives no verdicts for this label"
    if not label.truth.any():
        return "the label has no positives in this split"
    return "the model predicts no positives" if metric == "precision" else "the label has no negatives in this split"


def performance(
    population: Population,
    model: Outputs,
    *,
    draws: int = 1000,
    exclusive: bool = False,
    rows: np.ndarray | None = None,
) -> pd.DataFrame:
    """Rows of the table `performance`, over all documents or over `rows`."""
    has_labels = any(labelled[slice(None) if rows is None else rows].any() for labelled in population.labelled.values())
    if not has_labels:
        measures = [*product(population.actual, METRICS), (None, "macro_f1"), (None, "micro_f1")]
        unmeasured = [(label, metric, np.nan, np.nan, np.nan, NO_LABELS) for label, metric in measures]
        return pd.DataFrame(unmeasured, columns=COLUMNS).astype({"label": "str", "reason": "str"})
    sample, table = _sample(population, [model], exclusive, rows), []
    [observed] = sample.observed()
    [resampled] = sample.resampled(draws, [observed])
    for (label, metric), (value,) in observed.items():
        if metric == "ece":  # noise only adds to it, so percentiles would miss a small one
            half_width = percentile_interval(abs(resampled[label, metric] - value).sum(axis=1))[1]
            low, high = np.clip((value := abs(value).sum()) + np.array([-half_width, half_width]), 0, 1)
        else:
            low, high = percentile_interval(resampled[label, metric])
            low, high = (np.minimum(low, value), np.maximum(high, value)) if sample.units else (low, high)
        reason = _reason(sample.models[0].get(label), metric, model.reasons.get(label)) if np.isnan(value) else None
        table.append((label, metric, value, low, high, reason))
    return pd.DataFrame(table, columns=COLUMNS).astype({"label": "str", "reason": "str"})


def paired_errors(population: Population, one: Outputs, other: Outputs, *, exclusive: bool) -> dict[Any, float]:
    """By label and metric, the standard error of the two models' difference."""
    sample = _sample(population, [one, other], exclusive)
    first, second = sample.resampled(400, sample.observed())
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return {key: float(np.nanstd(first[key] - second[key])) for key in first if key[1] != "ece"}
