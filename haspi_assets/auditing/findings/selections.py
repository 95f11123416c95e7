"""What `select` chose, from the table `frontier`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import FrontierPoint
from haspi_assets.auditing.rows import grouped_by

Frontier = Sequence[FrontierPoint]
"""The strengths of one seed and fold, from 0, which is the plain model."""
WhyPlain = Literal["gap_not_measured", "none_within_budget", "none_lowers_gap"]


@dataclass(frozen=True, kw_only=True)
class SelectionFinding(Finding):
    frontiers: Sequence[Frontier]
    """One for each seed and fold that the finding is about."""
    n_seeds: int
    """How many seeds the arm has; 1 for an arm without seeds."""
    n_folds: int = 1
    """How many folds the arm has; 1 without cross-validation."""
    why_plain: WhyPlain | None = None


def selection_findings(points: Sequence[FrontierPoint]) -> Iterator[SelectionFinding]:
    for of_arm in grouped_by(points, lambda point: (point.encoder, point.arm)).values():
        frontiers = list(grouped_by(of_arm, lambda point: (point.seed, point.fold)).values())
        n_seeds, n_folds = len({point.seed for point in of_arm}), len({point.fold for point in of_arm})
        subject = of_arm[0].subject_columns_with(split="validation")
        plain = grouped_by((frontier for frontier in frontiers if frontier[0].selected), _why_plain)
        for (why, _), alike in plain.items():
            yield SelectionFinding(
                **subject, kind="plain_selected", frontiers=alike, n_seeds=n_seeds, n_folds=n_folds, why_plain=why
            )
        if fixed := [frontier for frontier in frontiers if not frontier[0].selected]:
            yield SelectionFinding(**subject, kind="selected", frontiers=fixed, n_seeds=n_seeds, n_folds=n_folds)


def _why_plain(frontier: Frontier) -> tuple[WhyPlain, str | None]:
    plain, *candidates = frontier
    if plain.gap is None:
        return "gap_not_measured", plain.reason
    return "none_lowers_gap" if any(point.within_budget for point in candidates) else "none_within_budget", None
