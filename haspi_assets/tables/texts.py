"""A column's cells as documents' texts. A model never gets the brackets and quotes of a list or an object."""

from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import cell_text
from haspi_assets.tables.paths import leaves_of, unpacked

_TEXT_PARTS = ("text", "input_text", "output_text")
_CELLS_INSPECTED = 20
_SPEAKER_KEYS, _USERS = {"role", "from"}, ("=user.", "=human.")


def document_texts(path: Path, cells: pd.Series) -> list[str]:
    """Each cell's text. A list of texts, or of a message's text parts, is joined as the document's paragraphs."""
    values = cells.tolist()
    first = [cell for cell in values[:_CELLS_INSPECTED] if isinstance(cell, str) and cell.strip()]
    if first and all(_is_chat(unpacked(cell)) for cell in first):  # chats that were saved as text
        raise _no_text(path, cells, values.index(first[0]))
    texts = [cell if type(cell) is str else _text(cell) for cell in values]
    if None in texts:
        raise _no_text(path, cells, texts.index(None))
    return texts  # type: ignore[return-value]


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and _SPEAKER_KEYS & set(item) for item in value)


def _text(cell: Any) -> str | None:
    """None for a cell that holds more than texts."""
    if isinstance(cell, dict):
        return cell["text"] if cell.get("type") in _TEXT_PARTS and isinstance(cell.get("text"), str) else None
    if (items := cell if isinstance(cell, str) else unpacked(cell)) is cell and not isinstance(cell, list):
        return cell_text(cell)
    parts = [_text(item) if isinstance(item, str | dict) or pd.api.types.is_list_like(item) else None for item in items]
    return None if None in parts else "\n\n".join(map(str, parts))


def _no_text(path: Path, cells: pd.Series, position: int) -> InputError:
    leaves = leaves_of({cells.name: cells.iloc[position]})
    texts = sorted(
        ((place, value) for place, value in leaves if isinstance(value, str) and place != cells.name),
        key=lambda leaf: (not any(user in leaf[0] for user in _USERS), -len(leaf[1])),
    )
    example = f", such as {texts[0][0]!r}" if texts else ""
    return InputError(
        f"{path}, row {cells.index[position]}: column {cells.name!r} holds a list or an object, not a text. "
        f"Name the text in it with a path{example}."
    )


def text_notes(cells: pd.Series, texts: pd.Series) -> list[str]:
    """What a model will be given that the user may not expect: no text, or several that a path led to."""
    counts = {
        "is empty. The model scores an empty text there": (texts.str.strip() == "").sum(),
        "leads to several texts, which are joined. A place after `name=value`, such as -1, picks one": sum(
            isinstance(cell, list) and len(cell) > 1 for cell in (cells.tolist() if "=" in str(cells.name) else ())
        ),
    }
    return [f"In {count:,} rows, {cells.name!r} {what}." for what, count in counts.items() if count]
