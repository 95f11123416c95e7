"""What all findings share: rows as plain values, and the words for models, groups and numbers."""

from collections.abc import Iterable, Sequence

from haspi_assets.auditing.rows import Row


def about(row: Row) -> Row:
    """The columns that say what a row is about."""
    keys = ("encoder", "arm", "split", "label", "axis", "group_name", "metric", "explainer", "reference")
    return {key: row.get(key) for key in keys}


class Names:
    """A model is called by its arm, with the encoder only where the study has several."""

    def __init__(self, encoders: Iterable[str | None]) -> None:
        self._last = {name: name.rstrip("/").rpartition("/")[2] for name in encoders if isinstance(name, str)}

    def model(self, arm: str, encoder: str | None) -> str:
        if len(self._last) < 2 or encoder not in self._last:
            return arm
        own = self._last[str(encoder)]
        short = own if list(self._last.values()).count(own) == 1 else encoder
        return arm if short == arm else f"{arm} on {short}"

    def subject(self, row: Row) -> str:
        """The row's model in quotes, since an arm's name can be any word; and its split, unless that is `test`."""
        return f"‘{self.model(row['arm'], row['encoder'])}’" + ("" if row["split"] == "test" else f" ({row['split']})")


def group_of(row: Row) -> str:
    return f"the axis {row['axis']}" if row["group_name"] is None else f"“{row['group_name']}” ({row['axis']})"


def listed(names: Sequence[str], most: int = 5) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def percent(rate: float) -> str:
    """With a decimal near either end, where rounding would turn some errors into none."""
    return f"{rate:.0%}" if rate in (0, 1) or 0.095 <= rate <= 0.99 else f"{rate:.{1 + (min(rate, 1 - rate) < 0.005)}%}"


def points(gap: float, *, signed: bool = True) -> str:
    digits = 0 if abs(gap) >= 0.095 else 1 + (0 < abs(gap) < 0.005)
    return f"{100 * gap:{'+' if signed else ''}.{digits}f}".replace("-", "−")


def in_points(gap: float, low: float, high: float) -> str:
    return f"{points(gap)} points, 95% interval {points(low)} to {points(high)}"


def span(row: Row) -> str:
    return f"{row['delta']:+.3f}, 95% interval {row['ci_low']:+.3f} to {row['ci_high']:+.3f}".replace("-", "−")
