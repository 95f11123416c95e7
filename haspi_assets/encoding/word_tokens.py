"""Words as tokens, for a model that only reads texts. A hidden word is left out."""

import hashlib
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from haspi_assets.encoding.tokens import SPECIAL, Reading, Tokeniser, Tokens
from haspi_assets.encoding.words import is_unspaced, word_spans

_NOTHING = 0


@dataclass(frozen=True)
class WordTokeniser(Tokeniser):
    backend: Any = None
    max_length: int = sys.maxsize
    _pieces: dict[int, tuple[str, bool]] = field(default_factory=dict)
    """By id, a word with the space after it, and whether it ends its text."""

    pad_id = mask_id = boundary_id = _NOTHING

    def __call__(self, texts: Sequence[Reading]) -> list[Tokens]:
        return [self._tokens(text if isinstance(text, str) else text[1]) for text in texts]

    def _tokens(self, text: str) -> Tokens:
        text = unicodedata.normalize("NFC", text) if is_unspaced(text) else text
        spans = word_spans(text)
        cuts = [0, *(start for start, _ in spans[1:]), len(text)]
        ids = np.array([self._id(text[start:end], end == len(text)) for start, end in pairwise(cuts)])
        return Tokens(
            ids, np.arange(len(ids)) if spans else np.array([SPECIAL]), np.array(spans or [(0, 0)]), len(ids), text=text
        )

    def _id(self, piece: str, is_last: bool) -> int:
        """A piece's id is a hash of its content, since a document's ids seed its explanation."""
        piece_id = int.from_bytes(hashlib.blake2b(f"{is_last:d}{piece}".encode(), digest_size=7).digest()) + 1
        self._pieces[piece_id] = piece, is_last
        return piece_id

    def text_of(self, ids: np.ndarray) -> str:
        """Join the words with these ids. All of a document's ids give back exactly its text."""
        pieces = [self._pieces[piece_id] for piece_id in ids.tolist() if piece_id != _NOTHING]
        text = "".join(piece for piece, _ in pieces)
        return text if pieces and pieces[-1][1] else text.rstrip()
