"""The rows of the tables of results that findings and requirements are decided from."""

from dataclasses import dataclass
from typing import Literal

from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Subject

Verdict = Literal["improved", "worsened", "equivalent", "inconclusive"]
SLICE_AXIS = "slice"
"""The axis of a finding about a slice, whose group's name is the slice's definition."""


@dataclass(frozen=True)
class Rates:
    """A group's rate beside the rest's, and their difference with its 95% interval."""

    group_value: float
    rest_value: float
    value: float
    ci_low: float
    ci_high: float

    def complement(self) -> "Rates":
        """The same for one minus each rate: from hits to misses, say."""
        return Rates(1 - self.group_value, 1 - self.rest_value, 0 - self.value, -self.ci_high, -self.ci_low)


@dataclass(frozen=True, kw_only=True)
class Measurement(Subject):
    """A row of `performance`, `fairness`, `faithfulness`, `plausibility` or `counterfactuals`."""

    metric: str
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    group_value: float | None = None
    rest_value: float | None = None
    signed_gap: float | None = None
    against: str | None = None
    n_group: int | None = None
    reliable: bool | None = None
    reason: str | None = None
    term: str | None = None

    @property
    def rates(self) -> Rates | None:
        """None where the gap could not be measured."""
        if self.group_value is None or self.rest_value is None or self.signed_gap is None:
            return None
        return Rates(self.group_value, self.rest_value, self.signed_gap, self.ci_low or 0.0, self.ci_high or 0.0)

    @property
    def error_rates(self) -> Rates | None:
        """The rates of a gap in errors, turned so that more is worse."""
        return self.rates.complement() if self.rates and ERRORS[self.metric].is_complement else self.rates


@dataclass(frozen=True, kw_only=True)
class Disparity(Measurement):
    """A row of `disparities`. Its interval is that of the signed gap."""

    found: bool = False
    p_adjusted: float | None = None
    p_of_models: float | None = None
    p_without_worse: float | None = None
    detectable: float | None = None
    needed: int | None = None
    one_cluster: bool = False
    group_trials: int = 0
    group_weight: float | None = None
    n_seeds: int | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison(Measurement):
    """A row of `comparisons` or `random_comparisons`. Its interval is that of `delta`."""

    reference: str | None = None
    reference_encoder: str | None = None
    strength: float | None = None
    delta: float | None = None
    p_adjusted: float | None = None
    margin: float = 0
    detectable: float | None = None
    higher_is_better: bool = False
    non_inferior: bool | None = None
    verdict: Verdict = "inconclusive"
    models_verdict: Verdict | None = None


@dataclass(frozen=True, kw_only=True)
class TestedSlice(Subject):
    """A row of `slices`."""

    metric: str
    slice: str
    confirmed: bool
    slice_value: float | None
    rest_value: float | None
    ci_low: float | None
    ci_high: float | None
    n_tested: int
    excess_errors: int | None

    @property
    def confirmed_rates(self) -> Rates | None:
        if not self.confirmed or self.slice_value is None or self.rest_value is None:
            return None
        gap = self.slice_value - self.rest_value
        return Rates(self.slice_value, self.rest_value, gap, self.ci_low or 0.0, self.ci_high or 0.0)


@dataclass(frozen=True, kw_only=True)
class SliceSearch(Subject):
    """A row of `slice_searches`."""

    candidates: int
    n_confirming: int
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class FrontierPoint(Subject):
    """A row of `frontier`: one strength of a fix, in one seed and fold, on validation."""

    metric: str
    seed: int | None = None
    fold: int | None = None
    grid: str
    strength: float
    macro_f1: float
    gap: float | None
    f1_within: float
    within_budget: bool
    selected: bool
    reason: str | None
