"""What `audit` and `init` work out from a table: names, and the rules of its labels."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from haspi_assets.corpora.user_files.labels import absent_classes, classes_in, is_binary, never_holds
from haspi_assets.errors import InputError
from haspi_assets.sections import slug
from haspi_assets.study_file.loading import BUILT_IN, Settings
from haspi_assets.tables.cells import cell_text, distinct, number_of


def name_for(path: Path) -> str:
    stem = Path(path.name.removesuffix(".gz")).stem
    ascii_stem = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", ascii_stem).strip("_.-")[:70] or "study"
    return f"my-{name}" if name.lower() in BUILT_IN else name


def arm_names(columns: Sequence[str]) -> list[str]:
    names = [re.sub(r"[^A-Za-z0-9_.-]+", "_", column).strip("_.-")[-70:].lstrip("_.-") for column in columns]
    are_distinct = all(names) and len({slug(name).lower() for name in names}) == len(names)
    return names if are_distinct else [f"{name or 'model'}_{number}" for number, name in enumerate(names, 1)]


def label_rules(
    path: Path,
    cells: pd.Series,
    positive: Sequence[str],
    negative: Sequence[str] = (),
    at_least: float | None = None,
    separator: str | None = None,
) -> Settings:
    """The label rules of a column: one for a yes/no column or a list of positive values, otherwise one per class."""
    column = str(cells.name)
    if separator and not (positive or any(separator in cell_text(cell) for cell in distinct(cells)[1])):
        separator = None if is_binary(classes_in(path, cells, None)) else separator  # it is the predictions'
    rule = {"column": column} | ({"separator": separator} if separator else {})
    if at_least is not None:
        if positive or negative or separator:
            raise InputError("--truth-at-least takes the place of --positive, --negative and --separator.")
        return {column: rule | {"at_least": at_least}}
    for choices in (negative, positive := positive or (["1"] if negative else [])):
        if choices and len(absent_classes(choices, cells, separator)) == len(choices):
            raise never_holds(path, cells, choices[0], separator)
    if positive:
        return {column: rule | {"positive": list(positive)} | ({"negative": list(negative)} if negative else {})}
    if is_binary(classes_in(path, cells, separator)) and not separator:
        return {column: rule}
    classes = classes_in(path, cells, separator, by_name=True)
    numbers = [number_of(name) for name in classes]
    if any(number is not None and not number.is_integer() for number in numbers):
        raise InputError(f"{path}: column {column!r} holds fractions, not classes. Give --truth-at-least.")
    if any(number is not None for number in numbers):  # a number always means a class's number, never its name
        classes = classes_in(path, cells, separator)
    names = [name if number_of(name) is None else f"{column}_{name}" for name in classes]
    return {name: rule | {"positive": [value]} for name, value in zip(names, classes, strict=True)}
