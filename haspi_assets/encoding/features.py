"""Encoding a corpus into a folder of mean-state features, a chunk at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from haspi_assets.encoding.backbone import mean_state, pooled_mask
from haspi_assets.encoding.batching import Runtime, map_batches, pad
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.encoding.tokens import Reading, Tokeniser, Tokens
from haspi_assets.encoding.windows import document_states
from haspi_assets.errors import CellError
from haspi_assets.progress import Progress, silent

CHUNK_DOCUMENTS = 4096
CHUNK_CHARACTERS = 500_000


@torch.inference_mode()
def encode(
    documents: Sequence[Tokens], backbone: Any, tokeniser: Tokeniser, runtime: Runtime, progress: Progress = silent
) -> np.ndarray:
    """Each document's mean token state, as one row a document in the order given."""

    def mean_states(rows: np.ndarray) -> torch.Tensor:
        ids, mask = pad([documents[row].ids for row in rows], tokeniser.pad_id, runtime.device)
        return mean_state(document_states(backbone, ids, mask, tokeniser, runtime), pooled_mask(ids, mask, tokeniser))

    lengths = np.array([len(document) for document in documents])
    order, parts, done = [], [], 0
    for rows, part in map_batches(lengths, runtime, mean_states):
        order.append(rows)
        parts.append(part)
        done += int(lengths[rows].sum())
        progress(done, int(lengths.sum()), "tokens")
    return torch.cat(parts).cpu().numpy()[np.argsort(np.concatenate(order))]


def chunk_bounds(texts: Sequence[Reading], scale: float = 1) -> list[tuple[int, int]]:
    """Where chunks start and stop. Depends on the texts alone, so that a resumed run cuts the same way."""
    bounds, start, characters = [], 0, 0
    for stop, text in enumerate(texts, start=1):
        characters += len("".join(text))
        if stop - start == CHUNK_DOCUMENTS or characters >= CHUNK_CHARACTERS * scale or stop == len(texts):
            bounds.append((start, stop))
            start, characters = stop, 0
    return bounds


def write_features(
    texts: Sequence[Reading],
    backbone: Any,
    tokeniser: Tokeniser,
    runtime: Runtime,
    folder: Path,
    progress: Progress = silent,
) -> FeatureCache:
    """Encode the chunks that `folder` does not hold yet."""
    cache = FeatureCache(folder)
    for start, stop in chunk_bounds(texts):
        if cache.has_chunk(start):
            continue

        def report(done: int, total: int, _: str, start: int = start, stop: int = stop) -> None:
            progress(start + (stop - start) * done // total, len(texts), "documents")

        features = encode(tokeniser(texts[start:stop]), backbone, tokeniser, runtime, report)
        if not np.isfinite(features).all():
            raise CellError(
                f"The encoder gave values that are not finite in {runtime.precision}. "
                "Try `precision: fp32`, or another encoder."
            )
        cache.write_chunk(start, features)
    return cache
