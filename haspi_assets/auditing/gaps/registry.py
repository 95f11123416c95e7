"""The registry of gaps. Tables, requirements, comparisons and findings all learn their names from it."""

from dataclasses import dataclass
from typing import Literal

from warehouse.files import digest_of


@dataclass(frozen=True)
class Error:
    """The kind of mistake that a rate counts, in the words of a finding."""

    name: str
    among: str
    is_complement: bool = False
    """Whether the mistakes are the rate's misses rather than its hits."""

    @property
    def key(self) -> str:
        """Its value in the column `error`."""
        return self.name.replace(" ", "_")


@dataclass(frozen=True)
class Gap:
    """The largest absolute difference between a group and the rest over `rates`, which are keys of RATES."""

    title: str
    rates: tuple[str, ...]
    error: Error | None = None
    """With it, a group can be found harmed or favoured. The report knows false alarms and misses."""
    mean: str | None = None
    worst: str | None = None
    """The names of an axis's mean and maximum over its reliable rows."""
    is_ratio: bool = False
    """The group's rate over the rest's, in place of their difference."""
    family: Literal["verdicts", "labels"] | None = None
    """The Holm family of its tests in `disparities`. With None it has its own, and weakens no other gap's test."""

    @property
    def is_of_labels(self) -> bool:
        return self.rates == ("base",)

    @property
    def is_signed(self) -> bool:
        """Whether it has a direction, and so a row in `disparities`."""
        return len(self.rates) == 1 and not self.is_ratio

    @property
    def is_compared(self) -> bool:
        return not (self.is_ratio or self.is_of_labels)


GAPS = {
    "dpd": Gap("gap in share flagged", ("selection",), mean="mean_dpd", family="verdicts"),
    "di": Gap("ratio of shares flagged", ("selection",), is_ratio=True),
    "eod": Gap("larger error gap (EOD)", ("tpr", "fpr"), worst="worst_eod"),
    "tpr_gap": Gap(
        "gap in misses",
        ("tpr",),
        Error("misses", "truly positive documents", is_complement=True),
        mean="mean_tpr_gap",
        family="verdicts",
    ),
    "fpr_gap": Gap(
        "gap in false alarms",
        ("fpr",),
        Error("false alarms", "truly negative documents"),
        mean="mean_fpr_gap",
        family="verdicts",
    ),
    "base_rate_gap": Gap("gap in the true labels", ("base",), family="labels"),
}


@dataclass(frozen=True)
class AxisSummary:
    """One number for an axis, from the reliable rows of the gap `part`."""

    part: str
    kind: Literal["mean", "worst"]

    @property
    def title(self) -> str:
        return f"{self.kind} {GAPS[self.part].title}"


SUMMARIES = {gap.mean: AxisSummary(name, "mean") for name, gap in GAPS.items() if gap.mean} | {
    gap.worst: AxisSummary(name, "worst") for name, gap in GAPS.items() if gap.worst
}
AUCS = {"subgroup_auc": (True, True), "bpsn_auc": (False, True), "bnsp_auc": (True, False)}
"""Borkan et al. 2019: whether the positives, and whether the negatives, come from the group rather than the rest."""

AUC_MEANS = {f"gmb_{name}": name for name in AUCS}
"""For exclusive classes: their generalised means over an axis's groups, with the power −5."""

ERRORS = {name: gap.error for name, gap in GAPS.items() if gap.error}
COMPARED_GAPS = [name for name, gap in GAPS.items() if gap.is_compared]
COMPARED_MEANS = {
    name: summary.part
    for name, summary in SUMMARIES.items()
    if summary.kind == "mean" and summary.part in COMPARED_GAPS
}
RMS_GAPS = {f"rms_{name}": name for name in ERRORS}
"""In `comparisons`: the root-mean-square gap in an error over an axis's groups, for one label."""
METRIC_OF_ERROR = {error.key: name for name, error in ERRORS.items()}
MINIMISED = {name: AxisSummary(name, "mean") for name in COMPARED_GAPS} | SUMMARIES
"""What `select` can go by."""


def gaps_version() -> str:
    """Changes with any entry of the registry, so that results which were measured without it go stale."""
    return digest_of([repr(entry) for entry in GAPS.items()])


def title_of(metric: str) -> str:
    if metric in RMS_GAPS:
        return f"root-mean-square {GAPS[RMS_GAPS[metric]].title}"
    return GAPS[metric].title if metric in GAPS else SUMMARIES[metric].title


def parts_of(metric: str) -> list[str]:
    """The signed gaps that a gap or a summary is the largest or the mean of."""
    gap = GAPS[SUMMARIES[metric].part if metric in SUMMARIES else RMS_GAPS.get(metric, metric)]
    return [name for name, other in GAPS.items() if other.is_signed and other.rates[0] in gap.rates]
