"""Each requirement with its outcome and its rows."""

import re
from dataclasses import dataclass

from haspi_assets.auditing.gaps.registry import COMPARED_GAPS, SUMMARIES
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.report.results import Results
from haspi_assets.report.words import capital, measure, title

_NO_FINDING = {
    "harmed": "No group may be harmed",
    "favoured": "No group may be favoured",
    "worsened": "Nothing may be worse than in the reference",
}


@dataclass(frozen=True)
class Gate:
    requirement: str
    """As the study wrote it."""
    holds: bool
    sentence: str
    rows: list[Row]

    @property
    def failing(self) -> list[Row]:
        """Those that are known to be beyond the limit come first, and the furthest of them."""
        rows = [row for row in self.rows if row["met"] is False]
        limits = re.findall(r" at (?:least|most) (-?[\d.]+(?:e[-+]\d+)?)", self.requirement.partition(" (")[0])

        def distance(row: Row) -> float:
            value = row["tested_value"]
            return -1 if value is None else min(abs(value - float(limit)) for limit in limits or [0])

        return sorted(rows, key=distance, reverse=True)

    @property
    def skipped(self) -> list[Row]:
        return [row for row in self.rows if row["met"] is None]

    @property
    def is_exceeded(self) -> bool:
        """Rather than broken only by what could not be checked."""
        return any(row["tested_value"] is not None for row in self.failing)

    @property
    def in_words(self) -> str:
        if found := re.match(r"no finding ‘(\w+)’(.*)", self.requirement, re.DOTALL):
            return _NO_FINDING[found[1]] + found[2]
        metric, _, limit = self.requirement.partition(" ")
        return capital(f"{title(metric)} must be {_with_points(metric, limit, r'at (?:least|most) ')}")


def _with_points(metric: str, text: str, before: str) -> str:
    """A gap between rates reads in points everywhere else on the page."""
    if metric not in (*COMPARED_GAPS, *SUMMARIES):
        return text
    return re.sub(rf"{before}(0\.\d+)(?![\de])", lambda found: f"{found[0]} ({float(found[1]) * 100:.4g} points)", text)


def failure(row: Row) -> str:
    return _with_points(row["metric"], row["reason"] or "", r"^a value of ")


def subject(row: Row) -> str:
    model = f"‘{row['model']}’" if row["model"] else ""
    split = f"({row['split']})" if row["split"] not in (None, "test") else ""
    return ": ".join(filter(None, [f"{model} {split}".strip(), measure(row)]))


def gates(results: Results) -> list[Gate]:
    """The broken ones first."""
    rows, found = grouped(results.by_model("FROM requirements WHERE study = $study"), "requirement"), []
    for finding in results.findings:
        if finding["kind"] in ("requirement_broken", "requirement_met"):
            sentence, holds = finding["sentence"], finding["kind"] == "requirement_met"
            named = (name for (name,) in rows if sentence.startswith(f"Expected {name}. Actual: "))
            requirement = next(named, sentence.removeprefix("Expected ").partition(". Actual: ")[0])
            # Two that differ only in `missing` have one sentence, and their rows stand together.
            own = [row for row in rows.get((requirement,), []) if not (holds and row["met"] is False)]
            found.append(Gate(requirement, holds, sentence, list({tuple(row.values()): row for row in own}.values())))
    return found
