"""Reading a document that is longer than the model can: in windows of equal size, each framed like a whole text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from haspi_assets.encoding.backbone import pooled_mask, token_states
from haspi_assets.encoding.batching import Runtime, map_batches, pad, to_device
from haspi_assets.encoding.tokens import Tokeniser


@dataclass(frozen=True)
class _Windows:
    """A batch of windows."""

    documents: torch.Tensor
    positions: torch.Tensor
    """Windows × tokens: where each token stands in its document."""
    mask: torch.Tensor
    is_content: torch.Tensor
    """False for special tokens and a context, which every window of a document has."""
    shares: torch.Tensor
    """Each window's share of its document's content tokens."""


def _run_on_windows(
    run: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    ids: torch.Tensor,
    mask: torch.Tensor | None,
    embeddings: torch.Tensor | None,
    tokeniser: Tokeniser,
    runtime: Runtime,
) -> Iterator[tuple[_Windows, torch.Tensor]]:
    """Cut each document into windows, and yield each batch of windows with what `run` gives for it."""
    mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
    content_starts = pooled_mask(ids, mask, tokeniser).int().argmax(dim=1).clamp(min=tokeniser.context_start).tolist()
    windows = []
    for row, (first, length) in enumerate(zip(content_starts, mask.sum(dim=1).tolist(), strict=True)):
        stop = length - tokeniser.closing
        start = min(first, stop)
        content = np.arange(start, stop)
        room = tokeniser.max_length - length + len(content)  # what special tokens and the context leave of a window
        n_windows = max(1, -(-len(content) // room))
        for part in np.array_split(content, n_windows):
            positions = np.r_[:start, part, stop:length]
            windows.append((row, positions, np.isin(positions, part), len(part) / len(content) if len(content) else 1))
    inputs = ids if embeddings is None else embeddings
    device = runtime.device
    sizes = [len(positions) for _, positions, _, _ in windows]
    # With gradients, all windows' activations would be held at once. The backward pass recomputes them instead.
    recomputed = torch.is_grad_enabled() and sum(sizes) > runtime.batch_tokens

    def batch(rows: np.ndarray) -> tuple[_Windows, torch.Tensor]:
        documents, positions, is_content, shares = zip(*(windows[row] for row in rows), strict=True)
        owners, weights = to_device(np.array(documents), device), to_device(np.array(shares, np.float32), device)
        window_batch = _Windows(owners, *pad(positions, 0, device), pad(is_content, 0, device)[0].bool(), weights)
        arguments = inputs[window_batch.documents[:, None], window_batch.positions], window_batch.mask
        return window_batch, checkpoint(run, *arguments, use_reentrant=False) if recomputed else run(*arguments)

    return (result for _, result in map_batches(sizes, runtime, batch))


def document_states(
    backbone: Any,
    ids: torch.Tensor,
    mask: torch.Tensor | None,
    tokeniser: Tokeniser,
    runtime: Runtime,
    embeddings: torch.Tensor | None = None,
    *,
    pool_last: bool = False,
) -> torch.Tensor:
    """`token_states` for any length. A special token gets the mean of its states in the windows, weighted by size.

    With `pool_last`, the last token gets the mean of the windows' last states, for a head that reads only that.
    """
    if ids.shape[1] <= tokeniser.max_length:
        return token_states(backbone, ids, mask, embeddings)

    def run(inputs: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        return token_states(backbone, inputs, attended, inputs if inputs.is_floating_point() else None)

    merged = None
    for windows, states in _run_on_windows(run, ids, mask, embeddings, tokeniser, runtime):
        weights = torch.where(windows.is_content, 1, windows.shares[:, None]) * windows.mask
        positions = windows.positions.clone()
        if pool_last:
            last = torch.arange(len(positions), device=ids.device), windows.mask.sum(dim=1) - 1
            positions[last] = ids.shape[1] - 1 if mask is None else mask.sum(dim=1)[windows.documents] - 1
            weights[last] = windows.shares
        merged = states.new_zeros((ids.numel(), states.shape[2])) if merged is None else merged
        flat = (windows.documents[:, None] * ids.shape[1] + positions).ravel()
        merged.index_add_(0, flat, (states * weights[..., None]).flatten(0, 1))
    assert merged is not None
    return merged.view(*ids.shape, -1)


def document_logits(
    run: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    ids: torch.Tensor,
    mask: torch.Tensor,
    tokeniser: Tokeniser,
    runtime: Runtime,
    embeddings: torch.Tensor | None = None,
) -> torch.Tensor:
    """The mean of what `run` gives for each of a document's windows, weighted by the windows' sizes."""
    if ids.shape[1] <= tokeniser.max_length:
        return run(ids if embeddings is None else embeddings, mask)
    parts = [
        (windows.documents, window_logits * windows.shares[:, None])
        for windows, window_logits in _run_on_windows(run, ids, mask, embeddings, tokeniser, runtime)
    ]
    documents, logits = map(torch.cat, zip(*parts, strict=True))
    return logits.new_zeros((len(ids), logits.shape[1])).index_add(0, documents, logits)
