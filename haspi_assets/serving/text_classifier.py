"""A Classifier for people: texts in, frames out."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.encoding.words import split_words
from haspi_assets.errors import InputError
from haspi_assets.explain.explanation import Explanation
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.fixes.interventions import document_thresholds
from haspi_assets.tables.cell_limits import fault_of

Texts = str | Iterable[str]


def _listed(texts: Texts) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for position, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"Item {position} is {text!r}, not a text.")
        if fault := fault_of(text):
            raise InputError(f"Item {position} {fault}.")
    return listed


@dataclass(frozen=True)
class TextClassifier:
    model: Classifier
    """The torch module, from token ids to scores."""
    _explain: Callable[[str, str, str | None], tuple[str, Explanation]]
    _group_thresholds: Sequence[Mapping[str, Any]] = ()

    @property
    def labels(self) -> list[str]:
        return self.model.card.labels

    def score(self, texts: Texts, contexts: Texts | None = None) -> pd.DataFrame:
        """A row a text and a column a label. These are the scores of the table `predictions`."""
        if contexts is not None and not self.model.card.context:
            raise InputError("This model reads no context: its study has no `corpus.context`.")
        inputs = _listed(texts) if contexts is None else list(zip(_listed(contexts), _listed(texts), strict=True))
        return pd.DataFrame(self.model.score(self.model.tokeniser(inputs)), columns=self.labels)

    def predict(
        self, texts: Texts, contexts: Texts | None = None, groups: Iterable[Collection[str]] | None = None
    ) -> pd.DataFrame:
        """The verdicts, in the same shape. `groups` has each text's group names, for an arm with group thresholds."""
        scores = self.score(texts, contexts)
        thresholds: dict[str, Any] = dict.fromkeys(self.labels) | self.model.card.thresholds(scores.to_numpy())
        if self._group_thresholds:
            if groups is None:
                raise InputError("This arm has a threshold for each group. Pass each text's `groups`.")
            thresholds |= self._thresholds_of([{name.casefold() for name in _listed(names)} for names in groups])
        verdicts = {
            label: pd.NA if threshold is None else scores[label] >= threshold for label, threshold in thresholds.items()
        }
        return pd.DataFrame(verdicts, scores.index).astype("boolean")

    def _thresholds_of(self, groups: list[set[str]]) -> dict[str, np.ndarray]:
        known_groups = {row["group_name"].casefold() for row in self._group_thresholds if row["group_name"]}
        if unknown := sorted(set().union(*groups) - known_groups):
            warnings.warn(
                f"These groups have no threshold and are ignored: {unknown}. Known: {sorted(known_groups)}.",
                stacklevel=3,
            )
        thresholds = {}
        for label, rows in pd.DataFrame(self._group_thresholds).groupby("label"):
            rows = rows.sort_values("group_name")  # the documents in no group come last
            members = np.array([[name.casefold() in names for name in rows["group_name"].dropna()] for names in groups])
            thresholds[str(label)] = document_thresholds(members, rows["threshold"].to_numpy())
        return thresholds

    def explain(self, text: str, explainer: str | None = None, context: str = "") -> pd.DataFrame:
        """Each word's share of each label's score. The last two rows are the special tokens' and the base value."""
        if not isinstance(text, str):
            raise InputError(f"explain takes one text, not a {type(text).__name__}.")
        if fault := fault_of([text, context]):
            raise InputError(f"The text {fault}.")
        explanation = self._explain(text, context, explainer)[1]
        if explanation.instability:
            warnings.warn(f"This estimate is unstable: {explanation.instability}.", stacklevel=2)
        positions, values, special_values = explanation.by_word()
        words = split_words(text)
        index = pd.Index([*(words[position] for position in positions), "(special tokens)", "(base)"], name="word")
        return pd.DataFrame(np.vstack([values, special_values, explanation.base_value]), index, self.labels)
