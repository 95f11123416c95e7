"""Errors that reach the user as a message rather than a traceback."""

import difflib
from collections.abc import Iterable

from warehouse.errors import InputError

__all__ = ["CellError", "InputError", "suggestion"]


class CellError(Exception):
    """A cell could not be built from valid input. Exit status 1."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    known = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none."
