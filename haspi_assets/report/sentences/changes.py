"""Sentences about an arm against its reference, the strength of its fix, and its explainers."""

from collections.abc import Sequence
from statistics import mean

from haspi_assets.auditing.findings.changes import ChangeFinding
from haspi_assets.auditing.findings.explainers import ExplainerFinding
from haspi_assets.auditing.findings.fairness import CHANGES
from haspi_assets.auditing.findings.selections import SelectionFinding
from haspi_assets.auditing.gaps.registry import ERRORS, MINIMISED, title_of
from haspi_assets.auditing.results import Comparison, Disparity, FrontierPoint, Rates
from haspi_assets.report.sentences import errors
from haspi_assets.report.sentences.fairness import (
    WITHHELD,
    at_same_false_alarms,
    compared_group,
    reference_of,
    what_would_settle,
)
from haspi_assets.report.sentences.names import ModelNames, capital, listed
from haspi_assets.report.sentences.numbers import change_with_interval, gap_with_interval, signed_number

_PERFORMANCE = {"auroc": "AUROC", "f1": "F1", "macro_f1": "F1"}
_NO_BENEFIT = {
    "levelled_down": "mostly because those who had fewer errors get more",
    "moved_threshold": "only as a moved threshold would",
}
_AGAINST_RANDOM = {
    "improved": "beats a random ranking",
    "worsened": "loses to a random ranking",
    "equivalent": "is no different from a random ranking",
    "inconclusive": "is not shown to beat a random ranking",
}


def _faithfulness_measure(change: Comparison) -> str:
    return change.metric.removeprefix("aopc_").replace("_", " ")


def _measure(change: Comparison) -> str:
    if change.explainer:
        return f"the {_faithfulness_measure(change)} of {change.explainer}"
    on_label = "" if change.label is None else f" on {change.label}"
    if change.metric in _PERFORMANCE:
        return _PERFORMANCE[change.metric] + on_label
    return f"the {title_of(change.metric)}{on_label} for {compared_group(change)}"


def of_change(finding: ChangeFinding, names: ModelNames) -> str:
    change = finding.change
    model, reference = names.quoted(finding), reference_of(change, names)
    measure = f"{_measure(change)} ({change_with_interval(change)})"
    if finding.kind == "models_differ":
        better_or_worse = "better" if change.models_verdict == "improved" else "worse"
        sentence = f"The one trained model of {model} is {better_or_worse} than that of {reference} in {measure}."
        sentence += " One seed shows nothing about the two methods: list three or more under `seeds`."
    elif finding.kind in CHANGES:
        sentence = f"Against {reference}, {model} {'improves' if finding.kind == 'improved' else 'worsens'} {measure}."
    elif finding.kind in _NO_BENEFIT:
        sentence = f"Against {reference}, {model} narrows {measure}, but {_NO_BENEFIT[finding.kind]}."
    elif finding.kind == "equivalent":
        sentence = f"{model} is within {change.margin:g} of {reference} in {measure}."
    else:
        sentence = f"{model} is not shown to differ from {reference} by {change.margin:g} or more in {measure}."
        if change.reason:
            sentence += f" {capital(change.reason)}."
        elif change.non_inferior:
            sentence += " A loss of that size is ruled out."
        sentence += f" Its interval leaves out 0, but that {WITHHELD}." if change.is_withheld else ""
    parts = [
        sentence,
        _errors_behind(finding),
        at_same_false_alarms(change),
        _caveat(finding),
        what_would_settle(change),
    ]
    return " ".join(filter(None, parts))


def _errors_behind(finding: ChangeFinding) -> str:
    measured = [change for change in finding.errors if change.before is not None]
    if finding.group_name is None:
        return errors.of_everyone(measured)
    clauses = (f"{errors.of_group(change)}, while {errors.of_rest(change)}." for change in measured[::-1])
    return " ".join(map(capital, clauses))


def _as_errors(gap: Disparity) -> Rates | None:
    return gap.error_rates if gap.metric in ERRORS else gap.rates


def _caveat(finding: ChangeFinding) -> str:
    if finding.labels_differ:
        return "The true labels differ too, so this alone makes neither arm the fairer."
    if finding.random_change is not None:
        moved = signed_number(finding.random_change)
        return f"A random ranking's moves by {moved}, so this says more of the model than of its explanations."
    remaining = [(gap, rates) for gap in finding.remaining_gaps if (rates := _as_errors(gap))]
    if not remaining or finding.kind != "improved":
        return ""
    gap, largest = max(remaining, key=lambda pair: (pair[0].found, abs(pair[1].value)))
    is_shown, rate = gap.found, ERRORS[gap.metric].name if gap.metric in ERRORS else "rate"
    size = f"the group's {rate} minus the rest's: {gap_with_interval(largest)}"
    if is_shown:
        return f"A gap remains ({size})."
    if all(max(-rates.ci_low, rates.ci_high) < finding.change.margin for _, rates in remaining):
        return f"What is left is too small to matter ({size})."
    return f"The data cannot tell whether a gap remains ({size})."


def _means(points: Sequence[FrontierPoint]) -> tuple[str, str]:
    """Of the gap, and of F1."""
    return f"{mean(point.gap or 0 for point in points):.3f}", f"{mean(point.macro_f1 for point in points):.3f}"


def of_selection(finding: SelectionFinding, names: ModelNames) -> str:
    model, plain = f"‘{names.model(finding.arm, finding.encoder)}’", finding.frontiers[0][0]
    gap_title, n_choices = MINIMISED[plain.metric].title, finding.n_seeds * finding.n_folds
    choosers = "seeds" if finding.n_folds == 1 else "folds" if finding.n_seeds == 1 else "pairs of seed and fold"
    in_share = f" in {len(finding.frontiers)} of {n_choices} {choosers}"
    if finding.why_plain:
        budget = f"F1 within {plain.f1_within:g} of the plain model's on validation"
        why = {
            "gap_not_measured": plain.reason,
            "none_within_budget": f"no {plain.grid} keeps {budget}",
            "none_lowers_gap": f"no {plain.grid} that keeps {budget} lowers the {gap_title}",
        }[finding.why_plain]
        return f"{model} is the plain model{in_share if n_choices > 1 else ''}: {why}."
    chosen = [point for frontier in finding.frontiers for point in frontier if point.selected]
    strengths = listed([f"{strength:g}" for strength in sorted({point.strength for point in chosen})])
    gap_before, f1_before = _means([frontier[0] for frontier in finding.frontiers])
    gap_after, f1_after = _means(chosen)
    validation, test = ("validation", "split") if finding.n_folds == 1 else ("the validation folds", "folds")
    return (
        f"{model} uses the {plain.grid} {strengths}{in_share if len(finding.frontiers) < n_choices else ''}. "
        f"On {validation}, where it was chosen, that takes the {gap_title} from {gap_before} to {gap_after} "
        f"and F1 from {f1_before} to {f1_after}. Only the test {test} can confirm it."
    )


def of_explainer(finding: ExplainerFinding, names: ModelNames) -> str:
    outcomes = [
        f"{_AGAINST_RANDOM[row.verdict]} on {_faithfulness_measure(row)}"
        + ("" if row.delta is None else f" ({change_with_interval(row)})")
        for row in finding.against_random
    ]
    sentence = f"For {names.quoted(finding)}, {finding.explainer} {', and '.join(outcomes)}."
    if all(row.p_adjusted is None for row in finding.against_random):
        sentence += " Too few documents were explained to test it: raise `explain.documents`."
    return sentence
