"""A user's table as Records: what its labels, splits and ids mean."""

import difflib
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.corpora.corpus import Records
from haspi_assets.corpora.tables import as_list, cell_text, read_table
from haspi_assets.errors import InputError
from haspi_assets.study.data_sections import LabelRule, TableFile

_BOOLEANS = dict.fromkeys(["true", "yes", "t", "y"], "1") | dict.fromkeys(["false", "no", "f", "n"], "0")
_MISSING = {"", "nan", "null", "na", "n/a", "#n/a"}
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "development"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def read_user_file(
    path: Path,
    file: TableFile,
    split: str | None,
    group_columns: Collection[str],
    optional_columns: Collection[str],
) -> Records:
    named = [
        file.text,
        file.id,
        file.cluster,
        split,
        *(rule.column for rule in file.labels.values()),
        *group_columns,
    ]
    table = read_table(
        path,
        [column for column in named if column is not None],
        optional=optional_columns,
        names=file.columns,
        sheet=file.sheet,
        encoding=file.encoding,
    )

    def stripped(column: str | None) -> pd.Series:
        cells = [cell_text(cell).strip() or None for cell in table[column]] if column else None
        return pd.Series(cells, index=table.index, dtype="str")

    numbers = pd.Series(range(1, len(table) + 1), index=table.index).astype("str")
    documents = pd.DataFrame(
        {
            "doc_id": stripped(file.id) if file.id else numbers,
            "text": table[file.text].map(cell_text).astype("str"),
            "cluster": stripped(file.cluster),
            "split": stripped(split),
            "origin": f"{path.name}, row " + table.index.to_series().astype("str"),
        }
    )
    _require_distinct_ids(documents, file.id)
    if split:
        documents["split"] = _split_names(documents, split)
    labels = {name: table[rule.column].map(lambda cell, r=rule: _label(cell, r)) for name, rule in file.labels.items()}
    for name, rule in file.labels.items():
        if rule.positive and len(table) and set(labels[name]) == {"0"}:
            _refuse_near_miss(path, rule, table[rule.column])
    return Records(documents, pd.DataFrame(labels, dtype="str"), table)


def _number(text: str) -> float | None:
    try:
        # A decimal comma, unless it could as well mark thousands.
        number = float(text if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) else text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _canonical(cell: Any) -> str:
    """One spelling for `1`, `1.0`, `TRUE` and `yes`, and for a class name in any letter case."""
    text = cell_text(cell).strip().casefold()
    number = _number(text)
    return _BOOLEANS.get(text, text) if number is None else cell_text(number)


def _label(cell: Any, rule: LabelRule) -> str | None:
    value = _canonical(cell)
    positive = [_canonical(choice) for choice in rule.positive or []]
    if positive and isinstance(classes := as_list(cell), list):
        return str(int(any(_canonical(item) in positive for item in classes)))
    if value in positive:
        return "1"
    if value in _MISSING:
        return None
    if rule.at_least is not None:
        number = _number(value)
        return value if number is None else str(int(number >= rule.at_least))
    if not positive:
        return value
    # Among numbered classes, a word is a slip rather than one more negative class.
    numbered = all(_number(cell_text(choice)) is not None for choice in rule.positive or [])
    return value if numbered and _number(value) is None else "0"


def _refuse_near_miss(path: Path, rule: LabelRule, cells: pd.Series) -> None:
    """A class may be absent from a file. One that is almost there is a typing error."""
    found = set(cells.map(_canonical))
    for choice in rule.positive or []:
        if nearest := difflib.get_close_matches(_canonical(choice), found, n=1, cutoff=0.8):
            raise InputError(f"{path}: column {rule.column!r} never holds {choice!r}. Did you mean {nearest[0]!r}?")


def _require_distinct_ids(documents: pd.DataFrame, column: str | None) -> None:
    if len(empty := documents[documents["doc_id"].isna()]):
        raise InputError(f"{empty['origin'].iloc[0]}: the id in column {column!r} is empty.")
    if len(repeated := documents[documents["doc_id"].duplicated()]):
        row = repeated.iloc[0]
        raise InputError(f"{row['origin']}: the id {row['doc_id']!r} in column {column!r} is used twice.")


def _split_names(documents: pd.DataFrame, column: str) -> pd.Series:
    given = documents["split"].fillna("")
    names = given.str.casefold().map(_SPLITS).astype("str")
    if names.isna().any():
        row = names.isna().idxmax()
        raise InputError(
            f"{documents['origin'][row]}: column {column!r} holds {given[row]!r}, not train, validation or test."
        )
    return names
