"""Holding a repeated study against a bundle whose release did not store all of today's measures."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from haspi_assets.auditing.explanations.faithfulness import SIGNED_MEASURES

Tables = Mapping[str, pa.Table]


def comparable(bundled: Tables, repeated: Tables) -> tuple[Tables, Tables]:
    """Both sets of tables. If the bundle predates the signed measures, without those and the findings on them."""
    if "faithfulness" not in bundled or _is_signed(bundled["faithfulness"]).true_count:
        return bundled, repeated
    return _without_signed(bundled), _without_signed(repeated)


def _is_signed(table: pa.Table) -> pa.BooleanArray:
    metrics = table["metric"].to_pylist() if table.column_names.count("metric") == 1 else [None] * len(table)
    return pa.array([metric in SIGNED_MEASURES for metric in metrics], pa.bool_())


def _without_signed(tables: Tables) -> Tables:
    kept = {name: table.filter(pc.invert(_is_signed(table))) for name, table in tables.items()}
    findings = kept.get("findings")
    if findings is not None and all(findings.column_names.count(name) == 1 for name in ("explainer", "rank")):
        # Findings on explainers then rested on the published measures, and each of them moves the others' ranks.
        kept["findings"] = findings.filter(findings["explainer"].is_null()).drop_columns("rank")
    return kept
