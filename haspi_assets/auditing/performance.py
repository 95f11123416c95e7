"""How well a model classifies one split, with bootstrap intervals."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats import confusion
from haspi_assets.stats.bootstrap import percentile_interval, ratio, resample_weights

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
    ranked, is_last = np.take(weights, order, axis=1), np.r_[np.diff(scores[order]) != 0, True]
    found, seen = (np.cumsum(own, axis=1, dtype=float) for own in (ranked * truth[order], ranked))
    if not is_last.all():
        found, seen = found[:, is_last], seen[:, is_last]
    gains, rises = np.flatnonzero((new := np.diff(found, prepend=0)).any(axis=0)), np.diff(seen, prepend=0)
    positives, negatives = found[:, -1], np.where(truth.all(), 0, seen[:, -1] - found[:, -1])
    new, tied, found, seen = new[:, gains], (rises - new)[:, gains], found[:, gains], seen[:, gains]
    pairs = positives * np.where(negatives > 1e-12 * positives, negatives, 0)
    auroc = ratio((new * (negatives[:, None] - (seen - found) + tied / 2)).sum(axis=1), pairs)
    auprc = ratio((new * found / np.maximum(seen, 1e-300)).sum(axis=1), positives)
    return auroc, np.where(pairs > 0, auprc, np.nan)


def bins_of(probabilities: np.ndarray) -> np.ndarray:
    """Of equal width. Each holds its upper edge, as in scikit-learn."""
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
        return _Label(*(None if own is None else own[rows] for own in parts))  # type: ignore[arg-type]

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
    found: Estimates = {}
    for name, label in labels.items():
        own, values = weights if label.known.all() else weights * label.known, dict.fromkeys(METRICS, nothing)
        total = own.sum(axis=1, dtype=float)
        if label.scores is not None:
            values["auroc"], values["auprc"] = ranking_metrics(label.scores, label.truth, own, label.order)
        if label.predicted is not None:
            decided.append(counts := _totals(own, confusion.kinds_of(label.truth, label.predicted), 4))
            values["accuracy"] = ratio(counts[:, confusion.TP] + counts[:, confusion.TN], total)
            if label.truth.any():
                rates = {"precision": confusion.rate(counts, "precision"), "recall": confusion.rate(counts, "tpr")}
                values |= {"f1": confusion.f1(counts), **rates}
        values["ece"] = nothing[:, None]
        if label.probabilities is not None:
            errors = label.probabilities - label.truth
            values["ece"] = ratio(_totals(own, bins_of(label.probabilities), BINS, errors), total[:, None])
            values["brier"] = ratio(own @ errors**2, total)
        found |= {(name, metric): value for metric, value in values.items()}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found[None, "macro_f1"] = np.nanmean([found[name, "f1"] for name in labels], axis=0)
    found[None, "micro_f1"] = confusion.f1(np.sum(decided, axis=0)) if decided else nothing
    if exclusive:
        known = np.all([label.known for label in labels.values()], axis=0)
        right = [label.truth & (label.predicted > 0) for label in labels.values() if label.predicted is not None]
        found[None, "accuracy"] = (
            ratio(weights @ (np.any(right, axis=0) & known), weights @ known) if right else nothing
        )
        found[None, "macro_auroc"] = np.mean([found[name, "auroc"] for name in labels], axis=0)
    return found


@dataclass(frozen=True)
class _Sample:
    """Some documents, and one or more models' outputs on them, which get the same resamples."""

    models: list[dict[str, _Label]]
    codes: np.ndarray
    weights: np.ndarray
    exclusive: bool

    def observed(self) -> list[Estimates]:
        return [_estimates(labels, self.weights[None], self.exclusive) for labels in self.models]

    def _cells(self) -> np.ndarray | None:
        """Resampling the counts of a large split's cells is as good as resampling its documents."""
        if len(self.codes) <= _ROWS_RESAMPLED or self.codes.max() + 1 < len(self.codes):
            return None
        keys = [label.cells for labels in self.models for label in labels.values()]
        keys += [np.round(2 * np.log2(self.weights.clip(1e-300)))] if np.ptp(self.weights) else []
        cells, *others = (pd.factorize(key)[0] for key in keys)
        for other in others:
            cells = pd.factorize(cells * (other.max() + 1) + other)[0]
        return cells if cells.max() < len(cells) / 4 else None

    def resampled(self, draws: int, observed: list[Estimates]) -> list[Estimates]:
        models, at_start = self.models, observed
        blocks: Iterator[np.ndarray] = (
            own[:, self.codes] * self.weights for own in resample_weights(self.codes, draws)
        )
        if (cells := self._cells()) is not None:
            counts, mass = np.bincount(cells), np.bincount(cells, self.weights)
            (one_of_each := np.empty(len(counts), int))[cells] = np.arange(len(cells))
            models = [{name: label.rows(one_of_each) for name, label in labels.items()} for labels in models]
            at_start = [_estimates(labels, mass[None], self.exclusive) for labels in models]
            generator, step = np.random.default_rng(0), max(1, 2_000_000 // len(counts))
            sizes = np.diff([*range(0, draws, step), draws])
            blocks = (generator.multinomial(len(cells), counts / len(cells), size) * (mass / counts) for size in sizes)
        parts = [[_estimates(labels, block, self.exclusive) for labels in models] for block in blocks]
        # Bands blur the scores a little, and the shift takes that out.
        return [
            {key: np.concatenate([part[at][key] for part in parts]) + (own[key] - start[key]) for key in own}
            for at, (own, start) in enumerate(zip(observed, at_start, strict=True))
        ]


def _sample(population: Population, models: list[Outputs], exclusive: bool, rows: np.ndarray | None = None) -> _Sample:
    labels = [
        {
            name: _Label(actual, population.labelled[name], *(own.get(name) for own in outputs))
            for name, actual in population.actual.items()
        }
        for outputs in ((model.scores, model.predicted, model.probabilities) for model in models)
    ]
    weights = np.ones(len(population.codes)) if population.weights is None else population.weights
    if rows is None:
        return _Sample(labels, population.codes, weights, exclusive)
    labels = [{name: label.rows(rows) for name, label in own.items()} for own in labels]
    return _Sample(labels, pd.factorize(population.codes[rows])[0], weights[rows], exclusive)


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
    sample, found = _sample(population, [model], exclusive, rows), []
    [observed] = sample.observed()
    [resampled] = sample.resampled(draws, [observed])
    for (label, metric), (value,) in observed.items():
        if metric == "ece":  # noise only adds to it, so percentiles would miss a small one
            reach = percentile_interval(abs(resampled[label, metric] - value).sum(axis=1))[1]
            low, high = np.clip((value := abs(value).sum()) + np.array([-reach, reach]), 0, 1)
        else:
            low, high = percentile_interval(resampled[label, metric])
        reason = _reason(sample.models[0].get(label), metric, model.reasons.get(label)) if np.isnan(value) else None
        found.append((label, metric, value, low, high, reason))
    return pd.DataFrame(found, columns=COLUMNS).astype({"label": "str", "reason": "str"})


def paired_errors(population: Population, one: Outputs, other: Outputs, *, exclusive: bool) -> dict[Any, float]:
    """By label and metric, the standard error of the two models' difference."""
    sample = _sample(population, [one, other], exclusive)
    ours, theirs = sample.resampled(400, sample.observed())
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return {key: float(np.nanstd(ours[key] - theirs[key])) for key in ours if key[1] != "ece"}
