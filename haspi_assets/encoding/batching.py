"""Batches of similar length that shrink when memory runs out."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from haspi_assets.errors import is_out_of_memory

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass
class Runtime:
    """Where a model runs, and how many padded tokens go into one batch."""

    device: str = "cpu"
    precision: str = "fp32"
    batch_tokens: int = 2048

    @property
    def dtype(self) -> torch.dtype:
        """The type of the states. In int8, only the products within linear layers have another."""
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}[self.precision]

    def halve(self, failed_tokens: int) -> None:
        self.batch_tokens = max(1, failed_tokens // 2)
        logger.warning("Out of memory: going on with batches of %d tokens.", self.batch_tokens)
        release_memory(self.device)


def release_memory(device: str) -> None:
    """Hand the card what torch no longer uses. It would keep that from other processes, and from cuBLAS."""
    if device == "cpu":
        return
    gc.collect()  # a model with hooks refers to itself
    (torch.mps if device == "mps" else torch.cuda).empty_cache()


def to_device(array: np.ndarray, device: str) -> torch.Tensor:
    # On CUDA the host need not wait for queued work. MPS might read the array after it is freed.
    return torch.from_numpy(array).to(device, non_blocking=device.startswith("cuda"))


def pad(
    sequences: Sequence[np.ndarray], pad_id: int, device: str, width: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Pad sequences into ids and an attention mask. Always on the right, so positions do not depend on the batch."""
    lengths = np.array([len(sequence) for sequence in sequences])
    mask = np.arange(width or lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, pad_id, dtype=np.int64)
    ids[mask] = np.concatenate(sequences)
    return to_device(ids, device), to_device(mask, device)


def map_batches(
    lengths: Sequence[int] | np.ndarray, runtime: Runtime, work: Callable[[np.ndarray], T]
) -> Iterator[tuple[np.ndarray, T]]:
    """Yield each batch's row numbers with `work(rows)`. Longest first, so a batch too big fails early."""
    order = np.argsort(-np.asarray(lengths), kind="stable")
    start = 0
    while start < len(order):
        width = int(lengths[order[start]])
        rows = order[start : start + max(1, runtime.batch_tokens // width)]
        try:
            result = work(rows)
        except RuntimeError as error:
            if len(rows) == 1 or not is_out_of_memory(error):
                raise
        else:
            yield rows, result
            start += len(rows)
            continue
        # Outside the handler, whose traceback still holds the failed batch's tensors.
        runtime.halve(len(rows) * width)


def map_in_order(
    lengths: Sequence[int], runtime: Runtime, work: Callable[[np.ndarray], Iterable[T]], advance: Callable[[int], None]
) -> list[T]:
    """Run `work`, which gives one item a row, in batches, and return the items in the rows' order.

    `advance` is called with each batch's size.
    """
    items: dict[int, T] = {}
    for rows, batch in map_batches(lengths, runtime, work):
        items.update(zip(rows, batch, strict=True))
        advance(len(rows))
    return [items[row] for row in range(len(lengths))]
