"""What a model is fitted on, once its arm's intervention has acted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from haspi_assets.models.fixes.interventions import Access, Intervention
from haspi_assets.models.fixes.score_penalty import ScorePenalty
from haspi_assets.pipeline.steps.corpus import Labelled


@dataclass(frozen=True)
class TrainingSet:
    """The training documents and their labels, with the weights, copies or penalty that an intervention adds."""

    documents: pd.DataFrame
    copies: pd.DataFrame
    """Copies of some documents, with terms swapped. In every array, their rows follow the documents' rows."""
    actual: np.ndarray
    """Documents × labels: the truth."""
    weights: np.ndarray | None
    """Documents × labels, with 0 for an unlabelled one. None where all are 1."""
    erased: np.ndarray | None = None
    """Labels × documents × groups: the concept to erase from the features."""
    penalty: ScorePenalty | None = None
    amount: float = 1
    vote_shares: np.ndarray | None = None
    """Documents × labels, for a model that is fitted to them in place of `actual`."""

    @classmethod
    def of(cls, train: Labelled, *, on_votes: bool = False) -> Self:
        weights = None if train.known.all() else train.known.astype(float)
        vote_shares = train.vote_shares if on_votes else None
        return cls(train.documents, train.documents.iloc[:0], train.actual, weights, vote_shares=vote_shares)

    @property
    def origins(self) -> np.ndarray:
        """For each row of the arrays, the position of its document. A copy has the position of its original."""
        return np.r_[: len(self.documents), self.documents.index.get_indexer(self.copies.index)]

    def _by_label(self, apply: Callable[[np.ndarray, np.ndarray], np.ndarray], members: np.ndarray) -> np.ndarray:
        """Call `apply` on each label's labelled documents, and stack the results as labels × documents × columns.

        Unlabelled documents get 0.
        """
        known = np.ones_like(self.actual) if self.weights is None else self.weights > 0
        parts = []
        for column, is_labelled in enumerate(known.T):
            values = apply(members[is_labelled], self.actual[is_labelled, column, None])[0]
            padded = np.zeros((len(is_labelled), *values.shape[1:]), values.dtype)
            padded[is_labelled] = values
            parts.append(padded)
        return np.stack(parts)

    def under(self, intervention: Intervention, members: np.ndarray, amount: float) -> Self:
        """This training set after an intervention on its weights, loss or features. `members` is documents × groups."""
        if intervention.access is Access.WEIGHTS:
            weights = self._by_label(lambda *rows: intervention.apply(*rows, amount).T, members)
            return replace(self, weights=weights.T)
        targets = self._by_label(intervention.apply, members)
        if intervention.access is Access.LOSS:
            return replace(self, penalty=ScorePenalty(targets, amount))
        return replace(self, erased=targets, amount=amount)

    def with_copies(self, copies: pd.DataFrame, amount: float) -> Self:
        """Add the copies. Each takes up to half of its document's weight, so that the two count as one document."""
        origins = replace(self, copies=copies).origins
        has_copy = self.documents.index.isin(copies.index)
        shares = np.r_[np.where(has_copy, 1 - amount / 2, 1), np.full(len(copies), amount / 2)]
        actual = self.actual[origins]
        weights = shares[:, None] * (np.ones(actual.shape) if self.weights is None else self.weights[origins])
        if self.vote_shares is not None:  # their classes are balanced by weight, in training
            return replace(self, copies=copies, actual=actual, weights=weights, vote_shares=self.vote_shares[origins])
        for in_class in (actual, ~actual):  # the objectives balance classes by their counts
            mean_weight = (weights * in_class).sum(axis=0) / ((weights > 0) & in_class).sum(axis=0).clip(1)
            weights = np.where(in_class, weights / mean_weight.clip(1e-12), weights)
        return replace(self, copies=copies, actual=actual, weights=weights)
