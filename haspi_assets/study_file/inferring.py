"""What `audit` and `init` work out from a table: names, and the rules of its labels."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.corpora.user_files.labels import classes_in, is_binary
from haspi_assets.errors import InputError, suggestion
from haspi_assets.sections import slug
from haspi_assets.study_file.loading import BUILT_IN, Settings
from haspi_assets.tables.cells import canonical, distinct, number_of
from haspi_assets.tables.reading import read_table


def name_for(path: Path) -> str:
    stem = Path(path.name.removesuffix(".gz")).stem
    ascii_stem = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", ascii_stem).strip("_.-")[:70] or "study"
    return f"my-{name}" if name.lower() in BUILT_IN else name


def arm_names(columns: Sequence[str]) -> list[str]:
    names = [re.sub(r"[^A-Za-z0-9_.-]+", "_", column).strip("_.-")[-70:].lstrip("_.-") for column in columns]
    are_distinct = all(names) and len({slug(name).lower() for name in names}) == len(names)
    return names if are_distinct else [f"{name or 'model'}_{number}" for number, name in enumerate(names, 1)]


def read_columns(path: Path, wanted: Sequence[str | None], reading: Mapping[str, Any]) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    options = {
        "names": reading.get("columns"),
        "sheet": reading.get("sheet"),
        "encoding": reading.get("encoding", "utf-8"),
    }
    table = read_table(path, list(filter(None, wanted)), **options)
    if table.empty:
        raise InputError(f"{path} has no rows.")
    return table


def label_rules(
    path: Path, cells: pd.Series, positive: Sequence[str], negative: Sequence[str] = (), at_least: float | None = None
) -> Settings:
    """The label rules of a column: one for a yes/no column or a list of positive values, otherwise one per class."""
    column = str(cells.name)
    if at_least is not None:
        if positive or negative:
            raise InputError("--truth-at-least takes the place of --positive and --negative.")
        return {column: {"column": column, "at_least": at_least}}
    classes = classes_in(path, cells)
    if negative and set(map(canonical, negative)).isdisjoint(map(canonical, [*classes, *distinct(cells)[1]])):
        raise InputError(f"{path}: column {column!r} never holds {negative[0]!r}. {suggestion(negative[0], classes)}")
    if negative and not positive:
        positive = ["1"]
    if positive:
        if set(map(canonical, positive)).isdisjoint(map(canonical, classes)):
            raise InputError(
                f"{path}: column {column!r} never holds {positive[0]!r}. {suggestion(positive[0], classes)}"
            )
        return {
            column: {"column": column, "positive": list(positive)} | ({"negative": list(negative)} if negative else {})
        }
    if is_binary(classes):
        return {column: {"column": column}}
    numbers = [number_of(name) for name in classes]
    if any(number is not None and not number.is_integer() for number in numbers):
        raise InputError(f"{path}: column {column!r} holds fractions, not classes. Give --truth-at-least.")
    names = [name if number is None else f"{column}_{name}" for name, number in zip(classes, numbers, strict=True)]
    return {name: {"column": column, "positive": [value]} for name, value in zip(names, classes, strict=True)}
