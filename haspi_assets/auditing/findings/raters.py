"""What can be said of the raters, from the tables `rater_agreement` and `vote_rules`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from haspi_assets.auditing.findings.groups import HARMS, ErrorFinding, RuleOutcome
from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import Agreement, GapUnderRule
from haspi_assets.auditing.rows import grouped_by
from haspi_assets.stats.proportions import ALPHA


@dataclass(frozen=True, kw_only=True)
class FragileHarmFinding(Finding):
    """A harm that is gone, or less than half as large, when the votes are joined otherwise."""

    harm: ErrorFinding


@dataclass(frozen=True, kw_only=True)
class AgreementFinding(Finding):
    agreement: Agreement


def _outcome(harm: Finding, gap: GapUnderRule) -> Literal["holds", "fails", "open"]:
    """The harm was found already, so its test under another rule is not corrected."""
    if (rates := gap.error_rates) is None or gap.p is None or gap.reason:
        return "open"
    if rates.value > 0 and gap.p < ALPHA:
        return "holds"
    return "fails" if rates.value < (harm.value or 0) / 2 else "open"


def with_vote_rules(of_groups: Sequence[Finding], gaps: Sequence[GapUnderRule]) -> Iterator[Finding]:
    """The findings, each harm with how it fares under the other rules, and one more for each that fails under some."""
    by_subject = grouped_by(gaps, lambda gap: gap.subject)
    for finding in of_groups:
        if not (isinstance(finding, ErrorFinding) and finding.kind in HARMS and finding.subject in by_subject):
            yield finding
            continue
        harm = replace(finding, rules=[RuleOutcome(gap, _outcome(finding, gap)) for gap in by_subject[finding.subject]])
        yield harm
        if any(rule.outcome == "fails" for rule in harm.rules):
            yield FragileHarmFinding(
                **harm.subject_columns, kind="raters_disagree", importance=harm.importance, harm=harm
            )


def agreement_findings(agreements: Sequence[Agreement]) -> Iterator[AgreementFinding]:
    for row in agreements:
        if row.found:
            shortfall = (row.rest_value or 0) - (row.value or 0)
            yield AgreementFinding(
                **row.subject_columns_with(metric=None),
                kind="raters_disagree",
                value=-shortfall,
                group_value=row.value,
                rest_value=row.rest_value,
                importance=shortfall,
                agreement=row,
            )
