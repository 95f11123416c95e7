"""What can be said of each group, from the table `disparities`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from haspi_assets.auditing.findings.records import Finding, Kind
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.results import Disparity, GapUnderRule, Rates
from haspi_assets.auditing.rows import grouped_by
from haspi_assets.stats.proportions import ALPHA, rounded_estimate, rounded_up, whole_count

HARMS: tuple[Kind, ...] = ("harmed", "seeds_differ")
_LARGEST_USEFUL_GAP = 0.5
"""A test that could miss a larger gap than this has too few documents to be called a test."""


@dataclass(frozen=True)
class RuleOutcome:
    """How a harm fares under one way to join the raters' votes."""

    gap: GapUnderRule
    outcome: Literal["holds", "fails", "open"]


@dataclass(frozen=True, kw_only=True)
class NoLabelsFinding(Finding):
    """No document has this label, so no error can be counted."""


@dataclass(frozen=True, kw_only=True)
class ErrorFinding(Finding):
    """The one finding about a group's false alarms, or about its misses."""

    gap: Disparity
    rules: Sequence[RuleOutcome] = ()


@dataclass(frozen=True, kw_only=True)
class RateFinding(Finding):
    """A group differs in a rate that counts no errors. It is never a claim of harm."""

    gap: Disparity
    rates: Rates


@dataclass(frozen=True, kw_only=True)
class ShareFlaggedFinding(RateFinding):
    true_rates: Rates | None
    """The shares that truly have the label."""
    explained_share: float
    """How much of the gap the true labels alone would give, if the group had the rest's rates of errors."""


def group_findings(
    gaps: Sequence[Disparity], margin: float, unlabelled: Collection[tuple[str | None, str | None]] = ()
) -> Iterator[Finding]:
    """`unlabelled` has the splits and labels of which no document is labelled."""
    for of_label in grouped_by(gaps, lambda gap: (gap.arm_and_split, gap.label)).values():
        if (of_label[0].split, of_label[0].label) in unlabelled:
            yield from _without_labels(of_label)
            continue
        errors = [_with_rows_needed(_error_finding(gap, margin)) for gap in of_label if gap.metric in ERRORS]
        harmed_groups = {finding.group for finding in errors if finding.kind in HARMS}
        yield from errors
        for group, of_group in grouped_by(of_label, lambda gap: gap.group).items():
            if group not in harmed_groups:
                by_metric = {gap.metric: gap for gap in of_group}
                yield from _share_flagged(by_metric, another_is_harmed=bool(harmed_groups))
            yield from _further_rates(of_group)


def _without_labels(gaps: Sequence[Disparity]) -> Iterator[Finding]:
    subject = gaps[0].subject_columns_with(axis=None, group_name=None, metric=None)
    yield NoLabelsFinding(**subject, kind="not_checked", importance=4)
    for gap in gaps:
        if gap.metric == "dpd" and gap.found and (rates := gap.rates):
            yield ShareFlaggedFinding(
                **gap.subject_columns,
                **asdict(rates),
                kind="rate_differs",
                importance=rates.value * (gap.n_group or 0),
                gap=gap,
                rates=rates,
                true_rates=None,
                explained_share=0,
            )


def _with_rows_needed(finding: ErrorFinding) -> ErrorFinding:
    """Nobody can ask for truly negative documents, so `needed` is also given as rows to label."""
    if not finding.needed:
        return finding
    gap = finding.gap
    if gap.sampled_for:
        growth = 1 + finding.needed / max(gap.group_trials, 1)
        if gap.rows_per_trial is None or max(gap.n_labelled or 0, 1) * growth > (gap.n_group or 0):
            return finding  # the log does not hold that many of the group's rows
    return replace(finding, rows_needed=rounded_up(finding.needed * (gap.rows_per_trial or 1)))


def error_kind(gap: Disparity) -> Kind:
    if gap.p_adjusted is None or gap.p_of_models is None:
        return "not_checked" if gap.needed is None else "too_few"
    if gap.error_rates and gap.error_rates.value > 0 and gap.p_of_models < ALPHA:
        return "harmed" if gap.p_adjusted < ALPHA else "seeds_differ"
    if gap.p_without_worse is not None and gap.p_without_worse < ALPHA:
        return "favoured"
    return "too_few" if gap.needed and (gap.detectable or 1) > _LARGEST_USEFUL_GAP else "no_evidence"


def _error_finding(gap: Disparity, margin: float) -> ErrorFinding:
    kind, rates = error_kind(gap), gap.error_rates
    finding = ErrorFinding(**gap.subject_columns, **(asdict(rates) if rates else {}), kind=kind, gap=gap)
    if kind == "too_few":
        importance = rates.value if rates else 0
        return replace(finding, needed=gap.needed, min_group_to_test=gap.min_group_to_test, importance=importance)
    if kind == "not_checked" or rates is None:
        return finding
    finding = replace(finding, within_margin=-margin < rates.ci_low and rates.ci_high < margin)
    if kind == "no_evidence":
        finding = finding if finding.within_margin else replace(finding, needed=_needed_to_settle(gap, rates, margin))
        could_have_missed = max(min(gap.detectable or 1, 1 - rates.rest_value), rates.ci_high)
        return replace(finding, detectable=could_have_missed, importance=rates.ci_high)
    excess_errors = rates.value * (gap.group_weight or gap.group_trials)
    in_whole_numbers = rounded_estimate if gap.sampled_for else whole_count
    return replace(finding, excess_errors=in_whole_numbers(excess_errors), importance=abs(excess_errors))


def _needed_to_settle(gap: Disparity, rates: Rates, margin: float) -> int:
    """About how many more of the group's trials, with a rest that grows alike, would show the gap or bound it."""
    size, half_width = abs(rates.value), (rates.ci_high - rates.ci_low) / 2
    # To what share the interval has to shrink, with room for a power of 80%.
    shrinkage = max((margin - size) / (1.43 * half_width), size / (gap.detectable or 1))
    return rounded_up(gap.group_trials * (max(shrinkage**-2, 1.25) - 1))


def _share_flagged(gaps: Mapping[str, Disparity], *, another_is_harmed: bool) -> Iterator[ShareFlaggedFinding]:
    """`gaps` are one group's, by metric."""
    gap, true_rates = gaps["dpd"], gaps["base_rate_gap"].rates
    if not (gap.found and (rates := gap.rates)):
        return
    recall, false_alarms = gaps["tpr_gap"].rest_value, gaps["fpr_gap"].rest_value
    from_labels = (true_rates.value if true_rates else 0) * ((1 if recall is None else recall) - (false_alarms or 0))
    explained_share = from_labels / rates.value
    if gap.sampled_for and not (gaps["base_rate_gap"].found and explained_share >= 0.5):
        return  # a sample's true labels are too rough to rule out that they explain it
    if explained_share < 0.5 and another_is_harmed:  # that group's errors have moved the rest
        return
    yield ShareFlaggedFinding(
        **gap.subject_columns,
        **asdict(rates),
        kind="explained_by_labels" if explained_share >= 0.5 else "rate_differs",
        importance=abs(rates.value) * (gap.n_group or 0),
        gap=gap,
        rates=rates,
        true_rates=true_rates,
        explained_share=explained_share,
    )


def _further_rates(gaps: Sequence[Disparity]) -> Iterator[RateFinding]:
    for gap in gaps:
        if GAPS[gap.metric].family is None and gap.metric not in ERRORS and gap.found and (rates := gap.rates):
            importance = abs(rates.value) * gap.group_trials
            yield RateFinding(
                **gap.subject_columns, **asdict(rates), kind="rate_differs", importance=importance, gap=gap, rates=rates
            )
