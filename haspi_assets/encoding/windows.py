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
    """A batch of them."""

    documents: torch.Tensor
    places: torch.Tensor
    """Windows × tokens: where each token stands in its document."""
    mask: torch.Tensor
    is_own: torch.Tensor
    """False for special tokens and a context, which every window of a document has."""
    shares: torch.Tensor
    """Of their documents' tokens."""


def _through(
    run: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    ids: torch.Tensor,
    mask: torch.Tensor | None,
    embeddings: torch.Tensor | None,
    tokeniser: Tokeniser,
    runtime: Runtime,
) -> Iterator[tuple[_Windows, torch.Tensor]]:
    mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
    firsts = pooled_mask(ids, mask, tokeniser).int().argmax(dim=1).clamp(min=tokeniser.context_start).tolist()
    windows = []
    for row, (first, length) in enumerate(zip(firsts, mask.sum(dim=1).tolist(), strict=True)):
        own = np.arange(first := min(first, length - tokeniser.closing), length - tokeniser.closing)
        for part in np.array_split(own, max(1, -(-len(own) // (tokeniser.max_length - length + len(own))))):
            places = np.r_[:first, part, length - tokeniser.closing : length]
            windows.append((row, places, np.isin(places, part), len(part) / len(own) if len(own) else 1))
    inputs, device = ids if embeddings is None else embeddings, runtime.device
    sizes = [len(places) for _, places, _, _ in windows]
    # With gradients, all windows' activations would be held at once. They are computed again in their place.
    recomputed = torch.is_grad_enabled() and sum(sizes) > runtime.batch_tokens

    def batch(rows: np.ndarray) -> tuple[_Windows, torch.Tensor]:
        documents, places, is_own, shares = zip(*(windows[row] for row in rows), strict=True)
        owners, weights = to_device(np.array(documents), device), to_device(np.array(shares, np.float32), device)
        own = _Windows(owners, *pad(places, 0, device), pad(is_own, 0, device)[0].bool(), weights)
        given = inputs[own.documents[:, None], own.places], own.mask
        return own, checkpoint(run, *given, use_reentrant=False) if recomputed else run(*given)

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
    """`token_states` for any length. A special token gets the mean of its states in the windows, by their sizes.

    With `pool_last`, the last token gets the mean of the windows' last states, for a head that reads only that.
    """
    if ids.shape[1] <= tokeniser.max_length:
        return token_states(backbone, ids, mask, embeddings)

    def run(inputs: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        return token_states(backbone, inputs, attended, inputs if inputs.is_floating_point() else None)

    whole = None
    for windows, states in _through(run, ids, mask, embeddings, tokeniser, runtime):
        weights, places = torch.where(windows.is_own, 1, windows.shares[:, None]) * windows.mask, windows.places.clone()
        if pool_last:
            last = torch.arange(len(places), device=ids.device), windows.mask.sum(dim=1) - 1
            places[last] = ids.shape[1] - 1 if mask is None else mask.sum(dim=1)[windows.documents] - 1
            weights[last] = windows.shares
        whole = states.new_zeros((ids.numel(), states.shape[2])) if whole is None else whole
        flat = (windows.documents[:, None] * ids.shape[1] + places).ravel()
        whole.index_add_(0, flat, (states * weights[..., None]).flatten(0, 1))
    assert whole is not None
    return whole.view(*ids.shape, -1)


def document_logits(
    run: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    ids: torch.Tensor,
    mask: torch.Tensor,
    tokeniser: Tokeniser,
    runtime: Runtime,
    embeddings: torch.Tensor | None = None,
) -> torch.Tensor:
    """The mean of what `run` gives for each of a document's windows, by their sizes."""
    if ids.shape[1] <= tokeniser.max_length:
        return run(ids if embeddings is None else embeddings, mask)
    parts = [
        (own.documents, out * own.shares[:, None])
        for own, out in _through(run, ids, mask, embeddings, tokeniser, runtime)
    ]
    documents, logits = map(torch.cat, zip(*parts, strict=True))
    return logits.new_zeros((len(ids), logits.shape[1])).index_add(0, documents, logits)
