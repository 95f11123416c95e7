"""Sentences about an arm against its reference, the strength of its fix, and its explainers."""

from collections.abc import Sequence
from statistics import mean, median

from haspi_assets.auditing.findings.changes import CHANGES, ChangeFinding, FairnessFinding
from haspi_assets.auditing.findings.explainers import ExplainerFinding
from haspi_assets.auditing.findings.selections import SelectionFinding
from haspi_assets.auditing.gaps.registry import MINIMISED, title_of
from haspi_assets.auditing.results import Comparison, FrontierPoint
from haspi_assets.auditing.rows import grouped_by
from haspi_assets.report.sentences.names import ModelNames, capital, group_of, listed, rest_of
from haspi_assets.report.sentences.numbers import change_with_interval, gap_with_interval, signed_number

_PERFORMANCE = {"auroc": "AUROC", "f1": "F1", "macro_f1": "F1"}
_AGAINST_RANDOM = {
    "improved": "beats a random ranking",
    "worsened": "loses to a random ranking",
    "equivalent": "is no different from a random ranking",
    "inconclusive": "is not shown to beat a random ranking",
}


def _reference(change: Comparison, names: ModelNames) -> str:
    return f"‘{names.model(change.reference, change.reference_encoder)}’"


def _compared_group(change: Comparison) -> str:
    return group_of(change) + (f" against {rest_of(change.against)}" if change.against else "")


def _gaps(changes: Sequence[Comparison]) -> str:
    return " and ".join(
        f"the {title_of(metric)} for {listed(list(map(_compared_group, rows)), 3)}"
        for metric, rows in grouped_by(changes, lambda change: change.metric).items()
    )


def of_fairness(finding: FairnessFinding, names: ModelNames) -> str:
    model, reference = names.quoted(finding), _reference(finding.gaps[0], names)
    tested = [gap for gap in finding.gaps if gap.p_adjusted is not None]
    if finding.kind == "mixed":
        sentence = (
            f"Against {reference}, {model} narrows {_gaps(finding.narrowed)}, but widens {_gaps(finding.widened)}."
        )
    elif finding.kind == "fairer":
        sentence = f"{model} is fairer than {reference}: it narrows {_gaps(finding.narrowed)}."
    elif finding.kind == "less_fair":
        sentence = f"{model} is less fair than {reference}: it widens {_gaps(finding.widened)}."
    elif finding.kind == "equivalent":
        sentence = f"No tested gap of {model} differs from {reference} by {tested[0].margin:g}."
    else:
        sentence = f"{model} is not shown to be fairer or less fair than {reference}."
        if any(gap.models_verdict for gap in tested):
            sentence += " One seed cannot show that: list three or more under `seeds`."
        elif tested:
            could_have_missed = min(median(gap.detectable or 1 for gap in tested), 1)
            sentence += f" A change of up to about {could_have_missed:.2f} in a typical gap could have been missed."
    if (finding.narrowed or finding.widened) and finding.f1_change and (delta := finding.f1_change.delta):
        sentence += f" Its F1 is {'higher' if delta > 0 else 'lower'} by {abs(delta):.3f}."
    if untested := len(finding.gaps) - len(tested):
        sentence += f" {untested} of {len(finding.gaps)} gaps could not be tested."
    return sentence


def _faithfulness_measure(change: Comparison) -> str:
    return change.metric.removeprefix("aopc_").replace("_", " ")


def _measure(change: Comparison) -> str:
    if change.explainer:
        return f"the {_faithfulness_measure(change)} of {change.explainer}"
    on_label = "" if change.label is None else f" on {change.label}"
    if change.metric in _PERFORMANCE:
        return _PERFORMANCE[change.metric] + on_label
    return f"the {title_of(change.metric)}{on_label} for {_compared_group(change)}"


def of_change(finding: ChangeFinding, names: ModelNames) -> str:
    change = finding.change
    model, reference = names.quoted(finding), _reference(change, names)
    measure = f"{_measure(change)} ({change_with_interval(change)})"
    if finding.kind == "models_differ":
        better_or_worse = "better" if change.models_verdict == "improved" else "worse"
        sentence = f"The one trained model of {model} is {better_or_worse} than that of {reference} in {measure}."
        sentence += " One seed shows nothing about the two methods: list three or more under `seeds`."
    elif finding.kind in CHANGES:
        sentence = f"Against {reference}, {model} {'improves' if finding.kind == 'improved' else 'worsens'} {measure}."
    elif finding.kind == "equivalent":
        sentence = f"{model} is within {change.margin:g} of {reference} in {measure}."
    else:
        sentence = f"{model} is not shown to differ from {reference} by {change.margin:g} or more in {measure}."
        if change.reason:
            sentence += f" {capital(change.reason)}."
        elif change.non_inferior:
            sentence += " A loss of that size is ruled out."
    return " ".join(filter(None, [sentence, _caveat(finding)]))


def _caveat(finding: ChangeFinding) -> str:
    if finding.labels_differ:
        return "The true labels differ too, so this alone makes neither arm the fairer."
    if finding.random_change is not None:
        moved = signed_number(finding.random_change)
        return f"A random ranking's moves by {moved}, so this says more of the model than of its explanations."
    if not (remaining := [(gap.found, gap.rates) for gap in finding.remaining_gaps if gap.rates]):
        return ""
    is_shown, largest = max(remaining, key=lambda gap: (gap[0], abs(gap[1].value)))
    size = f"the group's rate minus the rest's: {gap_with_interval(largest)}"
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
    gap_title, in_seeds = MINIMISED[plain.metric].title, f" in {len(finding.frontiers)} of {finding.n_seeds} seeds"
    if finding.why_plain:
        budget = f"F1 within {plain.f1_within:g} of the plain model's on validation"
        why = {
            "gap_not_measured": plain.reason,
            "none_within_budget": f"no {plain.grid} keeps {budget}",
            "none_lowers_gap": f"no {plain.grid} that keeps {budget} lowers the {gap_title}",
        }[finding.why_plain]
        return f"{model} is the plain model{in_seeds if finding.n_seeds > 1 else ''}: {why}."
    chosen = [point for frontier in finding.frontiers for point in frontier if point.selected]
    strengths = listed([f"{strength:g}" for strength in sorted({point.strength for point in chosen})])
    gap_before, f1_before = _means([frontier[0] for frontier in finding.frontiers])
    gap_after, f1_after = _means(chosen)
    return (
        f"{model} uses the {plain.grid} {strengths}{in_seeds if len(finding.frontiers) < finding.n_seeds else ''}. "
        f"On validation, where it was chosen, that takes the {gap_title} from {gap_before} to {gap_after} and F1 from "
        f"{f1_before} to {f1_after}. Only the test split can confirm it."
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
