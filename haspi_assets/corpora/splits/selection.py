"""Choosing the documents to explain, and the background that replaces their masked tokens."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.splits.seeded import sample
from haspi_assets.encoding.tokens import Reading, Tokeniser, Tokens
from haspi_assets.encoding.units import Unit, in_units, units_of
from haspi_assets.encoding.words import normalise, word_spans
from haspi_assets.errors import InputError, suggestion


def in_group(memberships: pd.DataFrame, axis: str | None, group: str | None) -> pd.Series:
    """The ids of the documents in the named group or, given only an axis, in any group of that axis."""
    members = memberships if axis is None else memberships[memberships["axis"] == axis]
    if group is None:
        return members["doc_id"]
    named = members[members["group_name"].str.casefold() == group.casefold()]
    if named.empty:
        raise InputError(
            f"explain.where: no document is in a group {group!r}. {suggestion(group, members['group_name'].unique())}"
        )
    if named["axis"].nunique() > 1:
        raise InputError(f"explain.where: several axes have a group {group!r}. Name one with `axis`.")
    return named["doc_id"]


def with_outcome(predictions: pd.DataFrame, truth: bool, predicted: bool, label: str | None) -> pd.Series:
    """The ids of the documents with this truth and prediction for `label`, or for any label if that is None."""
    rows = predictions if label is None else predictions[predictions["label"] == label]
    rows = rows[rows["split"] != "validation"]  # with folds, each document also validates another fold's model
    return rows.loc[((rows["truth"] == truth) & (rows["predicted"] == predicted)).fillna(False), "doc_id"]


def background(training: pd.DataFrame | None, options: Mapping[str, Any]) -> list[Reading]:
    """As many training documents as the explainer's options ask for."""
    size = options.get("background", 0)
    return readings(sample(training, size, "background")) if size and training is not None else []


def _paragraphs(documents: pd.DataFrame) -> list[Any]:
    cells = documents["paragraphs"] if "paragraphs" in documents else [None] * len(documents)
    return [first_words if np.iterable(first_words) else None for first_words in cells]


def in_units_of(documents: pd.DataFrame, tokeniser: Tokeniser, unit: Unit) -> list[Tokens]:
    rows = zip(tokeniser(readings(documents)), documents["text"], _paragraphs(documents), strict=True)
    return [in_units(tokens, text, unit, paragraphs) for tokens, text, paragraphs in rows]


def unit_table(documents: pd.DataFrame, unit: Unit) -> pd.DataFrame:
    rows = []
    for doc_id, text, paragraphs in zip(documents["doc_id"], documents["text"], _paragraphs(documents), strict=True):
        text = normalise(text)
        spans = word_spans(text)
        units = np.unique(units_of(text, unit, paragraphs), return_index=True, return_counts=True)
        for index, first, count in zip(*units, strict=True):
            rows.append((doc_id, index, first, count, text[spans[first][0] : spans[first + count - 1][1]]))
    return pd.DataFrame(rows, columns=["doc_id", "unit_index", "first_word", "n_words", "unit_text"])
