"""What can be said of a search for slices, from the tables `slices` and `slice_searches`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.results import SLICE_AXIS, Rates, SliceSearch, TestedSlice
from haspi_assets.auditing.slices.candidates import value_clause


@dataclass(frozen=True, kw_only=True)
class SliceFinding(Finding):
    """A confirmed slice."""

    tested: TestedSlice
    rates: Rates


@dataclass(frozen=True, kw_only=True)
class SearchFinding(Finding):
    """A search that confirmed no slice, or could not be made."""

    search: SliceSearch


def slice_findings(
    slices: Sequence[TestedSlice], searches: Sequence[SliceSearch], of_groups: Sequence[Finding]
) -> Iterator[Finding]:
    """A slice that is a listed group, and that `of_groups` has as harmed, gets no second finding."""
    harmed_groups = {
        (finding.arm_and_split, finding.label, finding.metric, value_clause(str(finding.axis), str(finding.group_name)))
        for finding in of_groups
        if finding.kind == "harmed"
    }
    for tested in slices:
        is_new = (tested.arm_and_split, tested.label, tested.metric, tested.slice) not in harmed_groups
        if is_new and (rates := tested.confirmed_rates):
            yield SliceFinding(
                **tested.subject_columns_with(axis=SLICE_AXIS, group_name=tested.slice),
                **asdict(rates),
                kind="harmed",
                excess_errors=tested.excess_errors,
                importance=tested.excess_errors or 0,
                tested=tested,
                rates=rates,
            )
    successful = {tested.arm_and_split for tested in slices if tested.confirmed}
    for search in searches:
        if search.reason or search.arm_and_split not in successful:
            yield SearchFinding(
                **search.subject_columns_with(axis=SLICE_AXIS),
                kind="not_checked" if search.reason else "no_evidence",
                importance=2,  # before any one group's gap, which is at most 1
                search=search,
            )
