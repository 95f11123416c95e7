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
    documents: pd.DataFrame
    copies: pd.DataFrame
    """Of some of the documents, with other texts. In all arrays, they follow the documents."""
    actual: np.ndarray
    weights: np.ndarray | None
    """Documents × labels, with 0 for an unlabelled one. None where all are 1."""
    erased: np.ndarray | None = None
    """Labels × documents × groups."""
    penalty: ScorePenalty | None = None
    amount: float = 1

    @classmethod
    def of(cls, train: Labelled) -> Self:
        weights = None if train.known.all() else train.known.astype(float)
        return cls(train.documents, train.documents.iloc[:0], train.actual, weights)

    @property
    def origins(self) -> np.ndarray:
        """For each row of the arrays, its document."""
        return np.r_[: len(self.documents), self.documents.index.get_indexer(self.copies.index)]

    def _by_label(self, apply: Callable[[np.ndarray, np.ndarray], np.ndarray], members: np.ndarray) -> np.ndarray:
        """Labels × documents × whatever `apply` gives, from each label's labelled documents. The others get 0."""
        known, parts = np.ones_like(self.actual) if self.weights is None else self.weights > 0, []
        for column, rows in enumerate(known.T):
            own = apply(members[rows], self.actual[rows, column, None])[0]
            parts.append(np.zeros((len(rows), *own.shape[1:]), own.dtype))
            parts[-1][rows] = own
        return np.stack(parts)

    def under(self, intervention: Intervention, members: np.ndarray, amount: float) -> Self:
        if intervention.access is Access.WEIGHTS:
            weights = self._by_label(lambda *rows: intervention.apply(*rows, amount).T, members)
            return replace(self, weights=weights.T)
        targets = self._by_label(intervention.apply, members)
        if intervention.access is Access.LOSS:
            return replace(self, penalty=ScorePenalty(targets, amount))
        return replace(self, erased=targets, amount=amount)

    def with_copies(self, copies: pd.DataFrame, amount: float) -> Self:
        """A copy takes up to half of its document's weight, so that the two count as one document."""
        origins = replace(self, copies=copies).origins
        shares = np.r_[1 - amount / 2 * self.documents.index.isin(copies.index), np.full(len(copies), amount / 2)]
        actual = self.actual[origins]
        weights = shares[:, None] * (np.ones(actual.shape) if self.weights is None else self.weights[origins])
        for among in (actual, ~actual):  # the objectives balance classes by their counts
            mean = (weights * among).sum(axis=0) / ((weights > 0) & among).sum(axis=0).clip(1)
            weights = np.where(among, weights / mean.clip(1e-12), weights)
        return replace(self, copies=copies, actual=actual, weights=weights)
