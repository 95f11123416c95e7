"""Names and numbers, as a reader who has not seen the docs needs them."""

from collections.abc import Sequence

from haspi_assets.auditing.gaps.registry import GAPS, RMS_GAPS, SUMMARIES, title_of
from haspi_assets.auditing.rows import Row, Subject, typed
from haspi_assets.report.sentences.names import short_name
from haspi_assets.report.sentences.numbers import points
from haspi_assets.report.stored import StoredFinding

_TITLES = {
    **{name: title_of(name) for name in (*GAPS, *SUMMARIES, *RMS_GAPS)},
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


def title(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("aopc_", "mean ").replace("_", " ")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def clipped(text: str, length: int) -> str:
    """The text cut to this length in its middle, since long names often differ only at their end."""
    return text if len(text) <= length else f"{text[: length * 2 // 3]}…{text[1 - length // 3 :]}"


def joined(names: Sequence[str], most: int = 3) -> str:
    """The distinct names as "a, b and c", or past `most` of them, "a, b, c and 2 more"."""
    distinct = list(dict.fromkeys(names))
    parts = [*distinct[:most], f"{len(distinct) - most:,} more"] if len(distinct) > most else distinct
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def number(value: float | None, sign: str = "") -> str:
    return NONE if value is None else f"{value:{sign}z.3f}".replace("-", "−")


def with_interval(row: Row, key: str = "value", sign: str = "") -> str:
    if row[key] is None or row["ci_low"] is None:
        return number(row[key], sign)
    return f"{number(row[key], sign)} [{number(row['ci_low'], sign)}, {number(row['ci_high'], sign)}]"


def gap_in_points(gap: float | None, low: float | None, high: float | None) -> str:
    return NONE if gap is None or low is None or high is None else f"{points(gap)} [{points(low)}, {points(high)}]"


def measure(subject: Subject | Row, *, with_label: bool = True) -> str:
    """What a row of comparisons, requirements or changes is about."""
    row = subject if isinstance(subject, Subject) else typed(Subject, [subject])[0]
    words = title(row.metric) if row.metric else ""
    words += f" of {row.explainer}" if row.explainer else ""
    words += f" at the top {row.top_fraction:.0%}" if row.top_fraction else ""
    words += {"mask": ", by masking", "delete": ", by deletion"}.get(row.removal or "", "")
    words += f" on {short_name(row.label)}" if with_label and row.label else ""
    if row.group_name is not None:
        return f"{words} for “{short_name(row.group_name)}” ({short_name(str(row.axis))})".strip()
    return (f"{words} across {short_name(row.axis)}" if row.axis else words).strip()


def quoted(names: Sequence[str | None], most: int = 3) -> str:
    return joined([f"‘{name}’" for name in names], most)


def who(finding: StoredFinding, *, with_axis: bool = True) -> str:
    """The finding's group or slice."""
    if finding.is_slice:
        return f"documents where {short_name(str(finding.group_name), 120)}"
    group = f"“{short_name(str(finding.group_name))}”"
    return f"{group} ({short_name(str(finding.axis))})" if with_axis else group


def others(finding: StoredFinding) -> str:
    """Those that the finding's group is compared with."""
    return "others" if finding.compared_with is None else f"“{short_name(finding.compared_with)}”"


def how_many_groups(findings: Sequence[StoredFinding]) -> str:
    """The number of groups and of slices that the findings are about, in words."""
    groups = {finding.group for finding in findings if not finding.is_slice}
    slices = {finding.group for finding in findings if finding.is_slice}
    counts = [(len(groups), "group", "groups"), (len(slices), "kind of text", "kinds of text")]
    return joined([counted(count, *nouns) for count, *nouns in counts if count])
