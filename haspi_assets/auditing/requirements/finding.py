"""The one finding about each requirement."""

from collections.abc import Sequence
from dataclasses import dataclass

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.requirements.records import OutcomeRow, Requirement


@dataclass(frozen=True, kw_only=True)
class RequirementFinding(Finding):
    requirement: Requirement
    rows: Sequence[OutcomeRow]


def requirement_finding(number: int, requirement: Requirement, rows: Sequence[OutcomeRow]) -> RequirementFinding:
    """Its subject is what all the failing rows have in common, or where none fails, all rows."""
    failing = [row for row in rows if row.fails]
    first, *others = (row.subject_columns for row in failing or rows)
    shared = {name: value for name, value in first.items() if all(other[name] == value for other in others)}
    return RequirementFinding(
        **shared,
        kind="requirement_broken" if failing else "requirement_met",
        requirement_id=number,
        requirement=requirement,
        rows=rows,
    )
