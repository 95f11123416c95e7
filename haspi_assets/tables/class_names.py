"""Classes that a Parquet file or an Arrow table stores as numbers, with their names in its metadata."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import ClassNumber, items_of


def class_names(schema: Any) -> dict[str, list[str]]:
    """By column, the names that Hugging Face's `datasets` has stored for its classes, or for those in its lists."""
    names = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):  # anybody can write metadata
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if item.get("_type") == "ClassLabel":
                names[column] = list(map(str, item["names"]))
    return names


def with_class_names(cells: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """The cells, with each class's number carrying its name. `datasets` writes -1 for a row that has no label."""
    classes = {number: ClassNumber(number, name) for number, name in [(-1, None), *enumerate(names)]}

    def named(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(named, cell))
        return classes.get(cell, cell) if type(cell) is int else cell

    return list(map(named, cells))


def require_same_classes(path: Path, shards: Sequence[pd.DataFrame]) -> None:
    """Refuse shards that give one number to different classes."""
    names: dict[tuple[Any, int], str | None] = {}
    for column, cells in (column for shard in shards for column in shard.items()):
        if not isinstance(next(iter(cells.dropna()), None), ClassNumber | list):
            continue
        for item in (item for cell in cells for item in items_of(cell) if isinstance(item, ClassNumber)):
            if (earlier := names.setdefault((column, int(item)), item.name)) != item.name:
                raise InputError(
                    f"The files of {path} number the classes of {column!r} differently: {int(item)} is {earlier!r} and "
                    f"{item.name!r}. Read them by name, as the column '{column}.name'."
                )
