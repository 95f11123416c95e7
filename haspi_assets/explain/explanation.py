"""An explanation of one document, by token and by word."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from haspi_assets.encoding.tokens import SPECIAL, Tokens

UNSTABLE, MOSTLY_NOISE = 0.25, 0.5
"""Limits on the relative squared error. Values that are all zero would have an error of 1."""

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
        """Build one from its units' values. A unit's words share its value equally, and a word's tokens the word's."""
        token_values = np.zeros((len(tokens), len(score)))
        if tokens.units is not None and np.ndim(values) == 2:
            _, first_token, word, tokens_per_word = np.unique(
                tokens.word_index[tokens.content], return_index=True, return_inverse=True, return_counts=True
            )
            words_per_unit = np.bincount(tokens.players[first_token])
            values = values[tokens.players] / (words_per_unit[tokens.players] * tokens_per_word[word])[:, None]
        token_values[tokens.content] = values
        return cls(tokens, token_values, score, base_value, evaluations)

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
        """A copy with this error, which is flagged as unstable if the error is large."""
        explanation = replace(self, error=error)
        if (worst := explanation.worst_error) <= UNSTABLE:
            return explanation
        kind = "mostly noise" if worst >= MOSTLY_NOISE else "noisy"
        return replace(explanation, instability=f"{kind}: an error of {worst:.2g} for {self.tokens.n_players:,} units")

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
            word_values = self.values[content]
            values[content] = word_values + (self.score - self.base_value - word_values.sum(axis=0)) / len(content)
        return replace(self, values=values, instability=None, error=None)


def generator_for(tokens: Tokens, purpose: str) -> np.random.Generator:
    """A generator seeded by the document and `purpose` alone, so that no other document changes its explanation."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), zlib.crc32(tokens.ids.tobytes())])


def explanation_rows(explained: Iterable[tuple[str, Explanation]], labels: Sequence[str]) -> pd.DataFrame:
    """Rows of the table `explanations`, from (doc_id, explanation). A label with no score has none.

    A document's first row also holds its tokens' importance, for faithfulness.
    """
    rows = []
    for doc_id, explanation in explained:
        words, values, special = explanation.by_word()
        importance = explanation.importance.astype(np.float32)
        completeness = explanation.completeness_error
        for row_number, column in enumerate(np.flatnonzero(~np.isnan(explanation.score)).tolist()):
            word_values = values[:, column].astype(np.float32)
            score, base = float(explanation.score[column]), float(explanation.base_value[column])
            residual = score - base - word_values.sum(dtype=np.float64) - special[column]
            quality = (
                explanation.evaluations,
                np.nan if completeness is None else completeness[column],
                explanation.instability,
            )
            error = np.nan if explanation.error is None else explanation.error[column]
            shares = (
                words.astype(np.int32),
                word_values,
                float(special[column]),
                importance if row_number == 0 else None,
            )
            rows.append((doc_id, labels[column], score, base, residual, *quality, *shares, error))
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"doc_id": "str", "label": "str", "instability": "str", "residual": float, "error": float}
    )


def unit_importance(rows: pd.DataFrame, tokens: Tokens) -> np.ndarray:
    """Each unit's importance, from one document's stored word values, whatever unit they were computed in."""
    assert tokens.units is not None
    players = np.unique(tokens.units[rows["word_indices"].iloc[0].astype(int)], return_inverse=True)[1]
    return np.asarray(np.mean([abs(np.bincount(players, values)) for values in rows["word_values"]], axis=0))
