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
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from haspi_assets.tables.cells import canonical, cell_text, column_key

EVERY = "*"
_PLACE = re.compile(r"-?[0-9]{1,9}")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def unpacked(value: Any) -> Any:
    """The list or object that a value stands for: in JSON, fenced or not, or as pandas writes one. Else the value."""
    if isinstance(value, np.ndarray | tuple):
        return list(value)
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
        literal = ast.literal_eval(text)
        return literal if isinstance(literal, list | dict) else value
    return value


def values_at(value: Any, path: str) -> list[Any]:
    """Every value that the path leads to, without nulls. There are several only after `name=value` or `*`."""
    return list(_walk(value, path.split("."), {}))


def value_at(value: Any, path: str) -> Any:
    """The value that the path leads to: None if there is none, and a list if there are several."""
    found = values_at(value, path)
    return found[0] if len(found) == 1 else found or None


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
