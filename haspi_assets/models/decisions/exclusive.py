"""Exactly one class a document: the one whose score lies furthest above its threshold, in calibrated log-odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from haspi_assets.errors import InputError
from haspi_assets.models.decisions.thresholds import Decision

_SHIFTS, _SOFTNESS, _SWEEPS = np.linspace(-1.5, 1.5, 31), 0.25, 3


def thresholds_and_slopes(decisions: Sequence[Decision]) -> tuple[np.ndarray, np.ndarray]:
    cuts = np.array([np.nan if decision.threshold is None else decision.threshold for decision in decisions])
    return cuts, np.array([1.0 if decision.slope is None else max(decision.slope, 1e-9) for decision in decisions])


def rival_thresholds(decisions: Sequence[Decision], scores: np.ndarray) -> np.ndarray:
    """Documents × classes: the score that the class needs to win. The first class wins a tie."""
    cuts, slopes = thresholds_and_slopes(decisions)
    leads = np.nan_to_num((scores - cuts) * slopes, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    wins = np.arange(len(cuts)) == leads.argmax(axis=1)[:, None]
    second, first = np.sort(leads, axis=1)[:, -2:].T[..., None]
    needed = cuts + np.where(wins, second, first) / slopes
    return np.where(wins, np.minimum(needed, scores), np.maximum(needed, np.nextafter(scores, np.inf)))


def tuned(decisions: Sequence[Decision], scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[Decision]:
    """Thresholds that pick the most probable class, shifted for the best macro-F1 on these validation documents."""
    columns = [column for column, decision in enumerate(decisions) if decision.threshold is not None]
    _, slopes = thresholds_and_slopes([decisions[column] for column in columns])
    intercepts = np.array([decisions[column].intercept for column in columns])
    is_labelled = ~np.isnan(truth).any(axis=1)
    log_odds = scores[is_labelled][:, columns] * slopes + intercepts
    weights = weights[is_labelled]
    actual = truth[is_labelled][:, columns] * weights[:, None]
    shifts = np.zeros(len(columns))

    def soft_f1(trial_shifts: np.ndarray) -> float:
        """Macro-F1 in which near ties count in part, or the shifts would follow single documents."""
        chosen = special.softmax((log_odds + trial_shifts) / _SOFTNESS, axis=1)
        return float(((chosen * actual).sum(axis=0) / (weights @ chosen + actual.sum(axis=0) + 1e-12)).mean())

    for column in list(range(len(columns))) * (_SWEEPS if len(columns) < 20 else 1):
        shifts = max((shifts + shift * (np.arange(len(columns)) == column) for shift in _SHIFTS), key=soft_f1)
    cuts = dict(zip(columns, (-(intercepts + shifts) / slopes).tolist(), strict=True))
    return [replace(decision, threshold=cuts.get(column)) for column, decision in enumerate(decisions)]


def whole_rows(scores: np.ndarray) -> np.ndarray:
    """Given scores in which a document that lacks one class's has none, since that class might have won."""
    return np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, scores)


def require_a_class(scores: np.ndarray, names: Sequence[object], where: str) -> None:
    """Refuse given verdicts in which a document has no class, since the first class would then win the tie."""
    rows = np.flatnonzero(~scores.any(axis=1))
    if len(rows) and (np.isin(scores, [0, 1]) | np.isnan(scores)).all():
        raise InputError(
            f"{where} {names[rows[0]]}: the prediction is none of the exclusive classes. "
            "Correct it, or leave out `exclusive`."
        )
