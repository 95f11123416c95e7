"""What can be said of each arm against its reference, from the table `comparisons`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.explanations.faithfulness import SIGNED_AREAS
from haspi_assets.auditing.findings.fairness import (
    CHANGES,
    FairnessFinding,
    error_gap_behind,
    fairness_finding,
    is_constant,
    is_gap,
)
from haspi_assets.auditing.findings.records import Finding, Kind
from haspi_assets.auditing.gaps.registry import parts_of
from haspi_assets.auditing.results import Comparison, Disparity, ErrorChange
from haspi_assets.auditing.rows import grouped_by


@dataclass(frozen=True, kw_only=True)
class ChangeFinding(Finding):
    """One measure of an arm against its reference."""

    change: Comparison
    errors: Sequence[ErrorChange] = ()
    """The rates of errors behind it: the group's, or for a measure of performance everyone's."""
    remaining_gaps: Sequence[Disparity] = ()
    """For a gap that narrowed: the arm's signed gaps that it is made of."""
    random_change: float | None = None
    """For faithfulness: the change in a random ranking's, where that is most of the explainer's change."""


def change_findings(
    comparisons: Sequence[Comparison],
    error_changes: Sequence[ErrorChange],
    gaps: Sequence[Disparity],
    against_random: Sequence[Comparison],
    margins: Margins,
) -> Iterator[Finding]:
    labels_differ = _whether_labels_differ(gaps)
    # With `against: best` each arm has a best group of its own, and a comparison takes the reference's.
    signed_gaps = grouped_by(gaps, lambda gap: (gap.arm_and_split, gap.label, gap.group, gap.against))
    errors_by_pair = grouped_by(error_changes, _pair_of)
    for pair, rows in grouped_by((row for row in comparisons if row.strength is None), _pair_of).items():
        errors = errors_by_pair.get(pair, [])
        fairness = fairness_finding(rows, errors, labels_differ, margins) if any(map(is_gap, rows)) else None
        if fairness:
            yield fairness
        errors_by_group = grouped_by(errors, lambda change: change.group)
        has_one_label = len({row.label for row in rows} - {None}) == 1
        for row in rows:
            if row.delta is None or not _is_worth_telling(row, has_one_label):
                continue
            signed = signed_gaps.get((row.arm_and_split, row.label, row.group, row.against), [])
            finding = _change(row, row.delta, labels_differ(row), signed, against_random)
            if kind := _kind_beside(finding, fairness, errors):
                yield replace(finding, kind=kind, errors=_errors_behind(row, errors_by_group.get(row.group, [])))


def _pair_of(row: Comparison | ErrorChange) -> tuple[object, ...]:
    return row.arm_and_split, row.reference_encoder, row.reference


def _errors_behind(row: Comparison, of_its_group: Sequence[ErrorChange]) -> list[ErrorChange]:
    if (
        row.explainer
        or row.metric == "auroc"
        or len({change.label for change in of_its_group if row.label is None}) > 1
    ):
        return []
    alike = [change for change in of_its_group if row.label in (None, change.label)]
    return [change for change in alike if row.error_metric in (None, change.error_metric)]


def _kind_beside(
    finding: ChangeFinding, fairness: FairnessFinding | None, errors: Sequence[ErrorChange]
) -> Kind | None:
    """An improvement is told as one only if someone is better off for it. None where it is not told at all."""
    row = finding.change
    if finding.kind != "improved" or row.explainer or finding.labels_differ:
        return finding.kind
    if not (fairness and is_gap(row)):
        return None if row.metric != "auroc" and is_constant(errors) else finding.kind
    cause = (behind := error_gap_behind(row, fairness.gaps)) and behind.cause
    if fairness.kind in ("fairer", "mixed"):
        return finding.kind if cause in ("fewer_errors", "unclear") else None
    return fairness.kind if cause == fairness.kind and row.error_metric and row.group_name is not None else None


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
        needed=row.needed,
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
