"""The README of an exported model: what it is, and what was measured."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from haspi_assets.auditing.gaps.registry import SUMMARIES
from haspi_assets.text import printable
from warehouse.home import Home
from warehouse.query import query

_INTERVAL = "value, ci_low, ci_high"
_SECTIONS = {
    "Thresholds": "SELECT label, threshold, reason FROM thresholds WHERE model_id = $1",
    "Thresholds by group": (
        "SELECT label, axis, group_name, threshold, reason FROM group_thresholds WHERE model_id = $1"
    ),
    "Performance": f"SELECT split, label, metric, {_INTERVAL}, reason FROM performance WHERE model_id = $1",
    "Fairness": f"""
        SELECT split, label, axis, group_name, n_group, metric, {_INTERVAL}, reason FROM fairness
        WHERE model_id = $1 AND reliable
            AND metric IN ('dpd', 'eod', 'base_rate_gap', {", ".join(map(repr, SUMMARIES))})""",
    "Faithfulness, by deletion": f"""
        SELECT split, explainer, metric, {_INTERVAL}, random_value FROM faithfulness
        WHERE model_id = $1 AND axis IS NULL AND removal = 'delete' AND top_fraction IS NULL
            AND explainer <> 'random'""",
    "Agreement with rationales": f"""
        SELECT explainer, rationale_rule, metric, {_INTERVAL} FROM plausibility WHERE model_id = $1""",
}


def _text(value: Any) -> str:
    """The value as Markdown, escaped so that it shows as it is."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return re.sub(r"[\\`*\[\]<>|&~$#!]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(printable(str(value)).split()))


def _table(home: Home, title: str, sql: str, model_id: str) -> list[str]:
    with query(home, f"{sql} ORDER BY ALL", [model_id]) as (columns, results):
        rows = [[_text(value) for value in row] for row in results]
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)]
    return [f"## {title}", "\n".join(lines)] if rows else []


def model_card(home: Home, study: str, model: dict[str, Any]) -> str:
    manifest = home.read_record(study, "manifest")
    encoder = Path(model["encoder_location"])
    variant = "".join(f", {key} {model[key]}" for key in ("seed", "strength", "fold") if model[key] is not None)
    parts = [
        "---\npipeline_tag: text-classification\nlibrary_name: haspi-assets\n---",
        f"# {_text(study)}: {_text(model['arm'])}",
        _text(f"{manifest['description']} {manifest['provenance']}"),
        f"Encoder: {_text(encoder.name if encoder.is_absolute() else encoder)}, revision {model['encoder_revision']}, "
        f"run in {model['precision']}{variant}. Its own licence applies to the folder `encoder`. "
        f"Exported by haspi-assets {version('haspi-assets')}.",
        "```python\nfrom haspi_assets import load_classifier\n\n"
        'load_classifier("THIS_FOLDER").predict(["Some text."])\n```',
        "These results are this one model's, on the study's data, with 95% intervals over documents. "
        "Groups that were too small to measure are left out, which does not show that they are treated equally.",
    ]
    if model["needs_groups"]:
        parts.append("This model has a threshold for each group, so `predict` needs each text's `groups`.")
    for title, sql in _SECTIONS.items():
        parts += _table(home, title, sql, model["model_id"])
    return "\n\n".join(filter(None, parts)) + "\n"
