"""The sentence that says whether an arm is fairer than its reference. It starts from who gets which errors."""

from collections.abc import Sequence

from haspi_assets.auditing.findings.fairness import CHANGES, FairnessFinding, constant_labels
from haspi_assets.auditing.gaps.registry import ERRORS, RMS_GAPS, title_of
from haspi_assets.auditing.results import Comparison, ErrorChange
from haspi_assets.auditing.rows import grouped_by
from haspi_assets.report.sentences import errors
from haspi_assets.report.sentences.names import ModelNames, capital, group_of, listed, rest_of
from haspi_assets.report.sentences.numbers import points, signed_number

WITHHELD = "does not hold up to the correction for the number of tests"


def reference_of(change: Comparison, names: ModelNames) -> str:
    return f"‘{names.model(change.reference, change.reference_encoder)}’"


def compared_group(change: Comparison) -> str:
    return group_of(change) + (f" against {rest_of(change.against)}" if change.against else "")


def what_would_settle(change: Comparison) -> str:
    if change.needs_seeds:
        return "The seeds differ too much for more documents alone to settle it: train more seeds."
    return (
        f"About {change.needed:,} more labelled documents like these would probably settle it." if change.needed else ""
    )


def at_same_false_alarms(change: Comparison) -> str:
    """How much of a change in a gap in errors is left at one overall rate of false alarms. Empty without scores."""
    if change.matched_delta is None or not change.delta:
        return ""
    share = change.matched_delta / change.delta
    left = "none" if share < 0.05 else "all" if share > 0.95 else f"{round(share * 20) / 20:.0%}"
    which = "narrowing" if change.delta < 0 else "widening"
    return f"At the same overall rate of false alarms, {left} of that {which} remains."


def _title(row: Comparison, has_labels: bool) -> str:
    return "F1" if row.metric == "macro_f1" else f"AUROC on {row.label}" if has_labels else "AUROC"


class _Story:
    """The parts of one finding's sentence."""

    def __init__(self, finding: FairnessFinding, names: ModelNames) -> None:
        self.finding, self.model, self.reference = finding, names.quoted(finding), reference_of(finding.gaps[0], names)
        self.has_labels = len({change.label for change in finding.errors}) > 1
        self.tested = [gap for gap in finding.gaps if gap.p_adjusted is not None]
        measured = [gap for gap in finding.gaps if gap.metric in RMS_GAPS and gap.reliable]
        clearest = max(measured, key=lambda gap: abs(gap.delta or 0) / (gap.detectable or 1), default=None)
        widened = [gap for gap in finding.widened if gap.error_metric]
        self.lead = next(iter([*finding.decisive, *widened]), clearest)
        """The change in a gap in errors that the sentence is mainly about."""

    def rates_behind(self, gap: Comparison) -> list[ErrorChange]:
        """The rows of the gap's group, or of all its axis's groups, for its label and error."""
        place = (gap.label, gap.axis, gap.error_metric)
        alike = [change for change in self.finding.errors if (change.label, change.axis, change.error_metric) == place]
        return [change for change in alike if gap.group_name in (None, change.group_name) and any(change.gaps)]

    def most_changed(self, gap: Comparison) -> ErrorChange | None:
        """The group whose gap counts most in this change. Of two that are each other's rest, the smaller."""
        place, direction = (gap.label, gap.error_metric, None), 1 if (gap.delta or 0) > 0 else -1
        total = sum(row.n for row in self.finding.errors if (row.label, row.error_metric, row.group_name) == place)

        def part(change: ErrorChange) -> tuple[float, int]:
            before, after = change.gaps
            return round(change.n * (1 - change.n / total) * direction * (after**2 - before**2), 6), -change.n

        return max(self.rates_behind(gap), key=part, default=None)

    def both_sides(self, gap: Comparison) -> str:
        if not (change := self.most_changed(gap)):
            return f"the {title_of(gap.metric)} for {compared_group(gap)} changes by {points(gap.delta or 0)} points"
        return f"{errors.of_group(change, with_label=self.has_labels)}, while {errors.of_rest(change)}"

    def gains(self) -> str:
        assert self.lead
        worse_off = [change for change in self.rates_behind(self.lead) if change.gaps[0] > 0 > change.delta]
        shown = [change for change in worse_off if change.has_fallen]
        return errors.of_groups(shown, most=1, with_label=self.has_labels) if shown else self.both_sides(self.lead)

    def costs(self) -> str:
        risen = [change for change in self.finding.errors if change.has_risen and change.group_name is not None]
        risen = risen or [change for change in self.finding.errors if change.has_risen]
        if not risen:
            return "with no rise shown in either error for any group"
        # One of each error first, so that the error that paid for the gain is never only counted.
        largest = [
            max(rows, key=lambda change: change.documents or 0)
            for rows in grouped_by(risen, lambda row: row.error).values()
        ]
        others = {change.group for change in risen if change not in largest}
        more = f", and errors rise for {errors.more_groups(len(others))}" if others else ""
        return f"at a cost: {errors.of_groups(largest, most=2, with_label=self.has_labels)}{more}"

    def widenings(self) -> str:
        of_errors = [gap for gap in self.finding.widened if gap.error_metric]
        gaps = " and ".join(
            f"the {title_of(metric)} for {listed(list(map(compared_group, rows)), 3)}"
            for metric, rows in grouped_by(of_errors or self.finding.widened, lambda change: change.metric).items()
        )
        largest = max(of_errors, key=lambda gap: gap.delta or 0, default=None)
        return f"widens {gaps}: {self.both_sides(largest)}" if largest else f"widens {gaps}"

    def typical_gap(self) -> str:
        """The overall test that goes with the lead, and how much of its change remains at equal false alarms."""
        place = self.lead and (self.lead.label, self.lead.axis, self.lead.error_metric)
        overall = (gap for gap in self.finding.gaps if gap.metric in RMS_GAPS and gap.before is not None)
        if not (gap := next((gap for gap in overall if (gap.label, gap.axis, gap.error_metric) == place), None)):
            return ""
        before, after = (points(value or 0, signed=False) for value in (gap.before, gap.after))
        sentence = (
            f"The typical (root-mean-square) {title_of(RMS_GAPS[gap.metric])} across {gap.axis} goes from {before} to "
            f"{after} points (95% interval of the change {points(gap.ci_low or 0)} to {points(gap.ci_high or 0)})."
        )
        is_told = gap.verdict in CHANGES and self.finding.kind != "moved_threshold"
        return f"{sentence} {at_same_false_alarms(gap)}" if is_told else sentence

    def everyone(self) -> str:
        labels = [
            change.label for change in (*self.finding.worse_overall[:1], self.lead, *self.finding.errors) if change
        ]
        of_label = [change for change in self.finding.errors if change.label == labels[0]] if labels else []
        return errors.of_everyone(of_label, with_label=self.has_labels)

    def performance(self) -> str:
        changes = [*self.finding.worse_auroc[:1], *filter(None, [self.finding.f1_change])]
        if self.finding.kind not in _OF_A_CHANGE or not changes:
            return ""
        clauses = (f"{_title(row, self.has_labels)} changes by {signed_number(row.delta)}" for row in changes)
        return f"Its {' and its '.join(clauses)}."

    def unseen_threshold(self) -> str:
        assert self.lead
        overall = [
            change for change in self.finding.errors if change.group_name is None and change.label == self.lead.label
        ]
        is_trade = any(change.has_fallen for change in overall) and any(change.has_risen for change in overall)
        if is_trade and self.lead.matched_delta is None:
            return "Without fine scores, it is not known how much of that a moved threshold would do."
        return ""


_OF_A_CHANGE = ("fairer", "mixed", "less_fair", "levelled_down", "moved_threshold")


def _fairer(story: _Story) -> list[str]:
    return [f"{story.model} is fairer than {story.reference}: {story.gains()}, {story.costs()}."]


def _mixed(story: _Story) -> list[str]:
    return [f"With {story.model} in place of {story.reference}, {story.gains()}, but it {story.widenings()}."]


def _less_fair(story: _Story) -> list[str]:
    return [f"{story.model} is less fair than {story.reference}: it {story.widenings()}."]


def _levelled_down(story: _Story) -> list[str]:
    assert story.lead
    return [
        f"{story.model} narrows a gap that {story.reference} has, mostly by giving more errors to those who had fewer: "
        f"{story.both_sides(story.lead)}.",
        f"It also {story.widenings()}." if story.finding.widened else "",
    ]


def _moved_threshold(story: _Story) -> list[str]:
    assert story.lead
    return [
        f"{story.model} narrows a gap that {story.reference} has, but only as a moved threshold would.",
        at_same_false_alarms(story.lead),
        f"{story.both_sides(story.lead)}.",
        f"It also {story.widenings()}." if story.finding.widened else "",
    ]


def _equivalent(story: _Story) -> list[str]:
    margin = points(story.tested[0].margin, signed=False).removesuffix(".0")
    return [f"No tested gap of {story.model} differs from that of {story.reference} by {margin} points."]


def _inconclusive(story: _Story) -> list[str]:
    finding, opening = story.finding, f"{story.model} is not shown to be fairer or less fair than {story.reference}"
    if finding.is_constant:
        on_label = f" on {min(map(str, constant_labels(finding.errors, 'after')))}" if story.has_labels else ""
        return [
            f"{story.model} gives every document the same verdict{on_label}, which is no fairer than {story.reference}."
        ]
    if not story.tested and constant_labels(finding.errors, "before"):
        return [
            f"{story.reference} gives every document the same verdict, so it has no gaps to hold {story.model} against."
        ]
    if finding.moved_to:
        moved = errors.of_group(finding.moved_to, with_label=story.has_labels)
        return [f"{opening}, as the harm may only have moved: {story.gains()}, but {moved}."]
    if finding.decisive:
        doubt = "those with more errors get fewer, and would at the same overall rate of false alarms"
        return [
            f"{opening}: {story.both_sides(finding.decisive[0])}.",
            f"The gap narrows, but it is not shown that {doubt}.",
        ]
    if any(gap.models_verdict for gap in story.tested):
        return [f"{opening}.", "One seed cannot show that: list three or more under `seeds`."]
    return [f"{opening}." if story.tested else f"{opening}: no gap has enough documents, or clusters, to be tested."]


def _withheld(gaps: Sequence[Comparison]) -> str:
    if not (withheld := [gap for gap in gaps if gap.is_withheld and gap.error_metric and not gap.models_verdict]):
        return ""
    gap = max(withheld, key=lambda gap: (bool(gap.tested_first), abs(gap.delta or 0)))
    change = f"{'wider' if (gap.delta or 0) > 0 else 'narrower'} {title_of(gap.metric)} for {compared_group(gap)}"
    if (gap.delta or 0) < 0 and not gap.tested_first and any(other.tested_first for other in gaps):
        return f"A {change} has an interval that leaves out 0, but waits for a first test that did not succeed."
    return f"A {change} has an interval that leaves out 0, but {WITHHELD}."


_OPENINGS = {
    "fairer": _fairer,
    "mixed": _mixed,
    "less_fair": _less_fair,
    "levelled_down": _levelled_down,
    "moved_threshold": _moved_threshold,
    "equivalent": _equivalent,
    "inconclusive": _inconclusive,
}


def _joined(sentences: Sequence[str]) -> str:
    return " ".join(capital(sentence.strip()) for sentence in sentences if sentence)


def brief(finding: FairnessFinding, names: ModelNames) -> str:
    """The start of the finding's sentence, which is enough for a first screen."""
    story = _Story(finding, names)
    sentences = [*_OPENINGS[finding.kind](story), story.everyone()]
    if finding.kind == "fairer":
        sentences.append(story.unseen_threshold())
    if finding.open_test and not finding.is_constant:
        sentences.append(what_would_settle(finding.open_test))
    return _joined(sentences)


def of_fairness(finding: FairnessFinding, names: ModelNames) -> str:
    story = _Story(finding, names)
    sentences = [brief(finding, names), story.typical_gap(), story.performance()]
    if finding.kind == "inconclusive":
        sentences.append(_withheld(finding.gaps))
    of_groups = [gap for gap in finding.gaps if gap.metric in ERRORS]
    if story.tested and (untested := {gap.group for gap in of_groups if gap.p_adjusted is None}):
        n_groups = len({gap.group for gap in of_groups})
        sentences.append(f"For {len(untested):,} of {n_groups:,} groups, some gap could not be tested on its own.")
    return _joined(sentences)


def trade_off(finding: FairnessFinding) -> str | None:
    """What is worse for everyone with the arm, beyond the margin. None if nothing is."""
    has_labels = len({change.label for change in finding.errors}) > 1
    clauses = [errors.of_group(change, with_label=has_labels) for change in finding.worse_overall[:2]]
    clauses += [
        f"its {_title(row, has_labels)} changes by {signed_number(row.delta)}" for row in finding.worse_auroc[:1]
    ]
    return " and ".join(clauses) or None
