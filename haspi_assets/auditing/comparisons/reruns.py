"""Did a re-run really change anything? One model's stored values against those that they replace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.comparisons.paired import paired_changes
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.explanations.faithfulness import SIGNED_MEASURES
from haspi_assets.auditing.gaps.registry import AUC_MEANS, AUCS, GAPS
from haspi_assets.auditing.performance import LOWER_IS_BETTER, paired_errors
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.auditing.rows import Row, grouped_by, records, table_of
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA

KEYS = ["split", "metric", "label", "axis", "group_name", "explainer", "removal", "top_fraction"]
KEYS += ["rationale_rule", "term", "replacement"]
COLUMNS = dict.fromkeys([*KEYS, "verdict"], "str") | {"paired": "boolean"}
COLUMNS |= dict.fromkeys(["top_fraction", "ci_low", "ci_high", "p_adjusted"], "float")
_Z = -special.ndtri(ALPHA / 2)
_MARGIN_OF = {"performance": "performance", "fairness": "fairness", "counterfactuals": "fairness"}


@dataclass(frozen=True)
class Measured:
    """One model on one split, with its documents in the order of their ids."""

    population: Population
    model: Outputs

    def has_documents_of(self, other: "Measured") -> bool:
        first, second = self.population, other.population
        return (
            first.documents.equals(second.documents)
            and first.truth.equals(second.truth)
            and _are_equal(first.groups, second.groups)
            and _are_equal(first.rests, second.rests)
        )

    def rarer_class(self, label: str | None) -> int:
        """The documents in the label's smaller class. For a summary of labels, the largest such number."""
        actual, labelled = self.population.actual, self.population.labelled
        labels = [name for name in actual if label in (None, name)]
        return int(max((min(actual[name].sum(), (labelled[name] & ~actual[name]).sum()) for name in labels), default=0))


def _are_equal(first: Mapping[Group, np.ndarray], second: Mapping[Group, np.ndarray]) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[group], second[group]) for group in first)


def _key(row: Row) -> tuple[Any, ...]:
    return tuple(map(row.get, KEYS[1:]))


def changes_of(table: str, old: pd.DataFrame, new: pd.DataFrame, before: Measured, after: Measured) -> list[Row]:
    """For one split's rows of a table: each change, with its interval and its normal score."""
    earlier, paired = {_key(row): row for row in records(old)}, dict[Any, Row]()
    errors: dict[Any, float] = {}
    if before.has_documents_of(after) and not any(map(after.population.is_log, after.population.actual)):
        if table == "performance":
            exclusive = bool((new["metric"] == "macro_auroc").any())
            errors = paired_errors(after.population, after.model, before.model, exclusive=exclusive)
        elif table in ("fairness", "faithfulness"):
            paired = {_key(row): row for row in paired_changes(after.population, [(after.model, before.model)])}
    rows = []
    for row in records(new):
        if (old_row := earlier.get(_key(row))) is None or None in (row["ci_low"], old_row["ci_low"]):
            continue
        delta = row["value"] - old_row["value"]
        new_count, old_count = (
            version.get("n_documents") or measured.rarer_class(version.get("label"))
            for version, measured in ((row, after), (old_row, before))
        )
        if "reliable" in row:
            reliable = row["reliable"] and old_row["reliable"]
        else:
            reliable = min(new_count, old_count) >= after.population.reliability.min_group
        if (standard_error := errors.get((row.get("label"), row["metric"]))) is not None:
            # As if they disagreed on one more document, or a few documents that all moved one way would be a change.
            half_width = _Z * np.hypot(standard_error, 1 / max(new_count, 1))
            test = _test(delta, half_width, half_width) | {"paired": True}
        elif "z" in (paired_change := paired.get(_key(row), {})):
            test = {name: paired_change[name] for name in ("ci_low", "ci_high", "z")} | {"paired": True}
            reliable = reliable and paired_change["reliable"]
        else:
            (down, up), (old_down, old_up) = (
                _half_widths(table, row, new_count),
                _half_widths(table, old_row, old_count),
            )
            test = _test(delta, np.hypot(down, old_up), np.hypot(up, old_down)) | {"paired": False}
        rows.append(
            {name: row.get(name) for name in KEYS} | test | {"table": table, "delta": delta, "reliable": reliable}
        )
    return rows


def _half_widths(table: str, row: Row, documents: int) -> np.ndarray:
    """Downwards and upwards. A bootstrap interval has none where no error was seen: the rule of three gives it some."""
    floor = 0 if table == "fairness" else 3 / max(documents, 1)
    widths: np.ndarray = np.maximum([row["value"] - row["ci_low"], row["ci_high"] - row["value"]], floor)
    return widths


def _test(delta: float, down: float, up: float) -> Row:
    """From the interval's half-widths downwards and upwards."""
    return {"ci_low": delta - down, "ci_high": delta + up, "z": _Z * delta / max(down if delta > 0 else up, 1e-12)}


def _better_sign(table: str, metric: str) -> int:
    """1 where a higher value is better, −1 where a lower one is, and 0 where neither is."""
    if metric == "mean_score_change" or (metric in GAPS and not GAPS[metric].is_compared):
        return 0
    if table in ("fairness", "counterfactuals"):
        return 1 if metric in (*AUCS, *AUC_MEANS) else -1
    return -1 if metric in LOWER_IS_BETTER or "sufficiency" in metric else 1


def judged(parts: Sequence[list[Row]], margins: Margins) -> list[pd.DataFrame]:
    """A frame for each part. A re-run's tests are one Holm family, as any would say that something changed.

    The signed measures of faithfulness are a second family, so that they weaken no other test.
    """
    tested = [row for rows in parts for row in rows if row["reliable"] and row["delta"] and np.isfinite(row["z"])]
    for family in grouped_by(tested, lambda row: row["metric"] in SIGNED_MEASURES).values():
        for row, adjusted in zip(family, holm(2 * special.ndtr(-np.abs([row["z"] for row in family]))), strict=True):
            row["p_adjusted"] = adjusted
    for row in tested:
        margin, sign = (
            getattr(margins, _MARGIN_OF.get(row["table"], "faithfulness")),
            _better_sign(row["table"], row["metric"]),
        )
        if row["p_adjusted"] < ALPHA and abs(row["delta"]) >= margin:
            row["verdict"] = "changed" if not sign else "improved" if sign * row["delta"] > 0 else "worsened"
        elif -margin < row["ci_low"] and row["ci_high"] < margin:
            row["verdict"] = "equivalent"
    return [table_of([{"verdict": "inconclusive"} | row for row in rows], COLUMNS) for rows in parts]
