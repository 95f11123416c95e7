"""Sentences about groups and slices."""

import pandas as pd

from haspi_assets.auditing.findings.groups import ErrorFinding, RateFinding, ShareFlaggedFinding
from haspi_assets.auditing.findings.no_verdicts import NoVerdictFinding
from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.findings.slices import SearchFinding, SliceFinding
from haspi_assets.auditing.gaps.disparities import RISE_TO_SEE
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.results import Disparity
from haspi_assets.auditing.rows import typed
from haspi_assets.report.sentences.fairness import WITHHELD
from haspi_assets.report.sentences.names import ModelNames, capital, group_of, rest_of
from haspi_assets.report.sentences.numbers import gap_with_interval, percent, points


def _error_rates(gap: Disparity) -> str:
    if (rates := gap.error_rates) is None:
        return ""
    errors = rates.group_value * gap.group_trials
    part = f"{errors:,.0f} of its" if gap.group_weight is None else "weighted, from its sample of"
    over_models = f", as a mean of {gap.n_seeds} models" if (gap.n_seeds or 1) > 1 else ""
    return (
        f"{percent(rates.group_value)} ({part} {gap.group_trials:,} {ERRORS[gap.metric].among}{over_models}) against "
        f"{percent(rates.rest_value)} for {rest_of(gap.against)} ({gap_with_interval(rates)})."
    )


def of_errors(finding: ErrorFinding, names: ModelNames) -> str:
    gap, model = finding.gap, names.quoted(finding)
    error, rates = ERRORS[gap.metric], _error_rates(gap)
    errors_of_group = f"{error.name} on {gap.label} for {group_of(gap)}"
    if finding.kind == "not_checked":
        return f"It could not be checked whether {model} has more {errors_of_group}. Cause: {gap.reason}."
    if finding.kind == "too_few":
        more_documents = f"about {gap.needed:,} more {error.among} to see a gap of {RISE_TO_SEE * 100:.0f} points"
        parts = [
            f"Too few documents to tell whether {model} has more {errors_of_group}.",
            gap.reason and f"{capital(gap.reason)}.",
            rates and f"So far: {rates}",
            f"It takes {'documents from more clusters' if gap.one_cluster else more_documents}.",
            f"It can be tested as it is, with {min_group_option(finding)}." if shows_a_gap(finding) else "",
        ]
        return " ".join(filter(None, parts))
    if finding.kind == "no_evidence":
        if gap.found:  # fewer, though not once the groups with more are left out
            caveat = "It has fewer, but that may only be because others in the rest have more."
        else:
            caveat = f"A gap of up to {points(finding.detectable or 0, signed=False)} points could have been missed."
            if (finding.ci_low or 0) > 0:
                caveat = f"The interval leaves out 0, but that {WITHHELD}. {caveat}"
        return f"No evidence that {model} has more {errors_of_group}: {rates} {caveat}"
    more_or_fewer = "fewer" if finding.kind == "favoured" else "more"
    count = f"That is about {abs(finding.excess_errors or 0):,} {more_or_fewer} {error.name} than at that rate."
    if finding.kind == "seeds_differ":
        return (
            f"The {gap.n_seeds} trained models of {model} have more {errors_of_group}: {rates} {count} "
            "They differ too much between seeds to say so of the method: train more seeds."
        )
    return f"{model} has {more_or_fewer} {errors_of_group}: {rates} {count}"


def shows_a_gap(finding: Finding) -> bool:
    """Whether only `min_group` kept a gap from its test, though its whole interval lies on the side of more errors."""
    return finding.min_group_to_test is not None and (finding.ci_low or 0) > 0


def min_group_option(*findings: Finding) -> str:
    size = min(finding.min_group_to_test for finding in findings if finding.min_group_to_test)
    return f"--min-group {size} (`fairness.min_group` in a study)"


def of_no_verdict(finding: NoVerdictFinding, names: ModelNames) -> str:
    count, model = finding.count, names.quoted(finding)
    on_label = f" on {count.label}" if count.label else ""
    if count.axis is None:
        return (
            f"{model} gives no verdict{on_label} for {count.n_no_verdict:,} of {count.n:,} documents. They count as "
            "neither flagged nor passed, and are left out of every rate."
        )
    return (
        f"{model} more often gives no verdict{on_label} for {group_of(count)}: {percent(count.rates.group_value)} "
        f"({count.n_no_verdict:,} of its {count.n:,} documents) against {percent(count.rates.rest_value)} for the rest "
        f"({gap_with_interval(count.rates)}). Its rates of errors leave those documents out, and may mislead."
    )


def of_share_flagged(finding: ShareFlaggedFinding, names: ModelNames) -> str:
    rates, true_rates, rest = finding.rates, finding.true_rates, rest_of(finding.gap.against)
    sentence = (
        f"{names.quoted(finding)} flags {percent(rates.group_value)} of {group_of(finding)} as {finding.label}, "
        f"against {percent(rates.rest_value)} of {rest} ({gap_with_interval(rates)})."
    )
    if true_rates:
        explained, true_gap_over_flagged = finding.explained_share, true_rates.value / rates.value
        part = "this" if explained >= 0.9 else "most of this" if explained >= 0.5 else "less than half of this"
        if explained >= 0.5 and true_gap_over_flagged > 2:
            meaning = "a much larger gap, which a model without errors would have too"
        elif explained < 0.5 <= true_gap_over_flagged:
            meaning = f"but with the errors that it makes on {rest}, that explains {part}"
        else:
            meaning = f"which explains {part}"
        true_shares = f"{percent(true_rates.group_value)} against {percent(true_rates.rest_value)}"
        sentence += f" In the true labels it is {true_shares}, {meaning}."
    return f"{sentence} It is no claim of harm."


def of_another_rate(finding: RateFinding, names: ModelNames) -> str:
    gap, rates = finding.gap, finding.rates
    return (
        f"{names.quoted(finding)} has a {GAPS[gap.metric].title} on {gap.label} for {group_of(gap)}: "
        f"{percent(rates.group_value)} against {percent(rates.rest_value)} for {rest_of(gap.against)} "
        f"({gap_with_interval(rates)}). It is no claim of harm."
    )


def of_slice(finding: SliceFinding, names: ModelNames) -> str:
    tested, rates = finding.tested, finding.rates
    error = ERRORS[tested.metric]
    return (
        f"{names.quoted(finding)} has more {error.name} on {tested.label} where {tested.slice}: "
        f"{percent(rates.group_value)} (among {tested.n_tested:,} {error.among}) against {percent(rates.rest_value)} "
        f"for the rest ({gap_with_interval(rates)}). That is about {tested.excess_errors:,} more {error.name} than at "
        "that rate. A search found this slice in one half of the documents, and these figures are from the other half."
    )


def of_search(finding: SearchFinding, names: ModelNames) -> str:
    search, model = finding.search, names.quoted(finding)
    if search.reason:
        return f"No slices of {model} were searched: {search.reason}."
    return (
        f"A search of {search.candidates:,} candidate slices confirmed none on which {model} errs more. It had "
        f"{search.n_confirming:,} documents to confirm on, and can miss a small slice or a small gap."
    )


def worst_group(table: pd.DataFrame) -> str:
    """The group with the most errors beyond the rest's, from `fairness`, or from `disparities`, which has tests."""
    gaps = [gap for gap in typed(Disparity, table) if gap.metric in ERRORS and gap.reliable]
    if not (measured := [(gap, rates) for gap in gaps if (rates := gap.error_rates)]):
        return "not known: no group has enough documents to tell"
    if not (worse := [(gap, rates) for gap, rates in measured if rates.value > 0]):
        return "of the groups with enough documents, none has more errors than those it is compared with"
    gap, rates = max(worse, key=lambda pair: (pair[0].found, pair[1].value))
    if "found" not in table:
        evidence = "The asset disparities tests whether that is chance."
    else:
        evidence = "That is unlikely to be chance." if gap.found else "That may be chance."
    return (
        f"{group_of(gap)}: {percent(rates.group_value)} {ERRORS[gap.metric].name} on {gap.label} in {gap.split}, "
        f"against {percent(rates.rest_value)} for {rest_of(gap.against)}. {evidence}"
    )
