"""Attention as an explanation: the last layer's, over its heads, from the positions that the read-out pools."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from haspi_assets.encoding.batching import map_in_order
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.encoding.unpadded import each_as_if_alone
from haspi_assets.explain.coalitions import no_coalitions, play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError, Options


@contextmanager
def _visible_attention(backbone: Any) -> Iterator[None]:
    """Switch to eager attention for a while, since fused attention never forms the weights."""
    fused = backbone.config._attn_implementation
    backbone.set_attn_implementation("eager")
    try:
        yield
    finally:
        backbone.set_attn_implementation(fused)


@torch.inference_mode()
def attention(engine: Engine, documents: Sequence[Tokens], options: Options) -> list[Explanation]:
    """Each token's attention weight: the same for every label, and a share of attention rather than of the score."""
    classifier = engine.classifier
    if classifier.card.head == "iq_learn":
        raise NotApplicableError("iq_learn reads each token's prefix, not one pooled state")

    if any(len(tokens) > classifier.tokeniser.max_length for tokens in documents):
        raise NotApplicableError("attention does not reach from one window to another")

    def last_layer(ids: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        layers = getattr(
            classifier.backbone(input_ids=ids, attention_mask=mask, output_attentions=True), "attentions", None
        )
        if not layers or layers[-1] is None or layers[-1].shape[-2:] != (ids.shape[1],) * 2:
            raise NotApplicableError("the encoder gives no attention weights between its tokens")
        attention_weights: torch.Tensor = layers[-1].float().mean(dim=1)
        return attention_weights

    def weights(rows: np.ndarray) -> np.ndarray:
        ids, mask = classifier.batch([documents[row] for row in rows])
        attention_weights = each_as_if_alone(classifier.backbone.config, last_layer, ids, mask)
        return classifier.readout.pool(attention_weights, classifier.pooled(ids, mask)).cpu().numpy()

    with _visible_attention(classifier.backbone):
        received = map_in_order([len(tokens) for tokens in documents], classifier.runtime, weights, engine.advance)
    explained = []
    for row, game in enumerate(play(engine, documents, no_coalitions)):
        values = np.outer(received[row][: len(game.tokens)], np.ones(len(game.score)))
        explained.append(replace(game.explanation(np.zeros(1)), values=values, evaluations=game.evaluations + 1))
    return explained
