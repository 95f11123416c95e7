"""The first screen: the findings as a decision. The page, the terminal and every hand-over open with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten

from haspi_assets.auditing.findings.changes import LABELS_DIFFER
from haspi_assets.auditing.findings.wording import percent, points
from haspi_assets.auditing.gaps.registry import COMPARED_MEANS, ERRORS
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.report.decision import UNCHECKED, ReleaseAdvice, Tone, is_error_gap
from haspi_assets.report.gates import Gate, failure, subject
from haspi_assets.report.results import Results
from haspi_assets.report.words import capital, clipped, counted, distinct, joined, measure, number, others, quoted, who

_FIXES = ("fairer", "mixed", "less_fair", "equivalent", "inconclusive")
_ONE_HARM = ("axis", "group_name", "label", "metric", "split")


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


def _harm(rows: list[Row], models: list[str], meanings: Mapping[str, str]) -> Line:
    """One group's one error, in each model that shows it. Of a favoured group, it is about those that do worse."""
    row, *further = sorted(rows, key=lambda own: models.index(own["model"]) if own["model"] in models else len(models))
    lead, beside, ours, theirs = who(row), others(row), "group_value", "rest_value"
    if row["kind"] == "favoured":
        lead, beside, ours, theirs = "other documents" if row["compared_with"] is None else beside, lead, theirs, ours
    label = clipped(meanings.get(row["label"], row["label"]), 60)
    meaning = f"missed when truly {label}" if row["metric"] == "tpr_gap" else f"wrongly flagged as {label}"
    rest = f"{meaning} {percent(row[ours])} of the time, against {percent(row[theirs])} for {beside}"
    rest += f": about {row['excess_errors']:,} more {ERRORS[row['metric']].name}" * (row["excess_errors"] > 0)
    rest += f" in {row['split']}" * (row["split"] != "test") + "."
    if len(models) > 1:
        rest += f" That is in ‘{row['model']}’"
        if further:
            span = " to ".join(dict.fromkeys(percent(end(own[ours] for own in further)) for end in (min, max)))
            rest += f"; it is {span} in {quoted([own['model'] for own in further])}"
        rest += "."
    rest += " Training it again may give another result." * (row["kind"] == "seeds_differ")
    return Line(f"{capital(lead)}:", rest, f"f{row['rank']}")


def _broken(gate: Gate) -> Line:
    if not (failing := gate.failing):
        return Line(f"{gate.in_words}.", "It was not checked in this run.", "requirements")
    beyond, first = [row for row in failing if row["tested_value"] is not None], failing[0]
    counts = [f"broken in {counted(len(beyond), 'place')}"] * bool(beyond)
    counts += [f"could not be checked in {counted(len(failing) - len(beyond), 'place')}"] * (len(beyond) < len(failing))
    example = clipped(": ".join(filter(None, [subject(first), failure(first)])), 200)
    start = "It is " if beyond else "It "
    return Line(
        f"{clipped(gate.in_words, 160)}.",
        f"{start}{', and '.join(counts)}. {'Worst' if beyond else 'First'}: {example}.",
        "requirements",
    )


def _size(changes: list[Row], kind: str) -> str:
    own = [row for row in changes if row["kind"] == kind and row["axis"] and LABELS_DIFFER not in row["sentence"]]
    if not (own := [row for row in own if not row["explainer"]]):
        return ""
    row = max(own, key=lambda row: (row["metric"] in COMPARED_MEANS, row["metric"] in ERRORS, abs(row["value"])))
    what = clipped(measure(row, with_label=False), 120)
    return (
        f"The {what} {'falls' if kind == 'improved' else 'grows'} by {points(abs(row['value']), signed=False)} points."
    )


def _cost(changes: list[Row]) -> str:
    for row in (row for row in changes if row["metric"] == "macro_f1"):
        bounds = f"{number(row['ci_low'], '+')} to {number(row['ci_high'], '+')}"
        return f"The overall score (F1, from 0 to 1) changes by {number(row['value'], '+')} (95% interval {bounds})."
    return ""


def _with_and_without(findings: list[Row], harms: list[Row], model: str, reference: str, split: str) -> str:
    """The reference's first harm in both models, since the gap that was shown to narrow may be of another kind."""
    rated = (row for row in findings if row["model"] == model and is_error_gap(row) and row["group_value"] is not None)
    with_it = grouped(rated, *_ONE_HARM)
    for harm in (row for row in harms if (row["model"], row["split"]) == (reference, split)):
        for row in with_it.get(tuple(harm[key] for key in _ONE_HARM), []):
            errors = f"{capital(ERRORS[row['metric']].name)} for {who(row, with_axis=False)}"
            return f"{errors} are {percent(row['group_value'])} with it, and {percent(harm['group_value'])} without."
    return ""


def _fixes(findings: list[Row], harms: list[Row]) -> Iterator[Line]:
    changes = grouped((row for row in findings if row["reference"]), "model", "reference", "split")
    verdicts = {
        key: next((own["kind"] for own in rows if own["metric"] is None), None) for key, rows in changes.items()
    }
    for key in sorted(changes, key=lambda key: (*_FIXES, None).index(verdicts[key])):
        (model, reference, split), rows = key, changes[key]
        against = "its first encoder" if reference == rows[0]["arm"] else f"‘{reference}’"
        lead = {
            "fairer": f"is fairer than {against}",
            "mixed": f"narrows some gaps of {against} and widens others",
            "less_fair": f"is less fair than {against}",
            "equivalent": f"has the same gaps as {against}",
            "inconclusive": f"is not shown to be fairer than {against}",
            None: f"has no gaps to compare with {against}",
        }[verdicts[key]]
        left = [row for row in harms if (row["model"], row["split"]) == (model, split)]
        rest = [_size(rows, "improved"), _size(rows, "worsened")]
        rest += [_with_and_without(findings, harms, *key) if verdicts[key] == "fairer" else "", _cost(rows)]
        rest += [f"It still harms {distinct(left)}."] * bool(left and verdicts[key] == "fairer")
        rest += ["One seed cannot show more."] * any(row["kind"] == "models_differ" for row in rows)
        is_plain = any(row["kind"] == "plain_selected" and row["model"] == model for row in findings)
        rest += ["The plain model, with no fix, was selected for it at least once."] * is_plain
        yield Line(f"‘{model}’ {lead}{f' on {split}' * (split != 'test')}.", " ".join(filter(None, rest)), "fixes")


def _unchecked(findings: list[Row], gates: list[Gate]) -> Iterator[Line]:
    gaps = [row for row in findings if is_error_gap(row)]
    tested = {(row["axis"], row["group_name"], row["metric"]) for row in gaps if row["kind"] not in UNCHECKED}
    for kind, why in {"too_few": "too few documents", "not_checked": "no way"}.items():
        if rows := [row for row in gaps if row["kind"] == kind]:
            errors = " or ".join(
                error.name for name, error in ERRORS.items() if any(row["metric"] == name for row in rows)
            )
            names = joined([who(row, with_axis=False) for row in rows])
            is_partly = any((row["axis"], row["group_name"], row["metric"]) in tested for row in rows)
            partly = ", for some of the models, labels or splits" * is_partly
            yield Line(f"{distinct(rows)}:", f"{why} to judge {errors} for {names}{partly}.", f"kind-{kind}")
    for row in (row for row in findings if row["kind"] == "not_checked" and not is_error_gap(row)):
        yield Line("", row["sentence"], "kind-not_checked")
    if skipped := sum(len(gate.skipped) for gate in gates):
        yield Line(f"{counted(skipped, 'row')}", "that the requirements skipped.", "requirements")


def _warning(checks: list[Row], *, texts: bool) -> Line:
    lead, detail = counted(len(checks), "warning"), checks[0]["detail"]
    if not (texts and detail):  # a detail may quote a cell
        return Line(lead, "about the data or the models.", "checks")
    without_rows = "".join(detail.partition(" fail.")[:2])
    return Line(f"{lead}{', the first' * (len(checks) > 1)}:", shorten(without_rows, 130, placeholder="…"), "checks")


def _nobody_harmed(gaps: list[Row]) -> str:
    if not (tested := [row for row in gaps if row["kind"] not in UNCHECKED]):
        return "Unknown: no group's errors could be tested."
    missed = max((row["detectable"] for row in tested if row["detectable"] is not None), default=None)
    limit = f" A gap of up to {points(missed, signed=False)} points could have been missed." if missed else ""
    return f"No harm is shown for the {distinct(tested)} that could be tested.{limit}"


def summarise(results: Results, gates: list[Gate], failed_checks: list[Row]) -> Summary:
    if not (findings := results.findings):
        why = "Its results are from an earlier release, whose tests could claim gaps that are not there."
        again = "Run it again: no model is trained again."
        return Summary("open", "Nothing is claimed about this study yet.", again, nobody_harmed=why)
    left_out = max(results.manifest.get("requirements", 0) - len(gates), 0)
    decision = ReleaseAdvice(findings, gates, left_out=left_out, warnings=len(failed_checks))
    warnings = [_warning(failed_checks, texts=results.texts)] if failed_checks else []
    # A group that the others are compared with has no findings of its own.
    favoured = [row for row in decision.gaps if row["kind"] == "favoured"]
    worse_off = [row for row in favoured if row["compared_with"] is not None or not decision.harms]
    alike = [*grouped(decision.harms, *_ONE_HARM).values(), *grouped(worse_off, *_ONE_HARM).values()]
    return Summary(
        *decision.headline(),
        next_step=decision.next_step(),
        broken=[_broken(gate) for gate in decision.broken],
        harmed=[_harm(rows, results.models, results.manifest.get("label_meanings", {})) for rows in alike],
        nobody_harmed="" if alike else _nobody_harmed(decision.gaps),
        fixes=list(_fixes(findings, decision.harms)),
        unchecked=[*_unchecked(findings, gates), *warnings],
    )
