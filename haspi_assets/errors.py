"""Errors that reach the user as a message rather than a traceback."""

import difflib
import re
import traceback
from collections.abc import Iterable

from warehouse.errors import InputError

__all__ = ["CellError", "InputError", "is_full_disk", "suggestion"]


class CellError(Exception):
    """A cell could not be built from valid input. Exit status 1."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    known = list(choices)
    by_lower_case = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none."


def is_full_disk(error: BaseException) -> bool:
    """SQLite, DuckDB, Arrow and safetensors each wrap the system's error in one of their own."""
    causes = "".join(traceback.format_exception(error, limit=0))
    return bool(
        re.search("No space left on device|Disk quota exceeded|database or disk is full|disk I/O error", causes)
    )
