"""What one cell of a table holds: its text, its number, its list, and its one spelling."""

import ast
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

MISSING = {"", "nan", "null", "na", "n/a", "#n/a"}
"""How empty cells are spelt, as `canonical` has them."""
ABSENT = float("nan")
"""This very object fills a cell that a join or a path did not find. Unlike an empty cell, it is never a verdict."""
UNREAD = "(unread)"
"""Stands for a row's cells in the columns that are not read. A row that has only those is still a document."""
_BOOLEANS = dict.fromkeys(["true", "yes", "t", "y"], "1") | dict.fromkeys(["false", "no", "f", "n"], "0")
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d++"""
_NUMPY_TYPE = r"([\[ ])np\.\w+(?=\()"
_LIST = re.compile(rf"\s*\[\s*(?:(?:(?:{_ITEM})|np\.\w+\((?:{_ITEM})\))\s*+,?\s*+)*\]\s*")


class ClassNumber(int):
    """A class that its file stores as a number, and names in its metadata. Either spelling finds it."""

    name: str | None
    """None for the number that stands for no label."""

    def __new__(cls, number: int, name: str | None = None) -> "ClassNumber":
        self = super().__new__(cls, number)
        self.name = name
        return self


def named(cell: Any) -> Any:
    """A numbered class's name, where its file gives one. Any other cell stays as it is."""
    return cell.name if isinstance(cell, ClassNumber) else cell


def cell_text(value: Any) -> str:
    """A cell as the text that a person would have typed into it."""
    if type(value) is str:
        return value
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, bytes):  # Parquet's writers do not all mark text as text
        return value.decode(errors="backslashreplace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def column_key(name: Any) -> str:
    """Normalise a column's name, so that letter case, and spaces for underscores, make no difference."""
    return re.sub(r"[\s_]+", "_", cell_text(name).strip().casefold())


def verdict_in(cell: Any, separator: str | None = None) -> Any:
    """A model's verdict in a cell or a reply: the first line that is not empty. Guard models go on with categories.

    A list has one for each item, and so has a text whose `separator` is the line end.
    """
    cell = cell_text(cell) if isinstance(cell, bytes) else cell
    if isinstance(items := as_list(cell), list):
        return cell if (verdicts := list(map(verdict_in, items))) == items else verdicts
    return next(iter(cell.strip().splitlines()), "") if isinstance(cell, str) and separator != "\n" else cell


def is_blank(row: Sequence[Any]) -> bool:
    """Whether every cell of a row is empty or white space. The first cell alone settles most rows."""
    return not row or not (cell_text(row[0]).strip() or "".join(map(cell_text, row)).strip())


def _whole_characters(text: str) -> str:
    """Join surrogate pairs, which JSON writes for an emoji and Python's literals leave apart.

    A lone surrogate raises a ValueError.
    """
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def as_list(cell: Any) -> Any:
    """Return the list that a cell holds, as pandas, NumPy, JSON or Label Studio write one, or else the cell."""
    if isinstance(cell, str) and _LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            items = [ast.literal_eval(item) for item in re.findall(_ITEM, re.sub(_NUMPY_TYPE, r"\1", cell))]
            return [_whole_characters(item) if isinstance(item, str) else item for item in items]
    if isinstance(cell, str) and re.match(r'\s*\{\s*"choices"', cell):
        import pydantic_core  # late, since models/ must import without pydantic

        with suppress(ValueError):
            cell = pydantic_core.from_json(cell)
    return cell["choices"] if isinstance(cell, dict) and isinstance(cell.get("choices"), list) else cell


def number_of(text: str) -> float | None:
    """Parse a finite number, with a decimal point or comma. Return None for any other text."""
    try:
        # A decimal comma, unless it could as well mark thousands.
        number = float(text if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) else text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def as_written(numbers: np.ndarray) -> np.ndarray:
    """Widen short floats to the decimals that they print as. Widened bit by bit, 0.7 would fall below 0.7."""
    return numbers.astype(str).astype(float)


def canonical(cell: Any) -> str:
    """One spelling for `1`, `1.0`, `TRUE` and `yes`, and for a class name in any case, width or with a full stop."""
    text = unicodedata.normalize("NFKC", cell_text(cell)).strip().casefold()
    text = text.rstrip(".") or text
    number = number_of(text)
    return _BOOLEANS.get(text, text) if number is None else cell_text(number)


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Like `pd.factorize`: each row's code, and the distinct cells in order of first appearance."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        if len(cells) > 1000 and (is_filled := cells.notna().to_numpy()).mean() < 0.5:  # as after a join of few rows
            is_filled = is_filled | (np.arange(len(cells)) == (first_empty := is_filled.argmin()))
            codes_of_filled, values = distinct(cells[is_filled])
            codes = np.full(len(cells), codes_of_filled[is_filled[:first_empty].sum()])
            codes[is_filled] = codes_of_filled
            return codes, values
        code_of: dict[Any, int] = {}  # by type too, since True equals 1; and a list has no hash
        keys = (cell if type(cell) is str else (repr(cell),) for cell in cells.tolist())
        codes = np.array([code_of.setdefault(key, len(code_of)) for key in keys], int)
        return codes, cells.iloc[np.unique(codes, return_index=True)[1]].tolist()
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    return codes, values.tolist()


def counted(cells: pd.Series) -> list[tuple[Any, int]]:
    """List each distinct cell with the number of rows that hold it."""
    codes, values = distinct(cells)
    return list(zip(values, np.bincount(codes).tolist(), strict=True))


def each(cells: pd.Series, function: Callable[[Any], Any]) -> pd.Series:
    """`cells.map(function)`, with one call for each different cell."""
    codes, values = distinct(cells)
    return pd.Series(np.fromiter(map(function, values), object, len(values))[codes], cells.index, object, cells.name)


def coded(cells: pd.Series, function: Callable[[Any], str | None]) -> pd.Series:
    """Map `function` over the distinct cells, and return categories, which are quick to compare and count."""
    codes, values = distinct(cells)
    results = pd.Categorical(pd.array(list(map(function, values)), "str"))
    return pd.Series(results.take(codes), cells.index, name=cells.name)


def plain_numbers(cells: pd.Series) -> pd.Series | None:
    """The column as floats if every cell is a finite number as programs write one, as most scores are. Else None."""
    if cells.dtype.kind in "mM":
        return None
    if len(cells) > 1000 and plain_numbers(cells.head(100)) is None:  # a failing cast of the whole column is slow
        return None
    try:
        # Arrow reads strings as exactly as Python, and many times faster.
        are_strings = pd.api.types.is_string_dtype(cells)
        numbers = (cells.astype("str").astype("float64[pyarrow]") if are_strings else cells).astype(float)
    except (ValueError, TypeError):
        return None
    return numbers if np.isfinite(numbers).all() else None


def items_of(cell: Any, separator: str | None = None) -> list[Any]:
    """What a cell lists, as a list or joined by `separator`. A cell that lists nothing is its only item."""
    items = content if isinstance(content := as_list(cell), list) else [content]
    if separator is None:
        return items
    return [part for item in items for part in (item.split(separator) if isinstance(item, str) else [item])]
