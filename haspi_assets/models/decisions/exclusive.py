"""Exactly one class a document: the one whose score lies furthest above its threshold, in calibrated log-odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from haspi_assets.errors import InputError
from haspi_assets.models.decisions.thresholds import Decision

_SHIFTS, _SOFTNESS, _SWEEPS = np.linspace(-1.5, 1.5, 31), 0.25, 3


def _rule(decisions: Sequence[Decision]) -> tuple[np.ndarray, np.ndarray]:
    cuts = np.array([np.nan if own.threshold is None else own.threshold for own in decisions])
    return cuts, np.array([1.0 if own.slope is None else max(own.slope, 1e-9) for own in decisions])


def rival_thresholds(decisions: Sequence[Decision], scores: np.ndarray) -> np.ndarray:
    """Documents × classes: the score that the class needs to win. The first class wins a tie."""
    cuts, slopes = _rule(decisions)
    leads = np.nan_to_num((scores - cuts) * slopes, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    wins = np.arange(len(cuts)) == leads.argmax(axis=1)[:, None]
    second, first = np.sort(leads, axis=1)[:, -2:].T[..., None]
    needed = cuts + np.where(wins, second, first) / slopes
    return np.where(wins, np.minimum(needed, scores), np.maximum(needed, np.nextafter(scores, np.inf)))


def tuned(decisions: Sequence[Decision], scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[Decision]:
    """From the most probable class, shifted for the best macro-F1 of these validation documents."""
    own = [at for at, decision in enumerate(decisions) if decision.threshold is not None]
    _, slopes = _rule([decisions[at] for at in own])
    intercepts, known = np.array([decisions[at].intercept for at in own]), ~np.isnan(truth).any(axis=1)
    odds, weights = scores[known][:, own] * slopes + intercepts, weights[known]
    actual, shifts = truth[known][:, own] * weights[:, None], np.zeros(len(own))

    def soft_f1(trial: np.ndarray) -> float:
        """Near ties count in part, or the shifts would follow single documents."""
        chosen = special.softmax((odds + trial) / _SOFTNESS, axis=1)
        return float(((chosen * actual).sum(axis=0) / (weights @ chosen + actual.sum(axis=0) + 1e-12)).mean())

    for at in list(range(len(own))) * (_SWEEPS if len(own) < 20 else 1):
        shifts = max((shifts + shift * (np.arange(len(own)) == at) for shift in _SHIFTS), key=soft_f1)
    cuts = dict(zip(own, (-(intercepts + shifts) / slopes).tolist(), strict=True))
    return [replace(decision, threshold=cuts.get(at)) for at, decision in enumerate(decisions)]


def require_a_class(scores: np.ndarray, names: Sequence[object], where: str) -> None:
    """Given verdicts can name no class, and the first would then win the tie."""
    if len(rows := np.flatnonzero(~scores.any(axis=1))) and np.isin(scores, [0, 1]).all():
        raise InputError(f"{where} {names[rows[0]]}: the prediction is none of the exclusive classes.")
