"""An explanation of one document, by token and by word."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from haspi_assets.encoding.tokens import SPECIAL, Tokens

UNSTABLE, MOSTLY_NOISE = 0.25, 0.5
"""Errors. All zeros would have one of 1."""

COLUMNS = [
    *("doc_id", "label", "score", "base_value", "residual", "evaluations", "completeness_error", "instability"),
    *("word_indices", "word_values", "special_value", "importance", "error"),
]


@dataclass(frozen=True)
class Explanation:
    tokens: Tokens
    values: np.ndarray
    """One row a token, one column a label."""
    score: np.ndarray
    base_value: np.ndarray
    evaluations: int
    instability: str | None = None
    """Why the estimate should not be trusted, if there is a reason."""
    completeness_error: np.ndarray | None = None
    """For each label, how far an integral of gradients misses the change that it should add up to."""
    ranking: np.ndarray | None = None
    """Replaces the importance that would follow from the values."""
    error: np.ndarray | None = None
    """For each label, the values' estimated squared error over their squared size. None where nothing was sampled."""

    @classmethod
    def of_content(
        cls, tokens: Tokens, values: np.ndarray, score: np.ndarray, base_value: np.ndarray, evaluations: int
    ) -> "Explanation":
        """From the values of its units. A unit's words share its value equally, and a word's tokens the word's."""
        spread = np.zeros((len(tokens), len(score)))
        if tokens.units is not None and np.ndim(values) == 2:
            _, first, word, pieces = np.unique(tokens.word_index[tokens.content], True, True, True)
            values = (
                values[tokens.players] / (np.bincount(tokens.players[first])[tokens.players] * pieces[word])[:, None]
            )
        spread[tokens.content] = values
        return cls(tokens, spread, score, base_value, evaluations)

    @property
    def importance(self) -> np.ndarray:
        """What faithfulness ranks the units by: the mean absolute value over the scored labels."""
        if self.ranking is not None:
            return self.ranking
        scored = ~np.isnan(self.score)
        return np.abs(self.by_unit()[:, scored]).sum(axis=1) / max(scored.sum(), 1)

    def by_unit(self) -> np.ndarray:
        sums = np.zeros((self.tokens.n_players, self.values.shape[1]))
        np.add.at(sums, self.tokens.players, self.values[self.tokens.content])
        return sums

    @property
    def worst_error(self) -> float:
        return 0.0 if self.error is None else float(np.max(self.error[~np.isnan(self.score)], initial=0))

    def with_error(self, error: np.ndarray | None) -> "Explanation":
        """Flagged if that is large."""
        found = replace(self, error=error)
        if (worst := found.worst_error) <= UNSTABLE:
            return found
        kind = "mostly noise" if worst >= MOSTLY_NOISE else "noisy"
        return replace(found, instability=f"{kind}: an error of {worst:.2g} for {self.tokens.n_players:,} units")

    def by_word(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the words that the model read, their values, and the special tokens' share."""
        in_word = self.tokens.word_index != SPECIAL
        words, inverse = np.unique(self.tokens.word_index[in_word], return_inverse=True)
        sums = np.zeros((len(words), self.values.shape[1]))
        np.add.at(sums, inverse, self.values[in_word])
        return words, sums, self.values[~in_word].sum(axis=0)

    def settle_single_word(self) -> "Explanation":
        """With one word or none there is nothing to estimate: all of score − base is that word's."""
        content = self.tokens.content
        if len(set(self.tokens.word_index[content])) > 1:
            return self
        values = np.zeros_like(self.values)
        if len(content):
            own = self.values[content]
            values[content] = own + (self.score - self.base_value - own.sum(axis=0)) / len(content)
        return replace(self, values=values, instability=None, error=None)


def generator_for(tokens: Tokens, purpose: str) -> np.random.Generator:
    """Seeded by the document alone, so that its explanation does not depend on what is explained beside it."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), zlib.crc32(tokens.ids.tobytes())])


def explanation_rows(explained: Iterable[tuple[str, Explanation]], labels: Sequence[str]) -> pd.DataFrame:
    """Rows of the table `explanations`, from (doc_id, explanation). A label with no score has none.

    A document's first row also holds its tokens' importance, for faithfulness.
    """
    rows = []
    for doc_id, explanation in explained:
        words, values, special = explanation.by_word()
        importance, errors = explanation.importance.astype(np.float32), explanation.completeness_error
        for place, column in enumerate(np.flatnonzero(~np.isnan(explanation.score)).tolist()):
            stored = values[:, column].astype(np.float32)
            score, base = float(explanation.score[column]), float(explanation.base_value[column])
            residual = score - base - stored.sum(dtype=np.float64) - special[column]
            quality = (explanation.evaluations, np.nan if errors is None else errors[column], explanation.instability)
            error = np.nan if explanation.error is None else explanation.error[column]
            shares = (words.astype(np.int32), stored, float(special[column]), None if place else importance)
            rows.append((doc_id, labels[column], score, base, residual, *quality, *shares, error))
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"doc_id": "str", "label": "str", "instability": "str", "residual": float, "error": float}
    )


def unit_importance(rows: pd.DataFrame, tokens: Tokens) -> np.ndarray:
    """From one document's stored rows, whatever unit they were made in."""
    assert tokens.units is not None
    players = np.unique(tokens.units[rows["word_indices"].iloc[0].astype(int)], return_inverse=True)[1]
    return np.asarray(np.mean([abs(np.bincount(players, values)) for values in rows["word_values"]], axis=0))
