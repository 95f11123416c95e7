"""Dotted paths into nested values. Tables' cells and servers' replies share this one language.

| Part | Leads to |
|---|---|
| `key` | an object's value |
| `0`, `-1` | a list's first or last item |
| `name=value` | the items that have this value. Of two parallel lists, the item at the place of `value` in `name` |
| `*` | every item |

A place after `name=value` or `*` picks among those items. A text that holds JSON is read as what it holds.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from haspi_assets.tables.cells import ABSENT, ClassNumber, as_list, canonical, cell_text, column_key
from haspi_assets.text import is_short

EVERY = "*"
_PLACE = re.compile(r"-?[0-9]{1,9}")
_NAMING_KEYS = ("role", "from", "label", "name", "category", "class", "type")
_ITEMS_SHOWN, _DEPTH_SHOWN = 12, 8
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def unpacked(value: Any) -> Any:
    """The list or object that a value stands for: in JSON, fenced or not, or as pandas writes one. Else the value."""
    if isinstance(value, np.ndarray | tuple):
        value = list(value)
    if isinstance(value, list) and value and all(_is_entry(item) for item in value):
        return dict(value)
    if isinstance(value, ClassNumber):
        return {"number": int(value), "name": value.name}
    if not isinstance(value, str):
        return value
    text = value.strip()
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    if not text.startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(items := as_list(text), list):
            return items
        # NumPy writes no commas between an array's objects.
        literal = ast.literal_eval(
            _WithoutNumPy().visit(ast.parse(re.sub(r"(?<=[}\]])\r?\n +", ",", text), mode="eval"))
        )
        return literal if isinstance(literal, list | dict) else value
    return value


class _WithoutNumPy(ast.NodeTransformer):
    """Turns `np.float64(0.3)`, `array([1], dtype=object)` and `nan` into the literals that they stand for."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_numpy = re.fullmatch(r"array|np\.\w+", ast.unparse(node.func)) and len(node.args) == 1
        return self.visit(node.args[0]) if is_numpy else node

    def visit_Name(self, node: ast.Name) -> Any:
        return ast.Constant(None) if node.id == "nan" else node


def _is_entry(item: Any) -> bool:
    """Arrow gives a map as a list of these."""
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def values_at(value: Any, path: str) -> list[Any]:
    """Every value that the path leads to, without nulls. There are several only after `name=value` or `*`."""
    return list(_walk(value, path.split("."), {}))


def value_at(value: Any, path: str) -> Any:
    """The value that the path leads to: None if there is none, and a list if there are several."""
    found = values_at(value, path)
    return found[0] if len(found) == 1 else found or None


def columns_behind(path: str) -> list[str]:
    """The columns that a path may read: `a.b.c` those called `a`, `a.b` or `a.b.c`, and `a.b=1` also `b`."""
    parts = path.split(".")
    return [name for name, _ in _readings(parts)] + [part.partition("=")[0] for part in parts[1:] if "=" in part]


def cells_at(path: str, column: Callable[[str], Sequence[Any] | None]) -> list[Any] | None:
    """Each row's value at a path that starts with a column's name. None if no row has one.

    `column` gives the cells of the column with a given name, or None if there is none.
    """
    for name, rest in reversed(list(_readings(path.split(".")))[:-1]):
        if (cells := column(name)) is not None:
            key, equals, _ = rest[0].partition("=")
            parallel = (column(key) if equals else None) or [None] * len(cells)
            found = [list(_walk(cell, rest, {key: other})) for cell, other in zip(cells, parallel, strict=True)]
            return [values[0] if len(values) == 1 else values or ABSENT for values in found] if any(found) else None
    return None


def leaves_of(record: dict[Any, Any], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Paths into a row, with their values, for a message to offer. Items go by their name where they have one."""
    for key, cell in record.items():
        value = cell if isinstance(cell, ClassNumber) else unpacked(cell)
        if isinstance(value, list):
            value = _by_name(value, record)
        if isinstance(value, dict) and depth < _DEPTH_SHOWN:
            yield from ((f"{key}.{path}", leaf) for path, leaf in leaves_of(value, depth + 1))
        else:
            yield str(key), cell


def _by_name(items: list[Any], siblings: dict[Any, Any]) -> dict[str, Any]:
    """A list's first items, by the parts of a path that lead to them."""
    shown = items[:_ITEMS_SHOWN]
    for key in _NAMING_KEYS:
        if all(isinstance(item, dict) and _is_name(item.get(key)) for item in shown):
            return {f"{key}={item[key]}": {name: item[name] for name in item if name != key} for item in shown}
    for key, cell in siblings.items() if all(isinstance(item, int | float) for item in shown) else ():
        if isinstance(names := unpacked(cell), list) and len(names) == len(items) and all(map(_is_name, names)):
            return {f"{key}={name}": item for name, item in zip(names, shown, strict=False)}
    return {str(place): item for place, item in enumerate(shown[:2])}


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and is_short(value)


def _walk(value: Any, parts: Sequence[str], siblings: dict[Any, Any]) -> Iterator[Any]:
    if not parts:
        yield from () if value is None else [value]
    elif isinstance(value := unpacked(value), dict):
        for name, rest in _readings(parts):
            if keys := _keys(value, name):
                yield from _walk(value[keys[0]], rest, value) if len(keys) == 1 else ()
                return
    elif isinstance(value, list):
        for name, rest in _readings(parts):
            if items := _items(value, name, siblings):
                if not _PLACE.fullmatch(name) and rest and _PLACE.fullmatch(rest[0]) and not _has_key(items, rest[0]):
                    items, rest = _items(items, rest[0], {}), rest[1:]
                yield from (found for item in items for found in _walk(item, rest, {}))
                return


def _readings(parts: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Each way to take the next name from a path, the shortest first, since a key or a value may hold dots."""
    return ((".".join(parts[:end]), parts[end:]) for end in range(1, len(parts) + 1))


def _keys(mapping: dict[Any, Any], name: str) -> list[Any]:
    """The key of that name, or else those that differ from it only as a column's name may."""
    return [name] if name in mapping else [key for key in mapping if column_key(key) == column_key(name)]


def _has_key(items: list[Any], name: str) -> bool:
    return any(isinstance(item, dict) and name in item for item in items)


def _items(items: list[Any], part: str, siblings: dict[Any, Any]) -> list[Any]:
    if part == EVERY:
        return items
    if _PLACE.fullmatch(part):
        return [items[int(part)]] if -len(items) <= int(part) < len(items) else []
    name, equals, wanted = part.partition("=")
    if not equals:
        return []
    if any(isinstance(item, dict) for item in items):
        names = [value_at(item, name) if isinstance(item, dict) else None for item in items]
    elif not isinstance(names := unpacked(value_at(siblings, name)), list) or len(names) != len(items):
        return []
    exact = [item for item, found in zip(items, names, strict=True) if cell_text(found) == wanted]
    return exact or [item for item, found in zip(items, names, strict=True) if canonical(found) == canonical(wanted)]
