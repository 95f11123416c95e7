"""Keeping users' text as text."""

import re
import unicodedata

# Control characters other than tab and newline, and the overrides that reorder what follows them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SHORT_WIDTH = 40


def is_short(value: str) -> bool:
    """Whether a value can pass for a category or a word, and so be quoted where texts are left out.

    A Chinese, Japanese or Korean character counts twice, as it says more than a letter.
    """
    return len(value) <= SHORT_WIDTH and len(value) + sum(map(_is_wide, value)) <= SHORT_WIDTH


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written out, as in \\x1b."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spreadsheet_safe(text: str) -> str:
    """The text behind an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
