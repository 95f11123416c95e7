"""A table's rows as plain Python values."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

Row = dict[str, Any]


def records(table: pd.DataFrame | None) -> list[Row]:
    """With None for every kind of null."""
    if table is None:
        return []
    columns = [column.to_numpy(object, na_value=None).tolist() for _, column in table.items()]
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(key) for key in keys), []).append(row)
    return groups
