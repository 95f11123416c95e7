"""Two models' verdicts at the same overall rate of false alarms, so that a moved threshold cannot pass for a fix."""

import numpy as np

from haspi_assets.auditing.population import Outputs, Population

_TOLERANCE = 0.1
"""By this share of it, tied scores may keep a rate of false alarms from its target."""


def at_same_false_alarms(
    population: Population, arm: Outputs, reference: Outputs, label: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """The arm's and the reference's verdicts, after the arm's threshold is moved, or failing that the reference's.

    None where neither has scores that are fine enough to reach the other's rate.
    """
    if (moved := _moved_to(population, arm, reference, label)) is not None:
        return moved, reference.predicted[label] > 0
    # No threshold lowers both errors, and the reference's gaps vanish with its false alarms whatever the arm does.
    if (
        trades_errors(population, arm, reference, label)
        and (moved := _moved_to(population, reference, arm, label)) is not None
    ):
        return arm.predicted[label] > 0, moved
    return None


def trades_errors(population: Population, arm: Outputs, reference: Outputs, label: str) -> bool:
    """Whether the arm makes fewer of one error and more of the other, as it would after a move of the threshold."""
    more_flagged = (arm.predicted[label] - reference.predicted[label]) * population.mass(label)
    actual = population.actual[label]
    return bool(more_flagged[actual].sum() * more_flagged[~actual].sum() > 0)


def _moved_to(population: Population, model: Outputs, other: Outputs, label: str) -> np.ndarray | None:
    """The model's verdicts at the other's rate of false alarms. Each fold's model has its own threshold."""
    if (scores := model.beyond_threshold.get(label, model.scores.get(label))) is None:
        return None
    verdicts, negative_mass = model.predicted[label] > 0, population.mass(label) * ~population.actual[label]
    folds = [slice(None)] if population.folds is None else [population.folds == fold for fold in set(population.folds)]
    for rows in folds:
        mass = negative_mass[rows].astype(float)
        target = float(mass @ other.predicted[label][rows])
        if (cut := _cut_for(scores[rows][mass > 0], mass[mass > 0], target)) is None:
            return None
        if not np.isclose(mass @ verdicts[rows], target, rtol=1e-12):
            verdicts[rows] = scores[rows] >= cut
    return verdicts


def _cut_for(scores: np.ndarray, mass: np.ndarray, target: float) -> float | None:
    """The threshold from which these negatives' mass is nearest to `target`. None for scores that are mere verdicts."""
    if mass.size and mass.min() == mass.max():  # sorting the scores alone is far quicker
        values, counts = np.unique(scores, return_counts=True)
        mass_of_value = counts * mass[0]
    else:
        values, places = np.unique(scores, return_inverse=True)
        mass_of_value = np.bincount(places, mass)
    if len(values) <= 2:
        return None
    flagged = mass.sum() - np.append(0, mass_of_value.cumsum())
    nearest = int(np.abs(flagged - target).argmin())
    if abs(flagged[nearest] - target) > max(_TOLERANCE * min(target, flagged[0] - target), mass.max()):
        return None
    if nearest == len(values):
        return float(np.nextafter(values[-1], np.inf))
    return float(values[max(nearest - 1, 0) : nearest + 1].mean())
