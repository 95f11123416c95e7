"""Names and numbers, as a reader who has not seen the docs needs them."""

from collections.abc import Sequence

from haspi_assets.auditing.findings.wording import points
from haspi_assets.auditing.gaps.registry import GAPS, SUMMARIES, title_of
from haspi_assets.auditing.rows import Row

_TITLES = {
    **{name: title_of(name).replace("positive rate", "share flagged") for name in (*GAPS, *SUMMARIES)},
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "f1": "F1",
    "macro_f1": "mean F1",
    "micro_f1": "pooled F1",
    "macro_auroc": "mean AUROC",
    "ece": "calibration error",
    "brier": "Brier score",
    "token_f1": "overlap with the marked words",
    "flip_rate": "share of swaps that flip the verdict",
}
NONE = "–"
_NAME = 60


def title(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("aopc_", "mean ").replace("_", " ")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def clipped(text: str, length: int) -> str:
    """In the middle, since long names often differ only at their end."""
    return text if len(text) <= length else f"{text[: length * 2 // 3]}…{text[1 - length // 3 :]}"


def joined(names: Sequence[str], most: int = 3) -> str:
    own = list(dict.fromkeys(names))
    own = [*own[:most], f"{len(own) - most:,} more"] if len(own) > most else own
    return " and ".join(filter(None, [", ".join(own[:-1]), *own[-1:]]))


def number(value: float | None, sign: str = "") -> str:
    return NONE if value is None else f"{value:{sign}z.3f}".replace("-", "−")


def with_interval(row: Row, key: str = "value", sign: str = "") -> str:
    if row[key] is None or row["ci_low"] is None:
        return number(row[key], sign)
    return f"{number(row[key], sign)} [{number(row['ci_low'], sign)}, {number(row['ci_high'], sign)}]"


def gap_in_points(row: Row, key: str = "value") -> str:
    if row[key] is None or row["ci_low"] is None:
        return NONE
    return f"{points(row[key])} [{points(row['ci_low'])}, {points(row['ci_high'])}]"


def measure(row: Row, *, with_label: bool = True) -> str:
    """What a row of comparisons, requirements or changes is about."""
    words = title(row["metric"]) if row.get("metric") else ""
    words += f" of {row['explainer']}" if row.get("explainer") else ""
    words += f" at the top {row['top_fraction']:.0%}" if row.get("top_fraction") else ""
    words += {"mask": ", by masking", "delete": ", by deletion"}.get(row.get("removal") or "", "")
    words += f" on {row['label']}" if with_label and row.get("label") else ""
    if row.get("group_name") is not None:
        return f"{words} for “{row['group_name']}” ({row['axis']})".strip()
    return (f"{words} across {row['axis']}" if row.get("axis") else words).strip()


def quoted(names: Sequence[str], most: int = 3) -> str:
    return joined([f"‘{name}’" for name in names], most)


def who(finding: Row, *, with_axis: bool = True) -> str:
    if finding["is_slice"]:
        return f"documents where {clipped(finding['group_name'], 2 * _NAME)}"
    return f"“{clipped(finding['group_name'], _NAME)}”" + f" ({clipped(finding['axis'], _NAME)})" * with_axis


def others(finding: Row) -> str:
    return "others" if finding["compared_with"] is None else f"“{clipped(finding['compared_with'], _NAME)}”"


def distinct(findings: Sequence[Row]) -> str:
    """How many groups and slices they are about."""
    groups = {(row["is_slice"], row["axis"], row["group_name"]) for row in findings}
    slices = sum(is_slice for is_slice, *_ in groups)
    parts = [counted(len(groups) - slices, "group")] * (slices < len(groups))
    return joined(parts + [counted(slices, "kind of text", "kinds of text")] * bool(slices))
