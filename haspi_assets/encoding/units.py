"""What explainers hide together: a token, or all the tokens of a word, a sentence or a paragraph."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.encoding.words import normalise, word_spans

Unit = Literal["token", "word", "sentence", "paragraph"]

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\u2029")
_LINE_BREAK = re.compile(r"[\n\r\u2028\u0085]")
_STOP_BEFORE_LOWER_CASE = re.compile(r"\s[.!?]+\s|[!?]\s")
"""ICU sees no sentence end at these stops, and texts that were lower-cased and tokenised have no other kind."""
_THAI_SPACE = re.compile("(?<=[\u0e00-\u0eff]) +(?=[\u0e00-\u0eff])")
_OPEN_ENDED = re.compile(r"(?:^\s*\d{1,3}|(?:^|\s)(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|No|Art|Nr|vs))\.\s*$")
"""A paragraph's number, an initial or a title ends no sentence."""


def _paragraph_starts(text: str) -> list[int]:
    """The character offsets after empty lines or, in a text that has none, after each line."""
    separator = _PARAGRAPH_BREAK if _PARAGRAPH_BREAK.search(text) else _LINE_BREAK
    return [match.end() for match in separator.finditer(text)]


def _sentence_starts(text: str) -> list[int]:
    from icu4py.breakers import SentenceBreaker

    if _PARAGRAPH_BREAK.search(text):  # single line breaks then only wrap lines
        text = _LINE_BREAK.sub(" ", text)
    pieces = list(SentenceBreaker(text, "und"))
    ends = [
        end for piece, end in zip(pieces, accumulate(map(len, pieces)), strict=True) if not _OPEN_ENDED.search(piece)
    ]
    return ends + [
        match.end() for pattern in (_STOP_BEFORE_LOWER_CASE, _THAI_SPACE) for match in pattern.finditer(text)
    ]


def units_of(text: str, unit: Unit, paragraphs: Sequence[int] | None = None) -> np.ndarray:
    """Number each word's unit, from 0. For a text that shows no paragraphs, `paragraphs` gives their first words."""
    text = normalise(text)
    starts = np.array([start for start, _ in word_spans(text)], int)
    if unit in ("token", "word"):
        return np.arange(len(starts))
    first_words = list(starts.searchsorted(_paragraph_starts(text)) if paragraphs is None else paragraphs)
    first_words += list(starts.searchsorted(_sentence_starts(text))) if unit == "sentence" else []
    return np.isin(np.arange(len(starts)), [first for first in first_words if first]).cumsum()


def in_units(tokens: Tokens, text: str, unit: Unit, paragraphs: Sequence[int] | None = None) -> Tokens:
    return tokens if unit == "token" else replace(tokens, units=units_of(text, unit, paragraphs))
