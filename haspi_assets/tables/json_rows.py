"""The rows of a JSON file: one object a line, one array of objects, or an array under a key."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic_core

from haspi_assets.errors import InputError
from haspi_assets.tables.cell_limits import require_row_limit
from haspi_assets.tables.cells import UNREAD, is_blank
from haspi_assets.tables.delimited import PADDING_CELLS
from haspi_assets.tables.paths import values_at

Record = dict[str, Any]


def json_rows(
    path: Path, text: str, is_read: Callable[[str], bool], rows_key: str | None
) -> tuple[list[str], list[list[Any]]]:
    """Return all the keys, with those that are read first, and a row of the read keys' values for each object."""
    records = _json_array(path, text) if text.lstrip().startswith("[") else _json_objects(path, text)
    if rows_key:
        records = _rows_under(path, records, rows_key)
    elif len(filled := list(filter(None, records))) == 1:
        keys = list(_keys_of_rows(filled[0]))
        is_a_row = "\n" not in text.strip() and any(is_read(name) and name not in keys for name in filled[0])
        if keys and not is_a_row:
            raise InputError(
                f"{path} is one JSON object. Name the key of its rows with --rows (`rows`): {', '.join(keys)}."
            )
    all_names = dict.fromkeys(name for record in records for name in record)
    read_names = list(filter(is_read, all_names))
    if len(records) * len(read_names) > max(PADDING_CELLS, 20 * sum(map(len, records))):
        raise InputError(
            f"{path}: its {len(records):,} rows have {len(read_names):,} different keys to read, so the table is "
            "nearly all empty. Delete the keys that you do not need: `expectations` read all of them."
        )
    names = list(dict.fromkeys([*read_names, *all_names]))
    rows = [[record.get(name) for name in read_names] for record in records]
    for row, record in zip(rows, records, strict=True):
        if is_blank(row) and not is_blank(list(record.values())):
            row.append(UNREAD)
    # The first object stays whole, since its nested keys are suggested for a misspelt column.
    if (first := next((position for position, row in enumerate(rows) if not is_blank(row)), None)) is not None:
        rows[first] = list(map(records[first].get, names))
    return names, rows


def _json_array(path: Path, text: str) -> list[dict[str, Any]]:
    try:
        records: list[dict[str, Any]] = pydantic_core.from_json(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from None
    require_row_limit(path, len(records))
    if bad_row := next((number for number, record in enumerate(records, 1) if not isinstance(record, dict)), None):
        raise InputError(f"{path}, row {bad_row}: each item of the array should be one JSON object.")
    return records


def _json_objects(path: Path, text: str) -> list[Record]:
    """One object a line, or the one object that spans the file."""
    try:
        return _json_lines(path, text)
    except InputError:
        with suppress(ValueError):
            if isinstance(whole := pydantic_core.from_json(text), dict):
                return [whole]
        raise


def _keys_of_rows(record: Record, depth: int = 0) -> Iterator[str]:
    """The paths at which an object has a list of objects, the longest list first."""
    for key, value in sorted(record.items(), key=lambda item: -len(item[1]) if isinstance(item[1], list) else 0):
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            yield key
        elif isinstance(value, dict) and depth < 3:
            yield from (f"{key}.{inner}" for inner in _keys_of_rows(value, depth + 1))


def _rows_under(path: Path, records: list[Record], key: str) -> list[Record]:
    rows = []
    for record in filter(None, records):
        found = values_at(record, key)
        if not found or not all(isinstance(value, list) and all(type(row) is dict for row in value) for value in found):
            keys = ", ".join(_keys_of_rows(record))
            advice = f"It has one under: {keys}." if keys else "Leave out --rows (`rows`)."
            raise InputError(f"{path} has no list of objects under {key!r}. {advice}")
        rows += [row for value in found for row in value]
    require_row_limit(path, len(rows))
    return rows


def _json_lines(path: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            # pydantic's parser refuses half an emoji, which the json module lets through to fail much later.
            record = pydantic_core.from_json(line) if line.strip() else {}
        except ValueError as error:
            raise InputError(f"{path}, row {number}: not valid JSON, with one object a line ({error}).") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number}: each line should hold one JSON object.")
        records.append(record)
    return records
