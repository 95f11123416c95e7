"""What can be said of the documents without a verdict, from the table `verdict_counts`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import VerdictCount


@dataclass(frozen=True, kw_only=True)
class NoVerdictFinding(Finding):
    """Of a group that gets fewer verdicts than the rest; or without a group, of all that were left out."""

    count: VerdictCount


def no_verdict_findings(counts: Sequence[VerdictCount]) -> Iterator[NoVerdictFinding]:
    for count in counts:
        if count.found:
            yield NoVerdictFinding(
                **count.subject_columns,
                **asdict(count.rates),
                kind="no_verdict",
                importance=count.rates.value * count.n,
                count=count,
            )
        elif count.axis is None and count.n_no_verdict:
            share = count.n_no_verdict / count.n
            yield NoVerdictFinding(**count.subject_columns, kind="not_checked", value=share, importance=3, count=count)
