"""An explanation of one document, by token and by word."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from haspi_assets.encoding.tokens import SPECIAL, Tokens

COLUMNS = [
    *("doc_id", "label", "score", "base_value", "residual", "evaluations", "completeness_error", "instability"),
    *("word_indices", "word_values", "special_value", "importance"),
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

    @classmethod
    def of_content(
        cls, tokens: Tokens, values: np.ndarray, score: np.ndarray, base_value: np.ndarray, evaluations: int
    ) -> "Explanation":
        """From the values of the tokens that are not special."""
        spread = np.zeros((len(tokens), len(score)))
        spread[tokens.content] = values
        return cls(tokens, spread, score, base_value, evaluations)

    @property
    def importance(self) -> np.ndarray:
        """What faithfulness ranks the content tokens by: the mean absolute value over the scored labels."""
        if self.ranking is not None:
            return self.ranking
        scored = ~np.isnan(self.score)
        return np.abs(self.values[self.tokens.content][:, scored]).sum(axis=1) / max(scored.sum(), 1)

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
        return replace(self, values=values, instability=None)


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
            shares = (words.astype(np.int32), stored, float(special[column]), None if place else importance)
            rows.append((doc_id, labels[column], score, base, residual, *quality, *shares))
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"doc_id": "str", "label": "str", "instability": "str", "residual": float}
    )
