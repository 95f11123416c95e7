"""Models that are asked about each text, and may leave one without a verdict: language models and servers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from haspi_assets.errors import InputError


class NoVerdictError(InputError):
    """An explainer needs the score of a text that has none."""


class Answers(NamedTuple):
    """Three arrays of texts × labels."""

    scores: np.ndarray
    """NaN where there is no verdict."""
    shares: np.ndarray
    """The share of the model's probability that the label's answers hold. NaN where that is not known."""
    is_cut: np.ndarray
    """1 where `max_characters` cut the text, or else 0. NaN without that key."""


class Answering(ABC):
    """A function of texts whose NaN is a row without a verdict. From any other function, NaN is a fault."""

    labels: Sequence[str]
    min_share: float = 0
    """A text whose answers hold less of the probability has no verdict, though their ratio is still a number."""

    @abstractmethod
    def __call__(self, texts: list[str]) -> Answers: ...

    @abstractmethod
    def why_none(self, text: str, label: str) -> str:
        """Sentences that show what the model says to this text in place of a verdict, and name the keys that help."""
