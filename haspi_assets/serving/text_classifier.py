"""A Classifier for people: texts in, frames out."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from haspi_assets.encoding.words import split_words
from haspi_assets.errors import InputError
from haspi_assets.explain.explanation import Explanation
from haspi_assets.models.fixes.interventions import document_thresholds
from haspi_assets.tables.cell_limits import fault_of

if TYPE_CHECKING:
    from haspi_assets.models.classifier import Classifier

Texts = str | Iterable[str]


def _listed(texts: Texts) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for position, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"Item {position} is {text!r}, not a text.")
        if fault := fault_of(text):
            raise InputError(f"Item {position} {fault}.")
    return listed


def _require_one_for_each_text(name: str, n_items: int, n_texts: int) -> None:
    if n_items != n_texts:
        raise InputError(f"`{name}` has length {n_items:,} and `texts` has length {n_texts:,}. Pass one for each text.")


@dataclass(frozen=True)
class TextClassifier:
    """A study's model, which scores, classifies and explains new texts. `load_classifier` returns one.

    Attributes:
        model: The torch module, from token ids to scores.

    Example:
        >>> from haspi_assets import load_classifier
        >>> classifier = load_classifier("comments")
        >>> classifier.labels, classifier.score(["He is cruel", "She is kind"]).shape
        (['toxic', 'rare'], (2, 2))
    """

    model: "Classifier"
    _explain: Callable[[str, str, str | None], tuple[str, Explanation]]
    _group_thresholds: Sequence[Mapping[str, Any]] = ()

    @property
    def labels(self) -> list[str]:
        """The labels that the model scores.

        Returns:
            The labels' names, in the order of the columns of every result.
        """
        return self.model.card.labels

    def score(self, texts: Texts, contexts: Texts | None = None) -> pd.DataFrame:
        """Score each text for each label, as the study did for its table `predictions`.

        Args:
            texts: One text, or several.
            contexts: One context for each text, if the study has `corpus.context`.

        Returns:
            A frame of scores, with a row for each text and a column for each label. NaN is no verdict.

        Raises:
            InputError: If an item is not a usable text, the model reads no context, or the lengths differ.
        """
        if contexts is not None and not self.model.card.context:
            raise InputError("This model reads no context: its study has no `corpus.context`. Leave `contexts` out.")
        inputs: list[Any] = _listed(texts)
        if contexts is not None:
            contexts = _listed(contexts)
            _require_one_for_each_text("contexts", len(contexts), len(inputs))
            inputs = list(zip(contexts, inputs, strict=True))
        return pd.DataFrame(self.model.score(self.model.tokeniser(inputs)), columns=self.labels)

    def predict(
        self, texts: Texts, contexts: Texts | None = None, groups: Iterable[Collection[str]] | None = None
    ) -> pd.DataFrame:
        """Decide for each text whether each label applies, by the arm's thresholds.

        Args:
            texts: One text, or several.
            contexts: One context for each text, if the study has `corpus.context`.
            groups: For each text, the names of the groups that it belongs to, such as `[["women"], []]`. An arm
                with a threshold for each group needs them, and any other arm ignores them.

        Returns:
            A frame of booleans, with a row for each text and a column for each label. It holds `pd.NA` for a label
            that has no threshold, and for a text to which a language model or a server gave no verdict.

        Raises:
            InputError: If `score` refuses the texts, or `groups` is needed and has not one item for each text.
        """
        scores = self.score(texts, contexts)
        thresholds: dict[str, Any] = dict.fromkeys(self.labels) | self.model.card.thresholds(scores.to_numpy())
        if self._group_thresholds:
            if groups is None:
                raise InputError("This arm has a threshold for each group. Pass each text's `groups`.")
            group_names = [{name.casefold() for name in _listed(names)} for names in groups]
            _require_one_for_each_text("groups", len(group_names), len(scores))
            thresholds |= self._thresholds_of(group_names)
        verdicts = {
            label: pd.NA if threshold is None else scores[label] >= threshold for label, threshold in thresholds.items()
        }
        has_verdict = self.model.card.has_verdict(scores.to_numpy())
        return pd.DataFrame(verdicts, scores.index).astype("boolean").where(has_verdict)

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
        """Attribute each label's score to the words of one text.

        Args:
            text: The text to explain.
            explainer: The name of the explainer to use, or None for the default.
            context: The text's context, if the study has `corpus.context`.

        Returns:
            A frame of attributions, with a row for each word and a column for each label. The last two rows are
            `(special tokens)`, their joint attribution, and `(base)`, the base value.

        Raises:
            InputError: If `text` is not one usable text.
        """
        if not isinstance(text, str):
            raise InputError(f"explain takes one text, not a {type(text).__name__}.")
        for name, given in {
            "The text": text,
            "The context": context,
            "The text with its context": [text, context],
        }.items():
            if fault := fault_of(given):
                raise InputError(f"{name} {fault}.")
        explanation = self._explain(text, context, explainer)[1]
        if explanation.instability:
            warnings.warn(f"This estimate is unstable: {explanation.instability}.", stacklevel=2)
        positions, values, special_values = explanation.by_word()
        words = split_words(text)
        index = pd.Index([*(words[position] for position in positions), "(special tokens)", "(base)"], name="word")
        return pd.DataFrame(np.vstack([values, special_values, explanation.base_value]), index, self.labels)
