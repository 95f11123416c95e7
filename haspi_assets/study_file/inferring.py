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
    plain = unicodedata.normalize("NFKD", Path(path.name.removesuffix(".gz")).stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("_.-")[:70] or "study"
    return f"my-{name}" if name.lower() in BUILT_IN else name


def arm_names(columns: Sequence[str]) -> list[str]:
    plain = [re.sub(r"[^A-Za-z0-9_.-]+", "_", column).strip("_.-")[-70:].lstrip("_.-") for column in columns]
    is_clear = all(plain) and len({slug(name).lower() for name in plain}) == len(plain)
    return plain if is_clear else [f"{name or 'model'}_{number}" for number, name in enumerate(plain, 1)]


def read_columns(path: Path, wanted: Sequence[str | None], reading: Mapping[str, Any]) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    options = {
        "names": reading.get("columns"),
        "sheet": reading.get("sheet"),
        "encoding": reading.get("encoding", "utf-8"),
    }
    if (table := read_table(path, list(filter(None, wanted)), **options)).empty:
        raise InputError(f"{path} has no rows.")
    return table


def label_rules(
    path: Path, cells: pd.Series, positive: Sequence[str], negative: Sequence[str] = (), at_least: float | None = None
) -> Settings:
    """One label for a yes/no column or a list of positive values. Otherwise one label a class."""
    column = str(cells.name)
    if at_least is not None:
        if positive or negative:
            raise InputError("--truth-at-least takes the place of --positive and --negative.")
        return {column: {"column": column, "at_least": at_least}}
    classes = classes_in(path, cells)
    if negative and set(map(canonical, negative)).isdisjoint(map(canonical, [*classes, *distinct(cells)[1]])):
        raise InputError(f"{path}: column {column!r} never holds {negative[0]!r}. {suggestion(negative[0], classes)}")
    if positive := positive or ["1"] * bool(negative):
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
