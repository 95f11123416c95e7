"""`decision.json`: how an exported model's scores become verdicts and probabilities, for any program to read."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haspi_assets.errors import InputError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.exclusive import thresholds_and_slopes
from haspi_assets.models.decisions.thresholds import Decision

DECISION_FILE, _FORMAT = "decision.json", 1


def exported_columns(card: Card) -> list[int]:
    """The labels that have verdicts. A service would take a label without a threshold for negative."""
    return [column for column, decision in enumerate(card.decisions) if decision.threshold is not None]


def write_decision_file(folder: Path, card: Card, by_group: Sequence[Mapping[str, Any]], **further: Any) -> None:
    """`by_group` are the model's rows of the table `group_thresholds`."""
    decisions = [card.decisions[column] for column in exported_columns(card)]
    cuts = {(row["group_name"], row["label"]): row["threshold"] for row in by_group}
    groups = {name: [cuts[name, decision.label] for decision in decisions] for name, _ in cuts}
    content = {
        "format": _FORMAT,
        "labels": [decision.label for decision in decisions],
        "thresholds": [decision.threshold for decision in decisions],
        "calibration": [
            None if decision.slope is None else {"slope": decision.slope, "intercept": decision.intercept}
            for decision in decisions
        ],
        "exclusive": {"slopes": thresholds_and_slopes(decisions)[1].tolist()} if card.exclusive else None,
        "group_thresholds": (
            {"axis": by_group[0]["axis"], "in_no_group": groups.pop(None), "groups": groups} if by_group else None
        ),
    }
    text = json.dumps(content | further, indent=1, allow_nan=False)
    (folder / DECISION_FILE).write_text(f"{text}\n", encoding="utf-8")


@dataclass(frozen=True)
class DecisionFile:
    decisions: list[Decision]
    is_exclusive: bool
    group_axis: str | None
    by_group: dict[str | None, dict[str, float]]
    """Each group's threshold for each label. The last entry, None, is for texts in no group. Empty without an axis."""

    @classmethod
    def load(cls, path: Path) -> "DecisionFile":
        try:
            content = json.loads(path.read_bytes())
            if (version := content.get("format", _FORMAT)) <= _FORMAT:
                labels, calibrations = content["labels"], content.get("calibration") or [None] * len(content["labels"])
                decisions = [
                    Decision(str(label), float(threshold), **(calibration or {}))
                    for label, threshold, calibration in zip(labels, content["thresholds"], calibrations, strict=True)
                ]
                if not all(math.isfinite(decision.threshold or 0) for decision in decisions):
                    raise ValueError
                groups = content.get("group_thresholds") or {}
                cuts = groups and groups["groups"] | {None: groups["in_no_group"]}
                by_group = {name: dict(zip(labels, map(float, own), strict=True)) for name, own in cuts.items()}
                return cls(decisions, bool(content.get("exclusive")), groups["axis"] if groups else None, by_group)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{path} is damaged: it needs `labels` and `thresholds`, with a number for each."
            ) from None
        raise InputError(f"{path} has format {version}, and this release reads up to {_FORMAT}. Upgrade haspi-assets.")
