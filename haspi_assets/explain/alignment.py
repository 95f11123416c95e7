"""Another tool's words or word pieces, laid over a document's text and so over the model's tokens."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from haspi_assets.encoding.tokens import Tokens

_SPECIAL = re.compile(r"|\[(CLS|SEP|PAD)\]|</?s>|<(pad|bos|eos|cls|sep)>|<\|[\w-]+\|>")
_UNKNOWN = ("[UNK]", "<unk>")
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTED} | {
    chr(256 + number): byte for number, byte in enumerate(byte for byte in range(256) if byte not in _PRINTED)
}
"""The alphabet of byte-level tokenizers, in which a space is Ġ."""


class MisalignedError(Exception):
    """The message completes a sentence whose subject is a row's words."""

    def __init__(self, message: str, reached: int = 0) -> None:
        super().__init__(message)
        self.reached = reached
        """How far into the text the pieces fitted."""


@dataclass
class _Piece:
    text: str
    value: float


def token_values(tokens: Tokens, pieces: Sequence[str], values: Sequence[float]) -> np.ndarray:
    """Each token's value. A piece's value is shared equally by the tokens that hold its characters.

    The pieces have to spell, in order, all that the model reads. Only case, accents and white space may differ, and
    punctuation and symbols may be left out.
    """
    given = list(map(_Piece, pieces, values))
    unmarked = [piece for piece in given if not _SPECIAL.fullmatch(piece.text)]
    # A text may itself hold "<s>" or "##", so what is written is tried before what it may stand for.
    attempts = [(_plain, given), *((spelling, unmarked) for spelling in _SPELLINGS)]
    errors = []
    for spelling, own in attempts:
        try:
            return _shares(tokens, list(_decoded([piece for piece in own if piece.text], spelling)))
        except MisalignedError as error:
            errors.append(error)
    raise max(reversed(errors), key=lambda error: error.reached)


def _plain(piece: str) -> bytes:
    return piece.encode(errors="replace")


def _word_piece(piece: str) -> bytes:
    return _plain(re.sub(r"^##(?=.)|(?<=.)(@@|</w>)$", "", piece))


def _sentence_piece(piece: str) -> bytes:
    return bytes.fromhex(piece[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", piece) else _plain(piece.replace("▁", " "))


def _byte_level(piece: str) -> bytes:
    return bytes(map(_BYTE_OF.__getitem__, piece)) if _BYTE_OF.keys() >= set(piece) else _plain(piece)


_SPELLINGS = (_byte_level, _sentence_piece, _word_piece, _plain)


def _decoded(pieces: Sequence[_Piece], spelling: Callable[[str], bytes]) -> Iterator[_Piece]:
    """The pieces as text. White space, and the first bytes of a character, join the piece that follows."""
    pending, value = b"", 0.0
    for piece in pieces:
        pending, value = pending + spelling(piece.text), value + piece.value
        try:
            text = pending.decode().strip()
        except UnicodeDecodeError:
            continue
        if text:
            yield _Piece(text, value)
            pending, value = b"", 0.0
    if pending.strip():
        raise MisalignedError("end within a character")
    yield _Piece("", value)


def _folded(text: str) -> str:
    """Without what tokenizers change or drop: case, accents, white space and invisible characters."""
    return "".join(
        character
        for character in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        if not character.isspace() and unicodedata.category(character) not in ("Mn", "Cc", "Cf")
    )


def _shares(tokens: Tokens, pieces: Sequence[_Piece]) -> np.ndarray:
    shares = np.zeros(len(tokens))
    for piece, (start, end) in zip(pieces, _spans(tokens, pieces), strict=True):
        if (held := tokens.overlapping(start, end)).any():
            shares[held] += piece.value / held.sum()
        elif piece.value and start < end and tokens.full_length > len(tokens):
            raise MisalignedError(
                f"give a value to {piece.text!r:.40}, which the model does not read here. "
                "Give the study the `max_length` and `truncation` that the tool used",
                len(tokens.text) + 1,
            )
    return shares


def _spans(tokens: Tokens, pieces: Sequence[_Piece]) -> list[tuple[int, int]]:
    """Where each piece starts and ends in the text."""
    text, folded = tokens.text, list(map(_folded, tokens.text))
    letters, offsets = "".join(folded), [offset for offset, own in enumerate(folded) for _ in own]
    keys = [_folded(piece.text) for piece in pieces]
    spans, at = [], 0
    for piece, key, next_key in zip(pieces, keys, [*keys[1:], ""], strict=True):
        if piece.text in _UNKNOWN and not letters.startswith(key, at) and at < len(letters):
            end = at + 1  # it stands for the rest of a word, up to the next piece
            while end < len(letters) and not any(map(str.isspace, text[offsets[end - 1] : offsets[end]])):
                if next_key and letters.startswith(next_key, end):
                    break
                end += 1
        else:
            while at < len(letters) and not letters.startswith(key, at) and not letters[at].isalnum():
                at += 1
            if not letters.startswith(key, at):
                offset = offsets[at] if at < len(letters) else len(text)
                there = f"goes on with {text[offset : offset + 30]!r}" if text[offset:] else "has ended"
                raise MisalignedError(
                    f"have {piece.text!r:.40} where the text {there}. "
                    "They have to be all of that document's words, in their order",
                    offset,
                )
            end = at + len(key)
        # A piece that is only an accent or closing white space belongs to the character before it.
        spans.append((offsets[min(at, end - 1)], offsets[end - 1] + 1) if end else (0, 0))
        at = end
    for offset in (offset for offset, letter in zip(offsets[at:], letters[at:], strict=True) if letter.isalnum()):
        if tokens.overlapping(offset, offset + 1).any():
            raise MisalignedError(
                f"end before {text[offset : offset + 30]!r}, which the model reads. "
                "If the tool cut the text, give the study the same `max_length`",
                offset,
            )
    return spans
