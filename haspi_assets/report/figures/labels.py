"""Fitting users' text into a plot."""

import re
import unicodedata
from itertools import accumulate

from haspi_assets.text import printable

FONT_SIZE = 12
_MAX_CHARACTERS = 200
"""Marks and joiners have no width, so a width alone would not bound a label."""
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def _character_width(character: str) -> float:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        ems = 0.0
    elif character in " !'(),./:;I[\\]fijlrt|·":
        ems = 0.3
    elif character in "%@MWmw…—" or unicodedata.east_asian_width(character) in "WF":
        ems = 1.0
    else:
        ems = 0.72 if character.isupper() else 0.57
    return ems * FONT_SIZE


def text_width(text: str) -> float:
    """Estimate the width of a line of text, in pixels."""
    return sum(map(_character_width, text))


def _n_fitting(text: str, width: float) -> int:
    return sum(end <= width for end in accumulate(map(_character_width, text[: _MAX_CHARACTERS // 2])))


def fitted(text: object, width: float) -> str:
    """Return the text as one printable line of about `width` pixels at most.

    A longer text loses its middle, since names often differ only at one end.
    """
    line = _NOT_IN_XML.sub("\ufffd", " ".join(printable(str(text)).split()))
    if len(line) <= _MAX_CHARACTERS and text_width(line) <= width:
        return line
    half = (width - text_width("…")) / 2
    return f"{line[: _n_fitting(line, half)]}…{line[len(line) - _n_fitting(line[::-1], half) :]}"
