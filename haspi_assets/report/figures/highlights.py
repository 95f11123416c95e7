"""Example texts with each word coloured by its attribution. A picture, so that no text can act as markup."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from haspi_assets.encoding.words import split_words
from haspi_assets.explain.explanation import MOSTLY_NOISE
from haspi_assets.report.figures.basic import BLUE, GREY, ORANGE
from haspi_assets.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _WORDS, _LONGEST_WORD = 76, 45, 30
_CHARACTER_INCHES, _LINE_INCHES = 8 / 90, 0.24  # DejaVu Sans Mono at 10 points is 8 pixels wide at 90 dpi
Piece = tuple[int, int, str, float | None]
"""Line, column, text, and its value from −1 to 1; None for a caption."""


def _lay_out(row: dict[str, Any], text: str, line: int) -> list[Piece]:
    words, values = split_words(text), np.asarray(row["word_values"])
    scale = float(np.abs(values).max(initial=0)) or 1.0
    # Of a long text, the stretch around its strongest word.
    first = max(0, min(int(np.abs(values).argmax()) - _WORDS // 2, len(values) - _WORDS)) if len(values) else 0
    shown = [(words[index], value / scale) for index, value in zip(row["word_indices"], values, strict=True)][
        first : first + _WORDS
    ]
    caption = f"{row['label']}: score {row['score']:.2f}, document {row['doc_id']}"
    if row["error"] >= MOSTLY_NOISE:
        caption = f"Mostly noise. {caption}"
    if len(shown) < len(words):
        caption += " (excerpt)"
    pieces: list[Piece] = [(line, 0, printable(caption)[:_COLUMNS], None)]
    column = _COLUMNS
    for word, value in shown:
        word = printable(word)[:_LONGEST_WORD]
        if column + len(word) > _COLUMNS:
            line, column = line + 1, 0
        pieces.append((line, column, word, float(value)))
        column += len(word) + 1
    return pieces


def highlighted_examples(explanations: pd.DataFrame, documents: pd.DataFrame) -> "Figure":
    """The three documents with the highest scores and the one with the lowest."""
    from matplotlib.colors import to_rgba
    from matplotlib.figure import Figure

    ranked = explanations.sort_values("score", ascending=False).drop_duplicates("doc_id")
    texts = documents.set_index("doc_id")["text"]
    pieces: list[Piece] = [(0, 0, "raises the score", 0.8), (0, 18, "lowers it", -0.8)]
    for row in pd.concat([ranked.head(3), ranked.iloc[3:].tail(1)]).to_dict("records"):
        pieces += _lay_out(row, texts[row["doc_id"]], pieces[-1][0] + 2)
    figure = Figure(figsize=((_COLUMNS + 3) * _CHARACTER_INCHES, (pieces[-1][0] + 2) * _LINE_INCHES))
    for line, column, text, value in pieces:
        style: dict[str, Any] = {"color": GREY}
        if value is not None:
            colour = to_rgba(ORANGE if value > 0 else BLUE, 0.6 * abs(value))
            style = {"bbox": {"facecolor": colour, "edgecolor": "none", "pad": 1.5}}
        x, y = (column + 1.5) * _CHARACTER_INCHES, figure.get_figheight() - (line + 1) * _LINE_INCHES
        figure.text(
            x, y, text, transform=figure.dpi_scale_trans, family="monospace", size=10, parse_math=False, **style
        )
    return figure
