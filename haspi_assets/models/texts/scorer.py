"""Calling somebody else's model in batches, and naming the document where it goes wrong."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from haspi_assets.errors import CellError, InputError
from haspi_assets.models.texts.answers import Answering, Answers, NoVerdictError
from haspi_assets.models.texts.outputs import OutputError, Wanted, score_matrix
from haspi_assets.progress import Progress, silent

_TRIED_FIRST = 20
"""A model that has no verdict for any of so many texts is refused before the others are paid for."""


class TextError(CellError):
    """A function's own report that it has no score for one text."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


def _describe(texts: Sequence[str], ids: Sequence[Any], text: str) -> str:
    return f"document {ids[list(texts).index(text)]}" if len(ids) else f"the text {text[:80]!r}"


@dataclass(frozen=True)
class Scorer:
    name: str
    """What messages call the model."""
    function: Callable[[list[str]], Any]
    wanted: Wanted
    batch_size: int = 64

    def __call__(self, texts: Sequence[str], ids: Sequence[Any] = (), progress: Progress = silent) -> np.ndarray:
        """Score texts × labels, with NaN for a label that the model does not score and for a text without a verdict."""
        return self.answers(texts, ids, progress).scores

    def answers(self, texts: Sequence[str], ids: Sequence[Any] = (), progress: Progress = silent) -> Answers:
        """The scores, with what else is known of each."""
        answers = self._asked(texts, ids, progress)
        if isinstance(self.function, Answering):
            answers.scores[answers.shares < self.function.min_share] = np.nan
        return answers

    def every_score(self, texts: Sequence[str]) -> np.ndarray:
        """Scores for an explainer, which cannot do with a gap. Answers that hold little still give their ratio."""
        self.refuse_gaps(scores := self._asked(texts, (), silent).scores, texts)
        return scores

    def refuse_gaps(self, scores: np.ndarray, texts: Sequence[str]) -> None:
        if isinstance(self.function, Answering):
            for row, column in np.argwhere(np.isnan(scores[:, self._columns(self.function)]))[:1]:
                why = self.function.why_none(texts[row], self.function.labels[column])
                raise NoVerdictError(
                    f"{self.name} has no verdict for the text {texts[row][:80]!r}, which the explainer needs. {why}"
                )

    def scored_labels(self, texts: Sequence[str], ids: Sequence[Any]) -> list[str]:
        """The labels that the model scores, from as few of these texts as show that it works."""
        [first] = self(texts[:1], ids[:1])
        if not isinstance(self.function, Answering):
            return [label for label, score in zip(self.wanted.labels, first, strict=True) if not np.isnan(score)]
        if np.isnan(first[self._columns(self.function)]).any():
            step = max(1, len(texts) // _TRIED_FIRST)
            texts, ids = texts[::step][:_TRIED_FIRST], ids[::step][:_TRIED_FIRST]
            self.require_verdicts(self.answers(texts, ids), texts, ids, is_sample=True)
        return list(self.function.labels)

    def require_verdicts(
        self, answers: Answers, texts: Sequence[str], ids: Sequence[Any], *, is_sample: bool = False
    ) -> None:
        """Refuse a model that has no verdict for any of the texts, or whose answers hold too little for most."""
        if not isinstance(function := self.function, Answering):
            return
        for label, column in zip(function.labels, self._columns(function), strict=True):
            scores, shares = answers.scores[:, column], answers.shares[:, column]
            is_low = shares < function.min_share
            if is_low.all() if is_sample else is_low.mean() > 0.5:
                row = int(np.argsort(shares)[is_low.sum() // 2])
                problem = (
                    f"the answers for {label} hold less than `min_answer_share` ({function.min_share:g}) of its "
                    f"probability for {is_low.sum():,} of {len(texts):,} texts. They hold {shares[row]:.2g}"
                )
            elif np.isnan(scores).all():
                row, problem = 0, f"none of {len(texts):,} texts has a verdict for {label}. Take the reply"
            else:
                continue
            where = _describe(texts, ids, texts[row])
            raise InputError(f"{self.name}: {problem} for {where}. {function.why_none(texts[row], label)}")

    def _columns(self, function: Answering) -> list[int]:
        return [list(self.wanted.labels).index(label) for label in function.labels]

    def _asked(self, texts: Sequence[str], ids: Sequence[Any], progress: Progress) -> Answers:
        """Equal texts are scored once."""
        codes, unique_texts = pd.factorize(np.array(texts, object))
        describe = partial(_describe, texts, ids)
        found = np.full((len(Answers._fields), len(unique_texts), len(self.wanted.labels)), np.nan)
        for start in range(0, len(unique_texts), self.batch_size):
            batch = unique_texts[start : start + self.batch_size].tolist()
            rows, output = slice(start, start + len(batch)), self._batch(batch, describe)
            if isinstance(self.function, Answering):
                found[:, rows, self._columns(self.function)] = output
            else:
                found[0, rows] = self._finite(output, batch, describe)
            progress(rows.stop, len(unique_texts), "documents")
        is_missing = np.isnan(found[0]) & ~np.isnan(found[0]).all(axis=0)
        if is_missing.any() and not isinstance(self.function, Answering):
            raise InputError(f"{self.name} left out a class for {describe(unique_texts[is_missing.any(axis=1)][0])}.")
        return Answers(*found[:, codes])

    def _batch(self, texts: list[str], describe: Callable[[str], str]) -> Any:
        try:
            return self._output(texts)
        except TextError as error:
            raise CellError(f"{self.name} gave no score for {describe(error.text)}: {error}") from None
        except (InputError, CellError):
            raise
        except Exception as error:
            self._blame(texts, error, describe)

    def _finite(self, scores: np.ndarray, texts: list[str], describe: Callable[[str], str]) -> np.ndarray:
        if (not_finite := ~np.isfinite(np.ma.filled(scores, 0))).any():
            row, column = np.argwhere(not_finite)[0]
            raise InputError(
                f"{self.name} returned {scores[row, column]} for {describe(texts[row])}, which is no score."
            )
        return np.asarray(np.ma.filled(scores, np.nan))

    def _output(self, texts: list[str]) -> Any:
        output = self.function(list(texts))  # a copy, which it may sort or empty
        try:
            return output if isinstance(self.function, Answering) else score_matrix(output, len(texts), self.wanted)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _blame(self, texts: list[str], error: Exception, describe: Callable[[str], str]) -> NoReturn:
        """Raise an error that names the failing texts, found by halving the batch for as long as a half fails too."""
        for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]) if len(texts) > 1 else ():
            try:
                self._output(half)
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
