"""Running a padded batch through a model that padding, or the rest of the batch, would change."""

from collections.abc import Callable
from typing import Any

import torch

from haspi_assets.encoding.families import FP32_ONLY, Batching, batching

Pass = Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor]
"""From ids or embeddings, and their attention mask, to a tensor with a row a text."""


def each_as_if_alone(
    config: Any, run: Pass, inputs: torch.Tensor, mask: torch.Tensor | None, *, padded: bool = True
) -> torch.Tensor:
    """Call `run` so that each text gets the result that it would get alone, in as few passes as its family allows.

    `padded=False` strips the padding in any family. Rows that come out shorter than others are filled up with zeros.
    """
    mode = batching(config, inputs.shape[1])
    if config.model_type not in FP32_ONLY:
        return _in_passes(mode, run, inputs, mask, padded)
    with torch.autocast(inputs.device.type, enabled=False):
        return _in_passes(mode, run, inputs.float() if inputs.is_floating_point() else inputs, mask, padded)


def _in_passes(
    mode: Batching, run: Pass, inputs: torch.Tensor, mask: torch.Tensor | None, padded: bool
) -> torch.Tensor:
    if mode == "padded" and padded:
        return run(inputs, None if mask is None else mask.long())  # XLNet and DeBERTa do arithmetic on it
    mask = inputs.new_ones(inputs.shape[:2], dtype=torch.long) if mask is None else mask.long()
    lengths = mask.sum(dim=1).tolist()
    groups: dict[int, list[int]] = {}
    for row, length in enumerate(lengths):
        groups.setdefault(row if mode == "alone" else length, []).append(row)
    parts = [run(inputs[rows, : lengths[rows[0]]], mask[rows, : lengths[rows[0]]]) for rows in groups.values()]
    output = parts[0].new_zeros((len(inputs), *map(max, zip(*(part.shape[1:] for part in parts), strict=True))))
    for rows, part in zip(groups.values(), parts, strict=True):
        region: tuple[Any, ...] = (rows, *map(slice, part.shape[1:]))
        output[region] = part
    return output


def named(inputs: torch.Tensor) -> dict[str, torch.Tensor]:
    """Ids or embeddings, as a model's keyword argument."""
    return {"inputs_embeds" if inputs.is_floating_point() else "input_ids": inputs}
