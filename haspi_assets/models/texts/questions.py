"""What a server is asked about a text for one label, and how its reply is read."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from haspi_assets.tables.cells import canonical, number_of, verdict_in
from haspi_assets.tables.paths import EVERY, values_at

WHOLE_REPLY = "."


class Reading(NamedTuple):
    score: float = math.nan
    """NaN where the reply is none of the answers."""
    share: float = math.nan


class UnreadableError(Exception):
    """The reply lacks the place where its verdict should be. The message completes "the reply has"."""


@dataclass(frozen=True)
class Question(ABC):
    request: Any
    """The JSON body, with `{text}` in it."""

    @abstractmethod
    def read(self, reply: str) -> Reading: ...

    @abstractmethod
    def why_none(self, reply: str) -> str:
        """Sentences on a reply that can be read, and has no verdict."""

    def plainer(self, body: Any, problem: str) -> Any:
        """A body that asks for less, where that is what the server's refusal is about. Otherwise None."""
        return None


def filled(template: Any, text: str) -> Any:
    """Put the text in place of `{text}` in the values of a JSON document, so that its quotes and braces stay text."""
    if isinstance(template, dict):
        return {key: filled(value, text) for key, value in template.items()}
    if isinstance(template, list):
        return [filled(value, text) for value in template]
    return template.replace("{text}", text) if isinstance(template, str) else template


def parsed(reply: str) -> Any:
    """What a reply's JSON holds, or the reply itself if it is plain text."""
    try:
        return json.loads(reply)
    except (ValueError, RecursionError):
        return reply


def read_verdict(said: Any, answers: Sequence[str]) -> Reading:
    """1 for the first of the answers, and 0 for another. Anything else is no verdict."""
    verdict, known = canonical(verdict_in(said)), list(map(canonical, answers))
    return Reading(float(verdict == known[0])) if verdict in known else Reading()


@dataclass(frozen=True)
class AtPath(Question):
    """A reply that has a number, or one of the `answers`, at a path."""

    path: str
    answers: Sequence[str] | None

    def _value(self, reply: str) -> Any:
        found = [parsed(reply)] if self.path == WHOLE_REPLY else values_at(parsed(reply), self.path)
        if len(found) > 1 and EVERY in self.path.split("."):
            raise UnreadableError(f"{len(found)} values at {self.path}, where `scores` needs one")
        if not found or isinstance(found[0], list | dict | None):
            raise UnreadableError(f"no {'verdict' if self.answers else 'number'} at {self.path}")
        return found[0]

    def read(self, reply: str) -> Reading:
        value = self._value(reply)
        if self.answers:
            return read_verdict(value, self.answers)
        if (number := number_of(canonical(verdict_in(value)))) is None:
            advice = " (for a verdict in words, give `answers`)" if isinstance(value, str) else ""
            raise UnreadableError(f"no number at {self.path}{advice}")
        return Reading(number)

    def why_none(self, reply: str) -> str:
        return f"It says {self._value(reply)!r:.200}, whose first line is none of the `answers`."
