"""The group with the most errors beyond the rest's, for the headline of a table of gaps."""

import pandas as pd

from haspi_assets.auditing.findings.wording import group_of, percent
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.rows import Row, records


def _error_rates(row: Row) -> tuple[float, float]:
    """The group's and the rest's."""
    group, rest = row["group_value"], row["rest_value"]
    return (1 - group, 1 - rest) if ERRORS[row["metric"]].is_complement else (group, rest)


def _excess(row: Row) -> float:
    group_rate, rest_rate = _error_rates(row)
    return group_rate - rest_rate


def worst_group(gaps: pd.DataFrame) -> str:
    """From `fairness`, which has no tests, or from `disparities`, where a gap that was found comes first."""
    compared = gaps[gaps["metric"].isin(ERRORS) & gaps["reliable"] & (gaps["split"] != "validation")]
    if not (rows := records(compared.dropna(subset=["group_value", "rest_value"]))):
        return "not known: no group has enough documents to tell"
    if not (worse := [row for row in rows if _excess(row) > 0]):
        return "of the groups with enough documents, none has more errors than those it is compared with"
    row = max(worse, key=lambda row: (bool(row.get("found")), _excess(row)))
    group_rate, rest_rate = map(percent, _error_rates(row))
    others = f"“{row['against']}”" if row.get("against") else "the rest"
    if "found" not in row:
        evidence = "The asset disparities tests whether that is chance."
    else:
        evidence = "That is unlikely to be chance." if row["found"] else "That may be chance."
    return (
        f"{group_of(row)}: {group_rate} {ERRORS[row['metric']].name} on {row['label']} in {row['split']}, against "
        f"{rest_rate} for {others}. {evidence}"
    )
