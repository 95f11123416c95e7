"""Checks of one shape: each subject has a value, and a rule says which values pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import pandas as pd

_EXAMPLES = 5
Accepts = Callable[[pd.Series], pd.Series]


def between(low: float, high: float = float("inf")) -> Accepts:
    """Accept the values from `low` to `high`, both included. A null fails."""
    return lambda values: values.astype(float).between(low, high)


class CheckResult(TypedDict):
    check_name: str
    passed: bool
    severity: str
    expected: str
    actual: str
    detail: str
    failing_rows: NotRequired[list[str]]


@dataclass(frozen=True)
class Check:
    name: str
    severity: Literal["error", "warn"]
    expected: str
    """Completes the sentence "Expected ..."."""
    accepts: Accepts = pd.Series.notna
    blames_input: bool = False
    """Whether a failure is the user's data (exit status 2) rather than a fault in a computation (1)."""
    stops: bool = True
    """Whether an error keeps the cell from being stored."""

    def run(self, subjects: Iterable[str], values: Iterable[Any], advice: str = "") -> CheckResult:
        """Check one value for each subject. A subject is the name by which a message refers to the value."""
        names, found = _series(subjects), _series(values)
        if (passes := self.accepts(found)).all():
            return self.result(True, _summary_of_passing(found))
        failing = passes.index[~passes]
        examples = [f"{names[row]}: {shown(found[row])}" for row in failing[:_EXAMPLES]]
        more = "; and more" if len(failing) > _EXAMPLES else ""
        return self.result(False, f"{len(failing):,} of {len(found):,} fail. {'; '.join(examples)}{more}.{advice}")

    def result(self, passed: bool, actual: str) -> CheckResult:
        return CheckResult(
            check_name=self.name,
            passed=passed,
            severity=self.severity,
            expected=self.expected,
            actual=actual,
            detail=f"Expected {self.expected}. Actual: {actual}",
        )


def _series(items: Iterable[Any]) -> pd.Series:
    return items.reset_index(drop=True) if isinstance(items, pd.Series) else pd.Series(list(items))


def shown(value: Any) -> str:
    """A value as a message quotes it: a text cut to 60 characters, and a fraction to three digits."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, str):
        return repr(value[:60])
    return f"{value:,.0f}" if value % 1 == 0 else f"{value:.3g}"


def _summary_of_passing(values: pd.Series) -> str:
    if values.empty:
        return "nothing to check."
    if not pd.api.types.is_numeric_dtype(values):
        return f"all {len(values):,} pass."
    low, high = shown(values.min()), shown(values.max())
    return f"{low}." if len(values) == 1 else f"all {len(values):,} pass, from {low} to {high}."
