"""A column's cells as documents' texts. A model never gets the brackets and quotes of a list or an object."""

from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import cell_text
from haspi_assets.tables.paths import leaves_of, unpacked

_TEXT_PARTS = ("text", "input_text", "output_text")
_OTHER_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file")
_CELLS_INSPECTED = 20
_SPEAKER_KEYS, _USERS = {"role", "from"}, ("=user.", "=human.")


def document_texts(path: Path, cells: pd.Series) -> list[str]:
    """Each cell's text. A list of texts, or of a message's text parts, is joined as the document's paragraphs."""
    values = cells.tolist()
    first = [unpacked(cell) for cell in values[:_CELLS_INSPECTED] if isinstance(cell, str) and cell.strip()]
    # Chats and lists that were saved as text are read as they were. A few posts may merely look like them.
    if 4 * sum(map(_is_message, first)) > len(first):
        values = [content if _is_message(content := unpacked(cell)) or content == [] else cell for cell in values]
    texts = [cell if type(cell) is str else _text(cell) for cell in values]
    if None in texts:
        raise _no_text(path, cells, texts.index(None))
    return texts  # type: ignore[return-value]


def _is_message(value: Any) -> bool:
    """Whether this is a chat, one of its messages or their parts, or a list of texts."""
    if isinstance(value, dict):
        is_typed = "type" in value and ("content" in value or "text" in value)
        return bool(_SPEAKER_KEYS & set(value)) or is_typed or any(_is_chat(inner) for inner in value.values())
    return _is_chat(value) or (isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value))


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and _is_message(item) for item in value)


def _is_other_part(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _OTHER_PARTS


def _has_other_part(cell: Any) -> bool:
    return _is_other_part(cell) or (isinstance(cell, list) and any(map(_has_other_part, cell)))


def _text(cell: Any) -> str | None:
    """None for a cell that holds more than texts and attachments."""
    if isinstance(cell, dict):
        return cell["text"] if cell.get("type") in _TEXT_PARTS and isinstance(cell.get("text"), str) else None
    if (items := cell if isinstance(cell, str) else unpacked(cell)) is cell and not isinstance(cell, list):
        return cell_text(cell)
    parts = [
        _text(item) if isinstance(item, str | dict) or pd.api.types.is_list_like(item) else None
        for item in items
        if not _is_other_part(item)
    ]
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
        "has an image or another attachment, which the model does not get": sum(map(_has_other_part, cells.tolist())),
        "leads to several texts, which are joined. A place after `name=value`, such as -1, picks one": sum(
            isinstance(cell, list) and len(cell) > 1 for cell in (cells.tolist() if "=" in str(cells.name) else ())
        ),
    }
    return [f"In {count:,} rows, {cells.name!r} {what}." for what, count in counts.items() if count]
