"""Rates, gaps and changes, as sentences give them."""

from haspi_assets.auditing.results import Comparison, Rates


def percent(rate: float) -> str:
    """With a decimal near either end, where rounding would turn some errors into none."""
    if rate in (0, 1) or 0.095 <= rate <= 0.99:
        return f"{rate:.0%}"
    return f"{rate:.2%}" if min(rate, 1 - rate) < 0.005 else f"{rate:.1%}"


def points(gap: float, *, signed: bool = True) -> str:
    """A difference between two rates, in percentage points."""
    decimals = 0 if abs(gap) >= 0.095 else 2 if 0 < abs(gap) < 0.005 else 1
    return f"{100 * gap:{'+' if signed else ''}.{decimals}f}".replace("-", "−")


def gap_with_interval(rates: Rates) -> str:
    return f"{points(rates.value)} points, 95% interval {points(rates.ci_low)} to {points(rates.ci_high)}"


def signed_number(value: float | None) -> str:
    return f"{value:+.3f}".replace("-", "−")


def change_with_interval(change: Comparison) -> str:
    delta, low, high = map(signed_number, (change.delta, change.ci_low, change.ci_high))
    return f"{delta}, 95% interval {low} to {high}"
