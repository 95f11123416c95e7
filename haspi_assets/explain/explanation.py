"""An explanation of one document, by token and by word."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from haspi_assets.encoding.tokens import SPECIAL, Tokens


@dataclass(frozen=True)
class Explanation:
    tokens: Tokens
    values: np.ndarray
    """One row a token, one column a label."""
    score: np.ndarray
    base_value: np.ndarray
    evaluations: int

    def by_word(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the words that the model read, their values, and the special tokens' share."""
        in_word = self.tokens.word_index != SPECIAL
        words, inverse = np.unique(self.tokens.word_index[in_word], return_inverse=True)
        sums = np.zeros((len(words), self.values.shape[1]))
        np.add.at(sums, inverse, self.values[in_word])
        return words, sums, self.values[~in_word].sum(axis=0)


def explanation_rows(explained: Iterable[tuple[str, Explanation]], labels: Sequence[str]) -> pd.DataFrame:
    """Rows of the table `explanations`, from (doc_id, explanation). A label with no score has none."""
    rows = []
    for doc_id, explanation in explained:
        words, values, special = explanation.by_word()
        for column in np.flatnonzero(~np.isnan(explanation.score)).tolist():
            stored = values[:, column].astype(np.float32)
            score, base = float(explanation.score[column]), float(explanation.base_value[column])
            residual = score - base - stored.sum(dtype=np.float64) - special[column]
            shares = (words.astype(np.int32), stored, float(special[column]))
            rows.append((doc_id, labels[column], score, base, residual, explanation.evaluations, *shares))
    columns = ["doc_id", "label", "score", "base_value", "residual", "evaluations"]
    return pd.DataFrame(rows, columns=[*columns, "word_indices", "word_values", "special_value"])
