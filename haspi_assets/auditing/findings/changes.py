"""What can be said of each arm against its reference, from the table `comparisons`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from haspi_assets.auditing.comparisons.verdicts import family_of
from haspi_assets.auditing.explanations.faithfulness import SIGNED_AREAS
from haspi_assets.auditing.findings.records import Finding, Kind
from haspi_assets.auditing.gaps.registry import parts_of
from haspi_assets.auditing.results import Comparison, Disparity, Verdict
from haspi_assets.auditing.rows import grouped_by

CHANGES = ("improved", "worsened")


@dataclass(frozen=True, kw_only=True)
class FairnessFinding(Finding):
    """Whether an arm is fairer than its reference, over all its gaps on one split."""

    gaps: Sequence[Comparison]
    narrowed: Sequence[Comparison]
    widened: Sequence[Comparison]
    f1_change: Comparison | None
    """Only where a change in macro-F1 is shown."""


@dataclass(frozen=True, kw_only=True)
class ChangeFinding(Finding):
    """One measure of an arm against its reference."""

    change: Comparison
    remaining_gaps: Sequence[Disparity] = ()
    """For a gap that narrowed: the arm's signed gaps that it is made of."""
    random_change: float | None = None
    """For faithfulness: the change in a random ranking's, where that is most of the explainer's change."""


def change_findings(
    comparisons: Sequence[Comparison], gaps: Sequence[Disparity], against_random: Sequence[Comparison]
) -> Iterator[Finding]:
    labels_differ = _whether_labels_differ(gaps)
    # With `against: best` each arm has a best group of its own, and a comparison takes the reference's.
    signed_gaps = grouped_by(gaps, lambda gap: (gap.arm_and_split, gap.label, gap.group, gap.against))
    selected = (row for row in comparisons if row.strength is None)
    for rows in grouped_by(selected, lambda row: (row.arm_and_split, row.reference_encoder, row.reference)).values():
        if any(map(is_gap, rows)):
            yield _fairness(rows, labels_differ)
        has_one_label = len({row.label for row in rows} - {None}) == 1
        for row in rows:
            if row.delta is not None and _is_worth_telling(row, has_one_label):
                signed = signed_gaps.get((row.arm_and_split, row.label, row.group, row.against), [])
                yield _change(row, row.delta, labels_differ(row), signed, against_random)


def is_gap(row: Comparison) -> bool:
    return family_of(row.metric, row.explainer) == "fairness"


def _whether_labels_differ(gaps: Sequence[Disparity]) -> Callable[[Comparison], bool]:
    """Where the true labels differ, an accurate model has a gap in share flagged, and closing it is not fairer."""
    unequal = [gap for gap in gaps if gap.metric == "base_rate_gap" and gap.found]
    places = {(gap.split, gap.label, gap.axis, gap.group_name, gap.against) for gap in unequal}
    places |= {(gap.split, None, gap.axis, None, gap.against) for gap in unequal}

    def labels_differ(row: Comparison) -> bool:
        is_share_flagged = is_gap(row) and parts_of(row.metric) == ["dpd"]
        return is_share_flagged and (row.split, row.label, row.axis, row.group_name, row.against) in places

    return labels_differ


def _is_worth_telling(row: Comparison, has_one_label: bool) -> bool:
    """Every change that is shown, and the summary of performance whatever its verdict."""
    if row.explainer and not (row.metric in SIGNED_AREAS and row.removal == "delete"):
        return False
    if row.metric == "f1" and has_one_label:
        return False
    is_summary = row.metric == "macro_f1" or (row.metric == "auroc" and has_one_label)
    return is_summary or row.verdict in CHANGES or row.models_verdict in CHANGES


def _fairness(rows: Sequence[Comparison], labels_differ: Callable[[Comparison], bool]) -> FairnessFinding:
    gaps = list(filter(is_gap, rows))

    def moved(verdict: Verdict) -> list[Comparison]:
        """The gaps of groups, or else those of whole axes. EOD only repeats one of its parts."""
        every = [gap for gap in gaps if gap.verdict == verdict and not labels_differ(gap)]
        most_specific = [gap for gap in every if gap.group_name is not None] or every
        return [gap for gap in most_specific if gap.metric != "eod"] or most_specific

    narrowed, widened = moved("improved"), moved("worsened")
    tested_verdicts = {gap.verdict for gap in gaps if gap.p_adjusted is not None}
    kind: Kind
    if narrowed:
        kind = "mixed" if widened else "fairer"
    elif widened:
        kind = "less_fair"
    else:
        kind = "equivalent" if tested_verdicts == {"equivalent"} else "inconclusive"
    return FairnessFinding(
        encoder=rows[0].encoder,
        arm=rows[0].arm,
        split=rows[0].split,
        reference=rows[0].reference,
        kind=kind,
        gaps=gaps,
        narrowed=narrowed,
        widened=widened,
        f1_change=next((row for row in rows if row.metric == "macro_f1" and row.verdict in CHANGES), None),
    )


def _change(
    row: Comparison,
    delta: float,
    labels_differ: bool,
    signed: Sequence[Disparity],
    against_random: Sequence[Comparison],
) -> ChangeFinding:
    kind: Kind = "models_differ" if row.models_verdict in CHANGES else row.verdict
    has_narrowed = kind == "improved" and row.group_name is not None and not labels_differ
    return ChangeFinding(
        **row.subject_columns,
        kind=kind,
        reference=row.reference,
        value=delta,
        ci_low=row.ci_low,
        ci_high=row.ci_high,
        detectable=row.detectable,
        labels_differ=labels_differ,
        importance=abs(delta) / row.margin,
        change=row,
        remaining_gaps=[gap for gap in signed if gap.metric in parts_of(row.metric) and gap.rates]
        if has_narrowed
        else (),
        random_change=_random_change(row, delta, against_random) if kind in CHANGES and row.explainer else None,
    )


def _random_change(change: Comparison, delta: float, against_random: Sequence[Comparison]) -> float | None:
    """A change that a random ranking shares is the model's, not its explanations'."""
    gains = {
        (row.encoder, row.arm): row.delta
        for row in against_random
        if (row.split, row.metric, row.explainer) == (change.split, change.metric, change.explainer)
    }
    arm_gain = gains.get((change.encoder, change.arm))
    reference_gain = gains.get((change.reference_encoder, change.reference))
    if arm_gain is None or reference_gain is None:
        return None
    random_change = delta - arm_gain + reference_gain
    return random_change if random_change / delta > 0.5 else None
