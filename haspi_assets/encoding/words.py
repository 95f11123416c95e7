"""Words: the runs of text between white space, which attributions and rationales refer to."""

import re
import unicodedata
from collections.abc import Sequence

_WORD = re.compile(r"\S+")


def normalise(text: str) -> str:
    """The text as encoders read it. Word positions are those of the original."""
    return unicodedata.normalize("NFC", text).strip()


def split_words(text: str) -> list[str]:
    return _WORD.findall(text)


def word_ends(text: str) -> list[int]:
    return [match.end() for match in _WORD.finditer(text)]


def term_of(word: str) -> str:
    """The word in lower case without punctuation."""
    return "".join(char for char in normalise(word).lower() if unicodedata.category(char)[0] != "P")


def keyword_pattern(words: Sequence[str]) -> re.Pattern[str]:
    """Matches any of the words, whole and in any letter case."""
    choices = (r"\s+".join(map(re.escape, normalise(word).split())) for word in words)
    return re.compile(rf"(?<!\w)(?:{'|'.join(choices)})(?!\w)", re.IGNORECASE)
