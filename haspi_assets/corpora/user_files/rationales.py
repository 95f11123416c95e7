"""A user's rationales: character offsets into the text as it is in the file, turned into masks over its words."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pydantic_core

from haspi_assets.corpora.sections import CorpusSection
from haspi_assets.encoding.words import is_unspaced, word_spans
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import cell_text
from haspi_assets.tables.texts import document_texts

Span = tuple[int, int]


def read_masks(corpus: CorpusSection) -> pd.Series:
    """For each row, a list that holds the document's one word mask, or is empty if nothing is marked."""
    assert corpus.rationales and corpus.text
    column = corpus.rationales.column
    path, (table, _) = corpus.table.path, corpus.table.verbatim().read([column, *corpus.named_columns])
    masks = []
    for row, text, cell in zip(table.index, document_texts(path, table[corpus.text]), table[column], strict=True):
        where = f"{path.name}, row {row}: column {column!r}"
        spans = _spans(cell, where)
        if outside := next((span for span in spans if not 0 <= span[0] <= span[1] <= len(text)), None):
            raise InputError(f"{where} marks {list(outside)}, which is not inside the text's {len(text):,} characters.")
        masks.append([_mask(text, spans)] if spans else [])
    return pd.Series(masks, table.index, object)


def _is_offset(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0


def _spans(cell: Any, where: str) -> list[Span]:
    problem = f"{where} holds {cell_text(cell)[:40]!r}, not a list of [start, end] pairs or of character offsets."
    try:
        items = cell if isinstance(cell, list) else pydantic_core.from_json(cell_text(cell).strip() or "[]")
    except ValueError:
        raise InputError(problem) from None
    if isinstance(items, list) and all(map(_is_offset, items)):
        return [(int(offset), int(offset) + 1) for offset in items]
    if isinstance(items, list) and all(
        isinstance(pair, list) and len(pair) == 2 and all(map(_is_offset, pair)) for pair in items
    ):
        return [(int(start), int(end)) for start, end in items]
    raise InputError(problem)


def _mask(text: str, spans: list[Span]) -> list[int]:
    """A 0 or 1 for each word of the text: 1 if a span covers any of the word's characters."""
    if is_unspaced(text) and not unicodedata.is_normalized("NFC", text):  # its words are those of the composed text
        spans = [(_composed_length(text[:start]), _composed_length(text[:end])) for start, end in spans]
        text = unicodedata.normalize("NFC", text)
    marked = np.zeros(len(text), bool)
    for start, end in spans:
        marked[start:end] = True
    return [int(marked[start:end].any()) for start, end in word_spans(text)]


def _composed_length(text: str) -> int:
    return len(unicodedata.normalize("NFC", text))
