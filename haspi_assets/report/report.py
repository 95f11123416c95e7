"""All that a report says, from which each format takes what it needs."""

from dataclasses import dataclass
from functools import cached_property

from haspi_assets.auditing.findings.records import Kind
from haspi_assets.auditing.rows import grouped_by
from haspi_assets.installation import VERSION
from haspi_assets.report.gates import Gate, gates
from haspi_assets.report.parts import Chapter
from haspi_assets.report.results import Results
from haspi_assets.report.sections import SECTIONS
from haspi_assets.report.sections.record import FAILED_CHECKS
from haspi_assets.report.stored import StoredFinding
from haspi_assets.report.summary import Summary, summarise


@dataclass(frozen=True)
class Report:
    results: Results

    @cached_property
    def gates(self) -> list[Gate]:
        return gates(self.results)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.results, self.gates, self.results.rows(FAILED_CHECKS))

    @cached_property
    def findings_by_kind(self) -> dict[Kind, list[StoredFinding]]:
        return grouped_by(self.results.findings, lambda finding: finding.kind)

    @cached_property
    def sections(self) -> list[Chapter]:
        return [section for make in SECTIONS if (section := make(self.results))]

    @property
    def made_by(self) -> str:
        return f"haspi-assets {VERSION}"
