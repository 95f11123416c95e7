"""A scorer of texts as a Classifier, so that every explainer which hides tokens applies. Its tokens are words."""

from collections.abc import Sequence

import numpy as np
import torch

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.encoding.word_tokens import WordTokeniser
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.texts.answers import Answering
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.progress import Progress, silent

_BATCH_WORDS = 100_000


class _NoReadout(torch.nn.Module):
    explainer = None


class WordClassifier(Classifier):
    tokeniser: WordTokeniser

    def __init__(self, scorer: Scorer, card: Card) -> None:
        super().__init__(None, _NoReadout(), WordTokeniser(), card, Runtime(batch_tokens=_BATCH_WORDS))
        self._scorer = scorer

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, embeddings: torch.Tensor | None = None, *, padded: bool = True
    ) -> torch.Tensor:
        texts = [self.tokeniser.text_of(row[attended]) for row, attended in zip(ids.numpy(), mask.numpy(), strict=True)]
        return torch.from_numpy(self._scorer.every_score(texts))

    def require_verdicts(self, documents: Sequence[Tokens]) -> None:
        if isinstance(self._scorer.function, Answering):
            texts = [self.tokeniser.text_of(document.ids) for document in documents]
            self._scorer.refuse_gaps(self._scorer(texts), texts)

    def score(self, documents: Sequence[Tokens], progress: Progress = silent) -> np.ndarray:
        return self._scorer([self.tokeniser.text_of(document.ids) for document in documents], progress=progress)
