"""Words, which attributions and rationales refer to: the runs between white space, or in Chinese, Japanese, Thai and
other scripts without spaces, ICU's words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

_WORD = re.compile(r"\S+")
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_SCRIPTS = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f{_HAN}"
"""Thai, Lao, Myanmar, Khmer, kana and Han."""
UNSPACED = re.compile(f"[{_SCRIPTS}]")
_LETTER = rf"[^\W{_SCRIPTS}]"
"""A letter that continues a word in a script with spaces."""


def normalise(text: str) -> str:
    """The text as encoders read it. Word positions are those of the original."""
    return unicodedata.normalize("NFC", text).strip()


def is_unspaced(text: str) -> bool:
    """Whether scripts without spaces make up a fifth of the text. A spaced text keeps its words, whatever it quotes."""
    if text.isascii() or not UNSPACED.search(text):
        return False
    text = normalise(text)
    return 5 * len(UNSPACED.findall(text)) >= len("".join(text.split()))


@lru_cache(maxsize=8)
def _boundaries(text: str) -> list[int]:
    from icu4py.breakers import WordBreaker

    # From the pieces' lengths, since ICU counts in UTF-16.
    return [0, *accumulate(map(len, WordBreaker(text, "und")))]


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends. Punctuation stays with the word before it, in every script.

    A text in a script without spaces must be normalised first.
    """
    if not is_unspaced(text):
        return [match.span() for match in _WORD.finditer(text)]
    cuts = {
        offset
        for offset in _boundaries(text)[1:-1]
        if UNSPACED.match(text, offset) or (text[offset].isalnum() and UNSPACED.match(text, offset - 1))
    }
    spans: list[tuple[int, int]] = []
    for run in _WORD.finditer(text):
        edges = [run.start(), *(offset for offset in range(run.start() + 1, run.end()) if offset in cuts), run.end()]
        spans += pairwise(edges)
    return spans


def split_words(text: str) -> list[str]:
    if not is_unspaced(text):
        return _WORD.findall(text)
    text = normalise(text)
    return [text[start:end] for start, end in word_spans(text)]


def word_ends(text: str) -> list[int]:
    return [end for _, end in word_spans(text)]


def term_of(word: str) -> str:
    """The word in lower case without punctuation."""
    return "".join(char for char in normalise(word).lower() if unicodedata.category(char)[0] != "P")


def keyword_pattern(words: Sequence[str]) -> re.Pattern[str]:
    """A pattern for any of the words, whole and in any letter case. For scripts without spaces, see `stands_alone`."""
    choices: dict[tuple[bool, bool], list[str]] = {}
    for word in filter(None, map(normalise, words)):
        edges = not UNSPACED.match(word[0]), not UNSPACED.match(word[-1])
        choices.setdefault(edges, []).append(r"\s+".join(map(re.escape, word.split())))
    parts = []
    for (starts_spaced, ends_spaced), alternatives in choices.items():
        no_letter_before = f"(?<!{_LETTER})" if starts_spaced else ""
        no_letter_after = f"(?!{_LETTER})" if ends_spaced else ""
        parts.append(f"{no_letter_before}(?:{'|'.join(alternatives)}){no_letter_after}")
    return re.compile(f"(?:{'|'.join(parts)})", re.IGNORECASE)


def stands_alone(match: re.Match[str]) -> bool:
    """False where a keyword is only the end of one word and the start of the next. ICU may join it to a neighbour."""
    if not UNSPACED.search(match[0]):
        return True
    cuts, (start, end) = _boundaries(match.string), match.span()
    return start in cuts or end in cuts or not any(start < cut < end for cut in cuts)


def keyword_matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    return filter(stands_alone, pattern.finditer(text))
