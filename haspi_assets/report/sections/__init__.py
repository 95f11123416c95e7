"""The report's sections. Each makes its tables and figures from its own queries."""

from collections.abc import Callable

from haspi_assets.report.parts import Chapter
from haspi_assets.report.results import Results
from haspi_assets.report.sections import accuracy, explanations, fixes, groups, record

SECTIONS: list[Callable[[Results], Chapter]] = [
    record.requirements,
    groups.groups,
    groups.verdicts,
    accuracy.reliability,
    groups.slices,
    fixes.fixes,
    accuracy.accuracy,
    explanations.explanations,
    explanations.swaps,
    record.changes,
    record.checks,
    record.measured,
]
