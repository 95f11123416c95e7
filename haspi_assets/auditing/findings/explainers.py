"""Whether each explainer beats a random ranking, from the table `random_comparisons`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from haspi_assets.auditing.explanations.faithfulness import SIGNED_AREAS
from haspi_assets.auditing.findings.records import Finding, Kind
from haspi_assets.auditing.results import Comparison
from haspi_assets.auditing.rows import grouped_by


@dataclass(frozen=True, kw_only=True)
class ExplainerFinding(Finding):
    against_random: Sequence[Comparison]
    """One for each signed measure of faithfulness."""


def explainer_findings(against_random: Sequence[Comparison]) -> Iterator[ExplainerFinding]:
    """A finding for each explainer, from the signed measures. The absolute ones can put a good one below chance."""
    signed = (row for row in against_random if row.metric in SIGNED_AREAS)
    for rows in grouped_by(signed, lambda row: (row.arm_and_split, row.explainer)).values():
        verdicts = {row.verdict for row in rows}
        kind: Kind = "beats_random" if verdicts == {"improved"} else "not_above_random"
        yield ExplainerFinding(
            **rows[0].subject_columns_with(metric=None),
            kind="worse_than_random" if "worsened" in verdicts else kind,
            against_random=rows,
        )
