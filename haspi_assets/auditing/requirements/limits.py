"""Requirements that set a limit on a metric, or on its loss against the reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from haspi_assets.auditing.gaps.registry import AUC_MEANS, ERRORS, GAPS, SUMMARIES, parts_of
from haspi_assets.auditing.requirements.records import (
    Evidence,
    Requirement,
    RequirementOutcome,
    exceeded,
    met,
    skipped,
    unavailable,
)
from haspi_assets.auditing.results import Comparison, Measurement
from haspi_assets.auditing.rows import Subject, grouped_by

Seeds = Sequence[Measurement]
"""One measure's rows, one for each of an arm's models."""
_ROUNDING = 1e-12
_PART_OF_SUMMARY = {name: summary.part for name, summary in SUMMARIES.items()} | AUC_MEANS
_PART_OF_SUMMARY |= {"macro_f1": "f1", "micro_f1": "f1", "macro_auroc": "auroc"}


def limit_outcomes(rows: Sequence[Measurement], requirement: Requirement) -> Iterator[RequirementOutcome]:
    measures = grouped_by(rows, lambda row: row.subject)
    limited = [seeds for subject, seeds in measures.items() if subject.metric == requirement.metric]
    for seeds in limited:
        if requirement.reliable_only and _is_unreliable(seeds):
            yield skipped(seeds[0], "unreliable")
        else:
            yield _outcome(seeds, requirement, measures)
    # A summary leaves out the parts that have no value, so it cannot vouch for them.
    for subject, seeds in measures.items() if limited else ():
        is_part = subject.metric == _PART_OF_SUMMARY.get(requirement.name)
        if is_part and (outcome := _outcome_of_part(seeds, requirement, measures)):
            yield outcome


def without_lucky_estimates(
    outcomes: Sequence[RequirementOutcome], rows: Sequence[Measurement], requirement: Requirement
) -> Iterator[RequirementOutcome]:
    """On a sample, a measure that needs labels keeps a limit only with its whole interval.

    A sample that was drawn for false alarms often holds no miss at all, so its estimates are often too good.
    """
    by_subject, strictly = grouped_by(rows, lambda row: row.subject), replace(requirement, interval=True)
    for outcome in outcomes:
        seeds = by_subject.get(outcome.subject, []) if outcome.status == "met" and _needs_labels(outcome) else []
        has_interval = all(row.ci_low is not None and row.ci_high is not None for row in seeds)
        is_lucky = bool(seeds) and not (has_interval and _held_against_limit(seeds, strictly)[1])
        yield unavailable(outcome, "too_few_labels", requirement) if is_lucky else outcome


def _needs_labels(measure: Subject) -> bool:
    gap = GAPS.get(_PART_OF_SUMMARY.get(str(measure.metric), str(measure.metric)))
    return not (measure.explainer or (gap and gap.rates == ("selection",)))


def _is_unreliable(seeds: Seeds) -> bool:
    return all(row.reliable is False for row in seeds)


def _value(row: Measurement) -> float | None:
    return row.delta if isinstance(row, Comparison) else row.value


def _outcome(seeds: Seeds, requirement: Requirement, measures: Mapping[Subject, Seeds]) -> RequirementOutcome:
    measured = [row for row in seeds if _value(row) is not None]
    if not measured:
        return _without_value(seeds, requirement, measures)
    if requirement.interval and any(row.ci_low is None for row in measured):
        return unavailable(seeds[0], "no_interval", requirement)
    tested_value, keeps_limit = _held_against_limit(measured, requirement)
    if not keeps_limit:
        return exceeded(seeds[0], "beyond_limit", tested_value, evidence=_evidence(measured, measures))
    return met(seeds[0], tested_value) if len(measured) == len(seeds) else _without_value(seeds, requirement, measures)


def _evidence(seeds: Seeds, measures: Mapping[Subject, Seeds]) -> Evidence:
    """The means over seeds of a row's interval and, if it is a group's gap, of its two rates."""
    first, bounds = seeds[0], [(row.ci_low, row.ci_high) for row in seeds if None not in (row.ci_low, row.ci_high)]
    interval = (fmean(low or 0 for low, _ in bounds), fmean(high or 0 for _, high in bounds)) if bounds else None
    if first.metric not in GAPS or isinstance(first, Comparison):
        return Evidence(interval)
    # A gap of several rates, as EOD is, shows the one that differs most.
    parts = [measures.get(replace(first.subject, metric=part), []) for part in parts_of(first.metric)]
    rows = max(parts, key=lambda rows: sum(row.value or 0 for row in rows))
    rates = list(filter(None, (row.error_rates if row.metric in ERRORS else row.rates for row in rows)))
    if not rates:
        return Evidence(interval)
    means = fmean(rate.group_value for rate in rates), fmean(rate.rest_value for rate in rates)
    return Evidence(interval, rows[0].metric, means, first.against)


def _held_against_limit(seeds: Seeds, requirement: Requirement) -> tuple[float, bool]:
    """The number that counts, and whether it keeps the limit."""
    low = high = fmean(value for value in map(_value, seeds) if value is not None)
    if requirement.interval:
        low = min(row.ci_low for row in seeds if row.ci_low is not None)
        high = max(row.ci_high for row in seeds if row.ci_high is not None)
    if requirement.no_worse_than_reference_by is not None:
        loss = -low if isinstance(seeds[0], Comparison) and seeds[0].higher_is_better else high
        return loss, loss <= requirement.no_worse_than_reference_by + _ROUNDING
    if requirement.min is not None and (low < requirement.min - _ROUNDING or requirement.max is None):
        return low, low >= requirement.min - _ROUNDING
    return high, requirement.max is None or high <= requirement.max + _ROUNDING


def _without_value(seeds: Seeds, requirement: Requirement, measures: Mapping[Subject, Seeds]) -> RequirementOutcome:
    """For a measure that some model has no value of. What is known of it may still show that it exceeds the limit."""
    lacking, first = [row for row in seeds if _value(row) is None], seeds[0]
    details = {"detail": lacking[0].reason, "models": len(seeds), "models_without_value": len(lacking)}
    if first.metric in GAPS and requirement.max is not None:
        parts = {part: measures.get(replace(first.subject, metric=part), []) for part in parts_of(first.metric)}
        for part, rows in parts.items():
            values = [row.value for row in rows if row.value is not None]
            if len(parts) > 1 and values and fmean(values) > requirement.max:
                return exceeded(
                    first,
                    "known_part_beyond_limit",
                    fmean(values),
                    known_part=part,
                    evidence=_evidence(rows, measures),
                    **details,
                )
            if GAPS[first.metric].is_ratio and any(row.group_value and row.rest_value == 0 for row in rows):
                return exceeded(first, "infinite_ratio", None, **details)
    return unavailable(first, "no_value", requirement, **details)


def _outcome_of_part(
    seeds: Seeds, requirement: Requirement, measures: Mapping[Subject, Seeds]
) -> RequirementOutcome | None:
    """For one of the rows that a limited summary is made from. None where the summary stands for the row."""
    first = seeds[0]
    is_worst = requirement.name in SUMMARIES and SUMMARIES[requirement.name].kind == "worst"
    if is_worst and requirement.max is not None and not requirement.reliable_only and _is_unreliable(seeds):
        lower_bound = fmean(row.ci_low or 0 for row in seeds)
        if lower_bound > requirement.max:
            return exceeded(first, "small_group_beyond_limit", lower_bound, evidence=_evidence(seeds, measures))
    is_empty = first.n_group == 0 and not requirement.reliable_only
    if first.group_name is not None and _is_unreliable(seeds) and not is_empty:
        if not isinstance(first, Comparison) and first.value is None and not requirement.reliable_only:
            outcome = _without_value(seeds, requirement, measures)
            if outcome.status == "exceeded":
                return outcome
        return skipped(first, "not_in_summary")
    return _without_value(seeds, requirement, measures) if None in map(_value, seeds) else None
