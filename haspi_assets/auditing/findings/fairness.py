"""Whether an arm is fairer than its reference, from the tables `comparisons` and `error_changes`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from haspi_assets.auditing.comparisons.verdicts import FEWEST_UNITS, Margins, family_of
from haspi_assets.auditing.findings.records import Finding, Kind
from haspi_assets.auditing.gaps.registry import RMS_GAPS, parts_of
from haspi_assets.auditing.results import Comparison, ErrorChange, NarrowingCause, Verdict
from haspi_assets.auditing.rows import grouped_by

CHANGES = ("improved", "worsened")
_BEFORE_SINGLE_CHANGES = 1e6


@dataclass(frozen=True, kw_only=True)
class FairnessFinding(Finding):
    """The one verdict on an arm's gaps against its reference's, on one split."""

    gaps: Sequence[Comparison]
    errors: Sequence[ErrorChange]
    decisive: Sequence[Comparison] = ()
    """The changes in gaps in errors that the verdict rests on, with the largest first."""
    widened: Sequence[Comparison] = ()
    moved_to: ErrorChange | None = None
    """A group that gets about as many more errors as others get fewer."""
    f1_change: Comparison | None = None
    """Only where a change in macro-F1 is shown."""
    worse_overall: Sequence[ErrorChange] = ()
    """Everyone's rates of errors that are shown to be worse beyond the margin."""
    worse_auroc: Sequence[Comparison] = ()
    open_test: Comparison | None = None
    """For `inconclusive`: the test that more data would settle first."""
    is_constant: bool = False
    """Whether the arm gives every document the same verdict on some label."""


def is_gap(row: Comparison) -> bool:
    return family_of(row.metric, row.explainer) == "fairness"


def error_gap_behind(row: Comparison, gaps: Sequence[Comparison]) -> Comparison | None:
    """The row itself if it is about one error. For another gap, the gap in errors of its groups that narrowed most."""
    if row.error_metric:
        return row
    errors = parts_of(row.metric) if parts_of(row.metric) != ["dpd"] else list(RMS_GAPS.values())
    alike = [
        gap for gap in gaps if gap.error_metric in errors and gap.group == row.group and row.label in (None, gap.label)
    ]
    return max(alike, key=lambda gap: gap.narrowing, default=None)


def fairness_finding(
    rows: Sequence[Comparison],
    errors: Sequence[ErrorChange],
    labels_differ: Callable[[Comparison], bool],
    margins: Margins,
) -> FairnessFinding:
    """`rows` and `errors` are one arm's against one reference, on one split."""
    gaps, overall = list(filter(is_gap, rows)), [change for change in errors if change.group_name is None]

    def with_verdict(verdict: Verdict) -> list[Comparison]:
        return [gap for gap in gaps if gap.verdict == verdict and not labels_differ(gap)]

    behind = (error_gap_behind(gap, gaps) for gap in with_verdict("improved"))
    narrowed = sorted(dict.fromkeys(filter(None, behind)), key=lambda gap: (gap.group_name is not None, -gap.narrowing))
    widened = _most_specific(with_verdict("worsened"))
    kind, decisive, moved_to = _verdict(narrowed, widened, gaps, errors)
    kind = "inconclusive" if kind == "fairer" and is_constant(errors) else kind
    finding = FairnessFinding(
        encoder=rows[0].encoder,
        arm=rows[0].arm,
        split=rows[0].split,
        reference=rows[0].reference,
        kind=kind,
        gaps=gaps,
        errors=errors,
        decisive=decisive,
        widened=widened,
        moved_to=moved_to,
        f1_change=next((row for row in rows if row.metric == "macro_f1" and row.verdict in CHANGES), None),
        worse_overall=[change for change in overall if _is_worse_beyond_margin(change, margins)],
        worse_auroc=[row for row in rows if row.metric == "auroc" and row.verdict == "worsened"],
        is_constant=is_constant(errors),
        importance=_BEFORE_SINGLE_CHANGES + (decisive[0].narrowing if decisive else 0),
    )
    if kind == "inconclusive":
        doubted = [
            gap
            for gap in gaps
            if moved_to
            and (gap.group, gap.label, gap.metric) == (moved_to.group, moved_to.label, moved_to.error_metric)
        ]
        open_test = next(iter([*doubted, *decisive]), None) or _nearest_open_test(gaps)
        return replace(finding, open_test=open_test, needed=open_test.needed if open_test else None)
    if kind == "fairer":
        is_worse = bool(finding.worse_overall or finding.worse_auroc)
        return replace(finding, worth_switching=not is_worse)
    return finding


def constant_labels(errors: Sequence[ErrorChange], time: Literal["before", "after"]) -> set[str | None]:
    """The labels on which the reference, or the arm, gives every document the same verdict."""
    overall = grouped_by((change for change in errors if change.group_name is None), lambda change: change.label)
    return {label for label, changes in overall.items() if {getattr(change, time) for change in changes} == {0, 1}}


def is_constant(errors: Sequence[ErrorChange]) -> bool:
    """Whether the arm, unlike its reference, gives every document the same verdict on some label."""
    return bool(constant_labels(errors, "after") - constant_labels(errors, "before"))


def _nearest_open_test(gaps: Sequence[Comparison]) -> Comparison | None:
    """Of the tests that come first and have no verdict, the one with the clearest change."""
    tested = [gap for gap in gaps if gap.verdict == "inconclusive" and (gap.needed or gap.needs_seeds)]
    first = [gap for gap in tested if gap.tested_first] if any(gap.tested_first for gap in gaps) else tested
    if any(gap.is_withheld and not gap.tested_first and (gap.delta or 0) < 0 for gap in gaps):
        first = [gap for gap in first if abs(gap.delta or 0) > (gap.detectable or 0) / 4]  # else it may never pass
    return max(first, key=lambda gap: abs(gap.delta or 0) / (gap.detectable or 1), default=None)


def _most_specific(changed: Sequence[Comparison]) -> list[Comparison]:
    """The gaps of groups, or else those of whole axes. EOD only repeats one of its parts."""
    of_groups = [gap for gap in changed if gap.group_name is not None] or list(changed)
    return [gap for gap in of_groups if gap.metric != "eod"] or of_groups


def _verdict(
    narrowed: Sequence[Comparison],
    widened: Sequence[Comparison],
    gaps: Sequence[Comparison],
    errors: Sequence[ErrorChange],
) -> tuple[Kind, Sequence[Comparison], ErrorChange | None]:
    """The kind, the changes that it rests on, and the group that a harm may have moved to."""

    def caused_by(cause: NarrowingCause) -> list[Comparison]:
        return [gap for gap in narrowed if gap.cause == cause]

    helped, levelled, by_threshold = caused_by("fewer_errors"), caused_by("levelled_down"), caused_by("moved_threshold")
    if helped:
        if outweighing := _levelling_that_outweighs(helped, gaps):
            return "levelled_down", outweighing, None
        if widened:
            return "mixed", helped, None
        moved_to = _newly_harmed(helped[0], helped[0].narrowing, errors)
        return "inconclusive" if moved_to else "fairer", helped, moved_to
    if by_threshold and not any(map(_remains_at_matched_rate, levelled)):
        return "moved_threshold", by_threshold, None
    if levelled:
        return "levelled_down", levelled, None
    if widened:
        return "less_fair", (), None
    for gap, fall in _relieved_groups(gaps, errors):
        if moved_to := _newly_harmed(gap, fall, errors):
            return "inconclusive", [gap], moved_to
    tested = [gap for gap in gaps if gap.p_adjusted is not None]
    is_equivalent = {gap.verdict for gap in tested} == {"equivalent"}
    # A gap that changes its sign keeps its size.
    has_turned = is_equivalent and any(
        abs(change.gaps[1] - change.gaps[0]) >= 2 * tested[0].margin for change in errors if change.n >= FEWEST_UNITS
    )
    return "equivalent" if is_equivalent and not has_turned else "inconclusive", narrowed, None


def _remains_at_matched_rate(gap: Comparison) -> bool:
    return gap.matched_delta is None or gap.matched_delta < (gap.delta or 0) / 2


def _levelling_that_outweighs(helped: Sequence[Comparison], gaps: Sequence[Comparison]) -> list[Comparison]:
    """A side whose scores shift gains in one error and loses in the other. So does one that is pulled down to the rest.

    The larger change in points tells the two apart. A loss counts up to double if it falls on most documents, and down
    to half if on few.
    """
    overall = [gap for gap in helped if gap.group_name is None] or helped
    gain = max(-(gap.worse_off_change or 0) for gap in overall)

    def loss(gap: Comparison) -> float:
        share = min(max(gap.better_off_share or 0, 1 / 3), 2 / 3)
        return (gap.better_off_change or 0) * share / (1 - share)

    levelled = [gap for gap in gaps if gap.metric in RMS_GAPS and gap.cause == "levelled_down"]
    shown = [gap for gap in levelled if (gap.better_off_ci_low or 0) > 0 and gap.reliable]
    return sorted((gap for gap in shown if loss(gap) > gain), key=loss, reverse=True)


def _relieved_groups(gaps: Sequence[Comparison], errors: Sequence[ErrorChange]) -> list[tuple[Comparison, float]]:
    """The gaps of groups that had more errors and get far fewer, each with that fall, from the largest."""
    falls = {
        (row.label, row.group, row.error_metric): -row.delta for row in errors if row.has_fallen and row.gaps[0] > 0
    }
    with_falls = ((gap, falls.get((gap.label, gap.group, gap.metric), 0)) for gap in gaps if gap.reliable)
    return sorted(((gap, fall) for gap, fall in with_falls if fall >= 2 * gap.margin), key=lambda pair: -pair[1])


def _newly_harmed(narrowed: Comparison, gain: float, errors: Sequence[ErrorChange]) -> ErrorChange | None:
    """A group that is shown to get more of the same error, and whose gap against it grows by a third of `gain`."""

    def widening(change: ErrorChange) -> float:
        before, after = change.gaps
        return min(max(after, 0) - max(before, 0), change.delta)

    alike = [
        change for change in errors if (change.label, change.error_metric) == (narrowed.label, narrowed.error_metric)
    ]
    risen = [change for change in alike if change.has_risen and change.n >= FEWEST_UNITS]
    return max((change for change in risen if widening(change) >= gain / 3), key=widening, default=None)


def _is_worse_beyond_margin(change: ErrorChange, margins: Margins) -> bool:
    return (change.ci_low or 0) > margins.performance or (change.has_risen and change.delta >= margins.fairness)
