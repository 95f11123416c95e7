"""Did a re-run really change anything? One model's stored values against those that they replace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.comparisons.paired import paired_changes
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.gaps.registry import AUC_MEANS, AUCS, GAPS
from haspi_assets.auditing.performance import LOWER_IS_BETTER, paired_errors
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Row, records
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
        ours, theirs = self.population, other.population
        same = ours.documents.equals(theirs.documents) and ours.truth.equals(theirs.truth)
        return same and all(
            own.keys() == others.keys() and all(np.array_equal(own[group], others[group]) for group in own)
            for own, others in ((ours.groups, theirs.groups), (ours.rests, theirs.rests))
        )

    def rarer_class(self, label: str | None) -> int:
        """Of the label, or for a summary, of the label where it is largest."""
        actual, labelled = self.population.actual, self.population.labelled
        sizes = (min(own.sum(), (labelled[name] & ~own).sum()) for name, own in actual.items() if label in (None, name))
        return int(max(sizes, default=0))


def _key(row: Row) -> tuple[Any, ...]:
    return tuple(map(row.get, KEYS[1:]))


def changes_of(table: str, old: pd.DataFrame, new: pd.DataFrame, before: Measured, after: Measured) -> list[Row]:
    """For one split's rows of a table: each change, with its interval and its normal score."""
    earlier, paired = {_key(row): row for row in records(old)}, dict[Any, Row]()
    errors: dict[Any, float] = {}
    if before.has_documents_of(after):
        if table == "performance":
            exclusive = bool((new["metric"] == "macro_auroc").any())
            errors = paired_errors(after.population, after.model, before.model, exclusive=exclusive)
        elif table in ("fairness", "faithfulness"):
            paired = {_key(row): row for row in paired_changes(after.population, [(after.model, before.model)])}
    rows = []
    for row in records(new):
        if (other := earlier.get(_key(row))) is None or None in (row["ci_low"], other["ci_low"]):
            continue
        delta, least = row["value"] - other["value"], after.population.reliability.min_group
        counts = [
            own.get("n_documents") or side.rarer_class(own.get("label"))
            for own, side in ((row, after), (other, before))
        ]
        reliable = min(counts) >= least if "reliable" not in row else row["reliable"] and other["reliable"]
        if (error := errors.get((row.get("label"), row["metric"]))) is not None:
            # As if they disagreed on one more document, or a few documents that all moved one way would be a change.
            reach = _Z * np.hypot(error, 1 / max(counts[0], 1))
            found = _from_reaches(delta, reach, reach) | {"paired": True}
        elif "z" in (own := paired.get(_key(row), {})):
            found = {name: own[name] for name in ("ci_low", "ci_high", "z")} | {"paired": True}
            reliable = reliable and own["reliable"]
        else:
            # A bootstrap interval has no width where no error was seen, and the rule of three gives it one.
            floors = [0 if table == "fairness" else 3 / max(count, 1) for count in counts]
            (down, up), (old_down, old_up) = (
                np.maximum([own["value"] - own["ci_low"], own["ci_high"] - own["value"]], floor)
                for own, floor in zip((row, other), floors, strict=True)
            )
            found = _from_reaches(delta, np.hypot(down, old_up), np.hypot(up, old_down)) | {"paired": False}
        rows.append(
            {name: row.get(name) for name in KEYS} | found | {"table": table, "delta": delta, "reliable": reliable}
        )
    return rows


def _from_reaches(delta: float, down: float, up: float) -> Row:
    return {"ci_low": delta - down, "ci_high": delta + up, "z": _Z * delta / max(down if delta > 0 else up, 1e-12)}


def _better_sign(table: str, metric: str) -> int:
    """0 where neither direction is better."""
    if metric == "mean_score_change" or (metric in GAPS and not GAPS[metric].is_compared):
        return 0
    if table in ("fairness", "counterfactuals"):
        return 1 if metric in (*AUCS, *AUC_MEANS) else -1
    return -1 if metric in LOWER_IS_BETTER or "sufficiency" in metric else 1


def judged(parts: Sequence[list[Row]], margins: Margins) -> list[pd.DataFrame]:
    """A frame for each part. All of a re-run's tests are one Holm family, as any would say that something changed."""
    tested = [row for rows in parts for row in rows if row["reliable"] and row["delta"] and np.isfinite(row["z"])]
    for row, adjusted in zip(tested, holm(2 * special.ndtr(-np.abs([row["z"] for row in tested]))), strict=True):
        margin, sign = (
            getattr(margins, _MARGIN_OF.get(row["table"], "faithfulness")),
            _better_sign(row["table"], row["metric"]),
        )
        row["p_adjusted"] = adjusted
        if adjusted < ALPHA and abs(row["delta"]) >= margin:
            row["verdict"] = "changed" if not sign else "improved" if sign * row["delta"] > 0 else "worsened"
        elif -margin < row["ci_low"] and row["ci_high"] < margin:
            row["verdict"] = "equivalent"
    parts = [[{"verdict": "inconclusive"} | row for row in rows] for rows in parts]
    return [
        pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in COLUMNS.items()})
        for rows in parts
    ]
