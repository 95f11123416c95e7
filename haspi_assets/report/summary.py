"""The first screen: the findings as a decision. The page, the terminal and every hand-over open with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import shorten

from haspi_assets.auditing.gaps.registry import COMPARED_MEANS, ERRORS, parts_of
from haspi_assets.auditing.rows import Row, grouped_by
from haspi_assets.report.decision import UNTESTED, ReleaseAdvice, Tone
from haspi_assets.report.gates import Gate, place_of
from haspi_assets.report.results import Results
from haspi_assets.report.sentences.names import capital
from haspi_assets.report.sentences.numbers import percent, points
from haspi_assets.report.stored import StoredFinding
from haspi_assets.report.words import clipped, counted, how_many_groups, joined, measure, number, others, quoted, who

Findings = Sequence[StoredFinding]
_OF_A_FIX = {
    "fairer": "is fairer than {}",
    "mixed": "narrows some gaps of {} and widens others",
    "less_fair": "is less fair than {}",
    "equivalent": "has the same gaps as {}",
    "inconclusive": "is not shown to be fairer than {}",
    None: "has no gaps to compare with {}",
}
"""In the order in which they are listed."""
_NAMES_OF_NO_CLASS = {"label", "labels", "y", "y_true", "truth", "target", "class", "gold"}
"""What a column of labels is often called. A sentence reads better without such a name."""


@dataclass(frozen=True)
class Line:
    lead: str
    """What the eye should catch."""
    rest: str
    anchor: str
    """Where the page says more."""

    def __str__(self) -> str:
        return f"{self.lead} {self.rest}".strip()


@dataclass(frozen=True)
class Summary:
    tone: Tone
    headline: str
    next_step: str
    broken: Sequence[Line] = ()
    harmed: Sequence[Line] = ()
    nobody_harmed: str = ""
    """What to say in place of `harmed`."""
    fixes: Sequence[Line] = ()
    unchecked: Sequence[Line] = ()


def _one_harm(gap: StoredFinding) -> tuple[object, ...]:
    """Equal for the findings about one group's one error in different models."""
    return gap.group, gap.label, gap.metric, gap.split


def _wrongly_judged(gap: StoredFinding, results: Results) -> str:
    label = clipped(results.manifest.get("label_meanings", {}).get(gap.label, str(gap.label)), 60)
    is_named = results.has_several_labels or label.casefold() not in _NAMES_OF_NO_CLASS
    if ERRORS[str(gap.metric)].is_complement:
        return f"missed when truly {label}" if is_named else "missed"
    return f"wrongly flagged as {label}" if is_named else "wrongly flagged"


def _harm(gaps: Findings, results: Results) -> Line:
    """One group's one error, in each model that shows it. For a favoured group, it is about those that do worse."""
    models = results.models
    gap, *in_other_models = sorted(
        gaps, key=lambda gap: models.index(gap.model) if gap.model in models else len(models)
    )
    is_favoured = gap.kind == "favoured"
    worse_off, better_off = who(gap), others(gap)
    if is_favoured:
        worse_off, better_off = "other documents" if gap.compared_with is None else better_off, worse_off

    def rates(finding: StoredFinding) -> tuple[float, float]:
        """Of the worse off, and of the better off."""
        group_rate, rest_rate = finding.group_value or 0, finding.rest_value or 0
        return (rest_rate, group_rate) if is_favoured else (group_rate, rest_rate)

    higher, lower = map(percent, rates(gap))
    text = f"{_wrongly_judged(gap, results)} {higher} of the time"
    text += f" by ‘{gap.model}’" if len(models) > 1 else ""
    text += f", against {lower} for {better_off}"
    text += f": about {gap.excess_errors:,} more {gap.error_name}" if (gap.excess_errors or 0) > 0 else ""
    text += "." if gap.split == "test" else f" in {gap.split}."
    if in_other_models:
        other_rates = [rates(other)[0] for other in in_other_models]
        span = " to ".join(dict.fromkeys([percent(min(other_rates)), percent(max(other_rates))]))
        text += f" With {quoted([other.model for other in in_other_models])} it is {span}."
    text += " Training it again may give another result." if gap.kind == "seeds_differ" else ""
    return Line(f"{capital(worse_off)}:", text, f"f{gap.rank}")


def _broken(gate: Gate) -> Line:
    if not (failing := gate.failing):
        return Line(f"{gate.in_words}.", "It was not checked in this run.", "requirements")
    exceeded = sum(row.status == "exceeded" for row in failing)
    counts = {"is broken": exceeded, "could not be checked": len(failing) - exceeded}
    extent = ", and ".join(f"{state} in {counted(count, 'place')}" for state, count in counts.items() if count)
    example = clipped(": ".join(filter(None, [place_of(failing[0]), gate.why_not_met(failing[0])])), 200)
    lead = f"{clipped(gate.in_words, 160)}."
    return Line(lead, f"It {extent}. {'Worst' if exceeded else 'First'}: {example}.", "requirements")


def _bears_on_fairness(change: StoredFinding) -> bool:
    if not change.axis or change.explainer:
        return False
    if change.labels_differ is None:  # results of an earlier release do not say
        return parts_of(str(change.metric)) != ["dpd"]
    return not change.labels_differ


def _largest_change(changes: Findings, kind: str) -> str:
    """The gap that moved most in this direction. A mean over groups comes first, and then a gap in errors."""
    if not (moved := [change for change in changes if change.kind == kind and _bears_on_fairness(change)]):
        return ""
    change = max(
        moved, key=lambda change: (change.metric in COMPARED_MEANS, change.metric in ERRORS, abs(change.value or 0))
    )
    gap, size = clipped(measure(change, with_label=False), 120), points(abs(change.value or 0), signed=False)
    return f"The {gap} {'falls' if kind == 'improved' else 'grows'} by {size} points."


def _cost(changes: Findings) -> str:
    for change in (change for change in changes if change.metric == "macro_f1"):
        bounds = f"{number(change.ci_low, '+')} to {number(change.ci_high, '+')}"
        return f"The overall score (F1, from 0 to 1) changes by {number(change.value, '+')} (95% interval {bounds})."
    return ""


def _with_and_without(findings: Findings, harms: Findings, fix: StoredFinding) -> str:
    """The reference's first harm in both models, since the gap that was shown to narrow may be of another kind."""
    with_fix = {
        _one_harm(gap): gap.group_value
        for gap in findings
        if gap.model == fix.model and gap.is_error_gap and gap.group_value is not None
    }
    for harm in harms:
        if (harm.model, harm.split) == (fix.reference, fix.split) and _one_harm(harm) in with_fix:
            errors = f"{capital(harm.error_name)} for {who(harm, with_axis=False)}"
            rates = percent(with_fix[_one_harm(harm)]), percent(harm.group_value or 0)
            return f"{errors} are {rates[0]} with it, and {rates[1]} without."
    return ""


def _fix(changes: Findings, verdict: str | None, findings: Findings, harms: Findings) -> Line:
    """`changes` are one model's findings against its reference, on one split."""
    first, is_fairer = changes[0], verdict == "fairer"
    reference = "its first encoder" if first.reference == first.arm else f"‘{first.reference}’"
    remaining = [harm for harm in harms if (harm.model, harm.split) == (first.model, first.split)]
    is_plain = any(finding.kind == "plain_selected" and finding.model == first.model for finding in findings)
    sentences = [
        _with_and_without(findings, harms, first) if is_fairer else "",
        _largest_change(changes, "improved"),
        _largest_change(changes, "worsened"),
        _cost(changes),
        f"It still harms {how_many_groups(remaining)}." if is_fairer and remaining else "",
        "One seed cannot show more." if any(change.kind == "models_differ" for change in changes) else "",
        "The plain model, with no fix, was selected for it at least once." if is_plain else "",
    ]
    on_split = "" if first.split == "test" else f" on {first.split}"
    lead = f"‘{first.model}’ {_OF_A_FIX[verdict].format(reference)}{on_split}."
    return Line(lead, " ".join(filter(None, sentences)), "fixes")


def _fixes(findings: Findings, harms: Findings) -> list[Line]:
    def verdict(changes: Findings) -> str | None:
        return next((change.kind for change in changes if change.metric is None), None)

    compared = (finding for finding in findings if finding.reference)
    pairs = grouped_by(compared, lambda finding: (finding.model, finding.reference, finding.split)).values()
    in_order = sorted(pairs, key=lambda changes: list(_OF_A_FIX).index(verdict(changes)))
    return [_fix(changes, verdict(changes), findings, harms) for changes in in_order]


def _unchecked(findings: Findings, gates: Sequence[Gate]) -> Iterator[Line]:
    gaps = [finding for finding in findings if finding.is_error_gap]
    tested = {(gap.group, gap.metric) for gap in gaps if gap.kind not in UNTESTED}
    for kind, why in {"too_few": "too few documents", "not_checked": "no way"}.items():
        if untested := [gap for gap in gaps if gap.kind == kind]:
            metrics = {gap.metric for gap in untested}
            errors = " or ".join(error.name for metric, error in ERRORS.items() if metric in metrics)
            text = f"{why} to judge {errors} for {joined([who(gap, with_axis=False) for gap in untested])}"
            is_partly = any((gap.group, gap.metric) in tested for gap in untested)
            text += ", for some of the models, labels or splits." if is_partly else "."
            yield Line(f"{how_many_groups(untested)}:", text, f"kind-{kind}")
    for finding in findings:
        if finding.kind == "not_checked" and not finding.is_error_gap:
            yield Line("", finding.sentence, "kind-not_checked")
    if skipped := sum(len(gate.skipped) for gate in gates):
        yield Line(f"{counted(skipped, 'row')}", "that the requirements skipped.", "requirements")


def _warning(checks: Sequence[Row], *, texts: bool) -> Line:
    count, detail = counted(len(checks), "warning"), checks[0]["detail"]
    if not (texts and detail):  # a detail may quote a cell
        return Line(count, "about the data or the models.", "checks")
    return Line(
        f"{count}, the first:" if len(checks) > 1 else f"{count}:", shorten(detail, 130, placeholder="…"), "checks"
    )


def _nobody_harmed(gaps: Findings) -> str:
    if not (tested := [gap for gap in gaps if gap.kind not in UNTESTED]):
        return "Unknown: no group's errors could be tested."
    missed = max((gap.detectable for gap in tested if gap.detectable is not None), default=None)
    limit = f" A gap of up to {points(missed, signed=False)} points could have been missed." if missed else ""
    return f"No harm is shown for the {how_many_groups(tested)} that could be tested.{limit}"


def summarise(results: Results, gates: Sequence[Gate], failed_checks: Sequence[Row]) -> Summary:
    if not (findings := results.findings):
        why = "Its results are from an earlier release, whose tests could claim gaps that are not there."
        again = "Run it again: no model is trained again."
        return Summary("open", "Nothing is claimed about this study yet.", again, nobody_harmed=why)
    left_out = max(results.manifest.get("requirements", 0) - len(gates), 0)
    advice = ReleaseAdvice(findings, gates, left_out=left_out, warnings=len(failed_checks))
    warnings = [_warning(failed_checks, texts=results.texts)] if failed_checks else []
    # A group that the others are compared with has no findings of its own.
    favoured = [gap for gap in advice.gaps if gap.kind == "favoured" and (gap.compared_with or not advice.harms)]
    unequal = [*grouped_by(advice.harms, _one_harm).values(), *grouped_by(favoured, _one_harm).values()]
    return Summary(
        *advice.headline(),
        next_step=advice.next_step(),
        broken=[_broken(gate) for gate in advice.broken],
        harmed=[_harm(gaps, results) for gaps in unequal],
        nobody_harmed="" if unequal else _nobody_harmed(advice.gaps),
        fixes=_fixes(findings, advice.harms),
        unchecked=[*_unchecked(findings, gates), *warnings],
    )
