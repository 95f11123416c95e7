"""Calling somebody else's model in batches, and naming the document where it goes wrong."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from haspi_assets.errors import CellError, InputError
from haspi_assets.models.texts.outputs import OutputError, Wanted, score_matrix
from haspi_assets.progress import Progress, silent


class TextError(CellError):
    """A function's own report that it has no score for one text."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


@dataclass(frozen=True)
class Scorer:
    name: str
    """What messages call the model."""
    function: Callable[[list[str]], Any]
    wanted: Wanted
    batch_size: int = 64

    def __call__(self, texts: Sequence[str], ids: Sequence[Any] = (), progress: Progress = silent) -> np.ndarray:
        """Score texts × labels, with NaN for a label that the model does not score. Equal texts are scored once."""
        codes, unique_texts = pd.factorize(np.array(texts, object))

        def describe(text: str) -> str:
            return f"document {ids[list(texts).index(text)]}" if len(ids) else f"the text {text[:80]!r}"

        parts = [np.empty((0, len(self.wanted.labels)))]
        for start in range(0, len(unique_texts), self.batch_size):
            parts.append(self._batch(unique_texts[start : start + self.batch_size].tolist(), describe))
            progress(start + len(parts[-1]), len(unique_texts), "documents")
        scores = np.concatenate(parts)
        is_missing = np.isnan(scores) & ~np.isnan(scores).all(axis=0)
        rows = np.flatnonzero(is_missing.any(axis=1))
        if len(rows):
            raise InputError(f"{self.name} left out a class for {describe(unique_texts[rows[0]])}.")
        return scores[codes]

    def _batch(self, texts: list[str], describe: Callable[[str], str]) -> np.ndarray:
        try:
            scores = self._scores(texts)
        except TextError as error:
            raise CellError(f"{self.name} gave no score for {describe(error.text)}: {error}") from None
        except (InputError, CellError):
            raise
        except Exception as error:
            self._blame(texts, error, describe)
        if (not_finite := ~np.isfinite(np.ma.filled(scores, 0))).any():
            row, column = np.argwhere(not_finite)[0]
            raise InputError(
                f"{self.name} returned {scores[row, column]} for {describe(texts[row])}, which is no score."
            )
        return np.asarray(np.ma.filled(scores, np.nan))

    def _scores(self, texts: list[str]) -> np.ndarray:
        output = self.function(list(texts))  # a copy, which it may sort or empty
        try:
            return score_matrix(output, len(texts), self.wanted)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _blame(self, texts: list[str], error: Exception, describe: Callable[[str], str]) -> NoReturn:
        """Raise an error that names the failing texts, found by halving the batch for as long as a half fails too."""
        for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]) if len(texts) > 1 else ():
            try:
                self._scores(half)
            except Exception as half_error:
                self._blame(half, half_error, describe)
        where = f"{len(texts)} texts, from {describe(texts[0])}" if len(texts) > 1 else describe(texts[0])
        if isinstance(error, OutputError):
            raise InputError(f"{self.name} {error}, at {where}.") from None
        file = self.name.rpartition(":")[0]
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if file and frame.filename.endswith(file)
        ]
        line = f" in line {lines[-1]}" if lines else ""
        raise InputError(f"{self.name} failed{line} on {where}: {type(error).__name__}: {error}") from error
