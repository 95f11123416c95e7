"""Encoding a corpus into a cache of token states, a chunk at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from haspi_assets.encoding.backbone import pooled_mask
from haspi_assets.encoding.batching import Runtime, map_in_order, pad
from haspi_assets.encoding.features import chunk_bounds
from haspi_assets.encoding.policy import Policy
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.encoding.tokens import Reading, Tokeniser, Tokens
from haspi_assets.encoding.windows import document_states
from haspi_assets.errors import CellError
from haspi_assets.progress import Progress, WorkCounter, silent

_CHUNK_SCALE = 0.3
"""A chunk's states are all in memory at once: about 100 MB for BERT-base."""


@torch.inference_mode()
def _encode(
    documents: Sequence[Tokens], backbone: Any, tokeniser: Tokeniser, runtime: Runtime, counter: WorkCounter
) -> Any:
    def states(rows: np.ndarray) -> list[np.ndarray]:
        ids, mask = pad([documents[row].ids for row in rows], tokeniser.pad_id, runtime.device)
        pooled = pooled_mask(ids, mask, tokeniser)
        pooled_states = document_states(backbone, ids, mask, tokeniser, runtime)[pooled].cpu().numpy()
        if not np.isfinite(pooled_states).all():
            raise CellError(
                f"The encoder gave values that are not finite in {runtime.precision}. "
                "Try `precision: fp32`, or another encoder."
            )
        return np.split(pooled_states, pooled.sum(dim=1).cumsum(dim=0)[:-1].tolist())

    return map_in_order([len(document) for document in documents], runtime, states, counter.advance)


def write_states(
    texts: Sequence[Reading],
    backbone: Any,
    tokeniser: Tokeniser,
    runtime: Runtime,
    folder: Path,
    progress: Progress = silent,
) -> StateCache:
    """Encode the chunks that `folder` does not hold yet."""
    cache, is_policy = StateCache(folder), isinstance(backbone, Policy)
    for start, stop in chunk_bounds(texts, _CHUNK_SCALE):
        if not cache.has_chunk(start):
            counter = WorkCounter(progress, len(texts), "documents", start)
            states = _encode(tokeniser(texts[start:stop]), backbone, tokeniser, runtime, counter)
            cache.write_chunk(start, states, bf16=runtime.precision == "bf16" and not is_policy)
    if is_policy:
        cache.write_embeddings(backbone.embeddings())
    return cache


def write_token_states(
    documents: Sequence[Tokens], backbone: Any, tokeniser: Tokeniser, runtime: Runtime, folder: Path
) -> StateCache:
    """Encode documents that are already tokenised into a cache in `folder`."""
    cache, counter = StateCache(folder), WorkCounter(silent, len(documents), "documents")
    for start, stop in chunk_bounds([document.text for document in documents], _CHUNK_SCALE):
        cache.write_chunk(start, _encode(documents[start:stop], backbone, tokeniser, runtime, counter), bf16=False)
    if isinstance(backbone, Policy):
        cache.write_embeddings(backbone.embeddings())
    return cache
