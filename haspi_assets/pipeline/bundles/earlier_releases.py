"""Holding a repeated study against a bundle of format 1, whose release drew other conclusions from fewer measures."""

from collections.abc import Mapping

import pyarrow as pa

from haspi_assets.auditing.explanations.faithfulness import SIGNED_MEASURES
from haspi_assets.auditing.gaps.registry import RMS_GAPS

Tables = dict[str, pa.Table]
_OF_A_TEST = ("verdict", "models_verdict", "p_adjusted", "detectable")


def comparable(bundled: Mapping[str, pa.Table], repeated: Mapping[str, pa.Table]) -> tuple[Tables, Tables]:
    """The bundle's tables without findings, verdicts and reasons, and today's without the measures added since."""
    return (
        {name: _without_conclusions(table) for name, table in bundled.items() if name != "findings"},
        {name: _without_added_measures(table) for name, table in repeated.items()},
    )


def _without_conclusions(table: pa.Table) -> pa.Table:
    dropped = ("reason", *(_OF_A_TEST if "verdict" in table.column_names else ()))
    return table.select([place for place, name in enumerate(table.column_names) if name not in dropped])


def _without_added_measures(table: pa.Table) -> pa.Table:
    if "metric" not in table.column_names:
        return table
    is_older = [metric not in SIGNED_MEASURES and metric not in RMS_GAPS for metric in table["metric"].to_pylist()]
    return table.filter(pa.array(is_older, pa.bool_()))
