"""The Classifier that every arm ends in: token ids in, one score a label out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from haspi_assets.encoding.backbone import is_causal, pooled_mask
from haspi_assets.encoding.batching import Runtime, map_batches, pad
from haspi_assets.encoding.tokens import Tokeniser, Tokens
from haspi_assets.encoding.windows import document_states
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.readout import FirstTokenReadout, LastTokenReadout, MeanReadout, Readout
from haspi_assets.progress import Progress, silent

ENCODER_WEIGHTS = "encoder.safetensors"
"""In a checkpoint's folder: the encoder's weights that training changed."""


class Classifier(torch.nn.Module):
    def __init__(
        self,
        backbone: Any,
        readout: Any,
        tokeniser: Tokeniser,
        card: Card,
        runtime: Runtime,
        *,
        autocast: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.readout = readout.to(runtime.device)
        self.tokeniser = tokeniser
        self.card = card
        self.runtime = runtime
        self._autocast = autocast

    def states(
        self, ids: torch.Tensor, mask: torch.Tensor | None, embeddings: torch.Tensor | None = None
    ) -> torch.Tensor:
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=self._autocast):
            pool_last = isinstance(self.readout, LastTokenReadout)
            return document_states(
                self.backbone, ids, mask, self.tokeniser, self.runtime, embeddings, pool_last=pool_last
            )

    def pooled(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return pooled_mask(ids, mask, self.tokeniser)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, embeddings: torch.Tensor | None = None, *, padded: bool = True
    ) -> torch.Tensor:
        """Scores, as the table `predictions` holds them. Pass `embeddings` to take gradients.

        `padded=False` promises a mask that is all true, which lets attention take its fastest kernel.
        """
        states = self.states(ids, mask if padded else None, embeddings)
        return self.activated(self.readout(states, self.pooled(ids, mask)))

    def activated(self, output: torch.Tensor) -> torch.Tensor:
        """From what the head gives to the scores."""
        if self.card.objective == "chi2":
            return output
        if self.card.exclusive:
            return torch.where(output.isnan(), output, output.masked_fill(output.isnan(), -torch.inf).softmax(dim=1))
        # An unfitted label's NaN goes round the sigmoid, or it would spoil the other labels' gradients.
        return torch.where(output.isnan(), output, output.nan_to_num().sigmoid())

    def probabilities(self, scores: torch.Tensor) -> torch.Tensor:
        """Probabilities, with a column for each label that has one. A χ² score goes through its calibration."""
        columns = self.card.calibrated
        if self.card.objective == "bce":
            return scores[:, columns]
        decisions = [self.card.decisions[column] for column in columns]
        slope, intercept = (
            scores.new_tensor([getattr(decision, name) for decision in decisions]) for name in ("slope", "intercept")
        )
        return (scores[:, columns] * slope + intercept).sigmoid()

    @property
    def has_gradients(self) -> bool:
        """False for a model that only reads texts, or that reads token ids as well as their embeddings."""
        if self.backbone is None or self.card.head == "iq_learn":
            return False
        return not (self.card.head == "pretrained" and self.backbone.config.is_encoder_decoder)

    @property
    def own_explainer(self) -> str | None:
        """The head's explainer: `exact` for a sum over tokens, `best_additive` for another learned head, or None."""
        name: str | None = self.readout.explainer
        return name

    def contributions(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores, and each token's share of score − base by the head's own explainer."""
        states, pooled = self.states(ids, mask), self.pooled(ids, mask)
        return self.readout(states, pooled), self.readout.contributions(states, pooled)

    def batch(self, documents: Sequence[Tokens]) -> tuple[torch.Tensor, torch.Tensor]:
        return pad([document.ids for document in documents], self.tokeniser.pad_id, self.runtime.device)

    def require_verdicts(self, documents: Sequence[Tokens]) -> None:
        """Raise a NoVerdictError for a document that has none. Only a language model or a server can leave one so."""

    @torch.inference_mode()
    def score(self, documents: Sequence[Tokens], progress: Progress = silent) -> np.ndarray:
        def forward(rows: np.ndarray) -> torch.Tensor:
            return self.forward(*self.batch([documents[row] for row in rows]))

        scores, done = np.empty((len(documents), len(self.card.labels))), 0
        for rows, batch in map_batches([len(document) for document in documents], self.runtime, forward):
            scores[rows] = batch.cpu().numpy()
            done += len(rows)
            progress(done, len(documents), "documents")
        return scores


def readout_for(card: Card, backbone: Any, head: LinearHead) -> Readout:
    if card.objective == "chi2":
        return MeanReadout(head)
    return LastTokenReadout(head) if is_causal(backbone) else FirstTokenReadout(head)
