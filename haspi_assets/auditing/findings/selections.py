"""What `select` chose, from the table `frontier`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import FrontierPoint
from haspi_assets.auditing.rows import grouped_by

Frontier = Sequence[FrontierPoint]
"""One seed's strengths, from 0, which is the plain model."""
WhyPlain = Literal["gap_not_measured", "none_within_budget", "none_lowers_gap"]


@dataclass(frozen=True, kw_only=True)
class SelectionFinding(Finding):
    frontiers: Sequence[Frontier]
    """Of the seeds that the finding is about."""
    n_seeds: int
    """All of the arm's."""
    why_plain: WhyPlain | None = None


def selection_findings(points: Sequence[FrontierPoint]) -> Iterator[SelectionFinding]:
    for of_arm in grouped_by(points, lambda point: (point.encoder, point.arm)).values():
        frontiers = list(grouped_by(of_arm, lambda point: point.seed).values())
        subject = of_arm[0].subject_columns_with(split="validation")
        plain = grouped_by((frontier for frontier in frontiers if frontier[0].selected), _why_plain)
        for (why, _), alike in plain.items():
            yield SelectionFinding(
                **subject, kind="plain_selected", frontiers=alike, n_seeds=len(frontiers), why_plain=why
            )
        if fixed := [frontier for frontier in frontiers if not frontier[0].selected]:
            yield SelectionFinding(**subject, kind="selected", frontiers=fixed, n_seeds=len(frontiers))


def _why_plain(frontier: Frontier) -> tuple[WhyPlain, str | None]:
    plain, *candidates = frontier
    if plain.gap is None:
        return "gap_not_measured", plain.reason
    return "none_lowers_gap" if any(point.within_budget for point in candidates) else "none_within_budget", None
