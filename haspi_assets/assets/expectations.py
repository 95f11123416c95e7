"""Checks as Great Expectations suites over one shape of frame: a `subject` and its `value` a row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, TypedDict

import pandas as pd

_EXAMPLES = 5
Expectation = tuple[str, Mapping[str, Any]]

NOT_NULL: Expectation = ("expect_column_values_to_not_be_null", {})


def between(low: float | None = None, high: float | None = None) -> list[Expectation]:
    """With NOT_NULL, since a range alone lets nulls through."""
    return [("expect_column_values_to_be_between", {"min_value": low, "max_value": high}), NOT_NULL]


def one_of(*values: str) -> list[Expectation]:
    return [("expect_column_values_to_be_in_set", {"value_set": list(values)})]


class CheckResult(TypedDict):
    check_name: str
    passed: bool
    severity: str
    expected: str
    actual: str
    detail: str


@dataclass(frozen=True)
class Check:
    name: str
    severity: Literal["error", "warn"]
    expected: str
    """Completes the sentence "Expected ..."."""
    expectations: Iterable[Expectation]
    blames_input: bool = False
    """Whether a failure is the user's data (exit status 2) rather than a fault in a computation (1)."""
    stops: bool = True
    """Whether an error keeps the cell from being stored."""

    def expecting(self, expected: str) -> "Check":
        return replace(self, expected=expected)

    def run(self, subjects: Iterable[str], values: Iterable[Any], advice: str = "") -> CheckResult:
        frame = pd.DataFrame({"subject": list(subjects), "value": list(values)})
        failing = frame.loc[_failing_rows(frame, self)]
        actual = _failures(failing, len(frame)) + advice if len(failing) else _range(frame["value"])
        return CheckResult(
            check_name=self.name,
            passed=failing.empty,
            severity=self.severity,
            expected=self.expected,
            actual=actual,
            detail=f"Expected {self.expected}. Actual: {actual}",
        )


@cache
def _batch_definition() -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return (
        context.data_sources.add_pandas("cell").add_dataframe_asset("rows").add_batch_definition_whole_dataframe("all")
    )


def _failing_rows(frame: pd.DataFrame, check: Check) -> list[int]:
    import great_expectations as gx
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    batch = _batch_definition().get_batch({"dataframe": frame})
    expectations = [
        ExpectationConfiguration(type=kind, kwargs={"column": "value", **arguments}).to_domain_obj()
        for kind, arguments in check.expectations
    ]
    report = batch.validate(gx.ExpectationSuite(name=check.name, expectations=expectations), result_format="COMPLETE")
    # An expectation that crashed has no such list, and raises here rather than passing.
    return sorted({row for result in report.results for row in result.result["unexpected_index_list"]})


def _show(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return repr(value[:60]) if isinstance(value, str) else f"{value:,.0f}" if value == int(value) else f"{value:.3g}"


def _failures(failing: pd.DataFrame, total: int) -> str:
    examples = [f"{subject}: {_show(value)}" for subject, value in failing.head(_EXAMPLES).to_numpy()]
    more = "; and more" if len(failing) > _EXAMPLES else ""
    return f"{len(failing):,} of {total:,} fail. {'; '.join(examples)}{more}."


def _range(values: pd.Series) -> str:
    if values.empty:
        return "nothing to check."
    if not pd.api.types.is_numeric_dtype(values):
        return f"all {len(values):,} pass."
    low, high = _show(values.min()), _show(values.max())
    return f"{low}." if len(values) == 1 else f"all {len(values):,} pass, from {low} to {high}."
