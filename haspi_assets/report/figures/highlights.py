"""Example texts with each word coloured by its attribution. A picture, so that no text can act as markup."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from haspi_assets.encoding.words import split_words
from haspi_assets.explain.explanation import MOSTLY_NOISE
from haspi_assets.report.figures.labels import FONT_SIZE, fitted, text_width
from haspi_assets.report.figures.layers import Chart, hidden_axis, layer, numbers, plot
from haspi_assets.report.look import BLUE, ORANGE

_MAX_WORDS = 45
_WIDTH, _LINE_HEIGHT, _MAX_WORD_WIDTH, _WORD_PADDING, _WORD_GAP = 600, 22, 220, 2, 2  # in pixels


class _Word(NamedTuple):
    text: str
    attribution: float
    """From −1 to 1, relative to the strongest word of its document."""
    line: int
    left: float
    right: float


def _excerpt(explanation: dict[str, Any], document_words: list[str]) -> list[tuple[str, float]]:
    """Return the stretch of words around the strongest one, each with its attribution relative to that word's."""
    values = np.nan_to_num(numbers(explanation["word_values"]))
    if not len(values):
        return []
    strongest = int(np.abs(values).argmax())
    first = max(0, min(strongest - _MAX_WORDS // 2, len(values) - _MAX_WORDS))
    shown = slice(first, first + _MAX_WORDS)
    words = [document_words[index] for index in explanation["word_indices"][shown]]
    return list(zip(words, values[shown] / (abs(values[strongest]) or 1.0), strict=True))


def _caption(explanation: dict[str, Any], *, is_excerpt: bool) -> str:
    score, error = numbers([explanation["score"], explanation["error"]])
    caption = f"{fitted(explanation['label'], _MAX_WORD_WIDTH)}: score {score:.2f}, document {explanation['doc_id']}"
    if error >= MOSTLY_NOISE:
        caption = f"Mostly noise. {caption}"
    return fitted(f"{caption} (excerpt)" if is_excerpt else caption, _WIDTH)


def _wrapped(attributions: list[tuple[str, float]], line: int) -> list[_Word]:
    """Place the words from left to right, on `line` and as many further lines as they need."""
    placed, left = [], 0.0
    for word, attribution in attributions:
        text = fitted(word, _MAX_WORD_WIDTH)
        width = text_width(text) + 2 * _WORD_PADDING
        if left + width > _WIDTH:
            line, left = line + 1, 0.0
        placed.append(_Word(text, attribution, line, left, left + width))
        left += width + _WORD_GAP
    return placed


def _boxes(words: pd.DataFrame, colour: str) -> Chart:
    corners = {"x": words["left"], "x2": words["right"], "y": words["line"] - 0.42, "y2": words["line"] + 0.42}
    boxes = layer({"type": "rect", "color": colour}, opacity=0.6 * words["attribution"].abs(), **corners)
    boxes["encoding"]["opacity"]["scale"] = None
    return boxes


def highlighted_examples(explanations: pd.DataFrame, documents: pd.DataFrame) -> Chart:
    """Show the three documents with the highest scores and the one with the lowest."""
    ranked = explanations.sort_values("score", ascending=False).drop_duplicates("doc_id")
    texts = documents.set_index("doc_id")["text"]
    placed = _wrapped([("raises the score", 0.8), ("lowers it", -0.8)], line=0)
    captions: dict[int, str] = {}
    last_line = 0
    for explanation in pd.concat([ranked.head(3), ranked.iloc[3:].tail(1)]).to_dict("records"):
        document_words = split_words(texts[explanation["doc_id"]])
        excerpt, caption_line = _excerpt(explanation, document_words), last_line + 2
        captions[caption_line] = _caption(explanation, is_excerpt=len(excerpt) < len(document_words))
        placed += _wrapped(excerpt, caption_line + 1)
        last_line = max(caption_line, placed[-1].line)

    words = pd.DataFrame(placed)
    text = {"type": "text", "fontSize": FONT_SIZE}
    layers = [
        _boxes(words[words["attribution"] > 0], ORANGE),
        _boxes(words[words["attribution"] < 0], BLUE),
        layer(text, words["text"], x=(words["left"] + words["right"]) / 2, y=words["line"]),
        layer(text | {"align": "left", "x": _WORD_PADDING, "opacity": 0.65}, captions.values(), y=list(captions)),
    ]
    return plot(
        layers, hidden_axis(0, _WIDTH), hidden_axis(last_line + 0.5, -0.5), _WIDTH, _LINE_HEIGHT * (last_line + 1)
    )
