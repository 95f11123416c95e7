"""A quicker forward pass for frozen encoders with BERT's layers, in fp32 or int8: on tokens without their padding.

In int8 it also gives a text the same bits in any batch. Nothing less would do: rounding can turn a change in a state's
last bit into a whole step, and each layer then adds more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch.nn import functional

from haspi_assets.encoding.int8 import Int8Linear, has_kernel
from haspi_assets.encoding.unpadded import named

Linear = Callable[[torch.Tensor], torch.Tensor]

_BERT = attrgetter(
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT = attrgetter(
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "sa_layer_norm"),
    *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_KEYS_AT_ONCE = 16
"""torch's attention takes keys a vector at a time, and any that are left over one by one, far more slowly."""


def _linear(layers: Sequence[Any], *, int8: bool) -> Linear:
    """The layers as one, with their outputs side by side."""
    weight, bias = (
        torch.cat(parts).detach() if len(parts) > 1 else parts[0].detach()
        for parts in ([layer.weight for layer in layers], [layer.bias for layer in layers])
    )
    if int8:
        return Int8Linear(weight, bias, with_kernel=weight.is_cpu and has_kernel())
    return partial(functional.linear, weight=weight, bias=bias)


class _Layer:
    def __init__(self, parts: Sequence[Any], heads: int, *, int8: bool) -> None:
        *projections, mix, self._attention_norm, widen, narrow, self._output_norm = parts
        self._project = _linear(projections, int8=int8)
        self._mix, self._widen, self._narrow = (_linear([layer], int8=int8) for layer in (mix, widen, narrow))
        self._heads = heads

    def _attend(self, states: torch.Tensor, runs: Sequence[tuple[int, int]]) -> torch.Tensor:
        projected = self._project(states).view(len(states), 3, self._heads, -1)
        start, attended = 0, torch.empty_like(projected[:, 0])
        for length, texts in runs:
            # A text's keys run on into the rows after it, under a mask, up to a whole vector.
            width, stop = length + -length % _KEYS_AT_ONCE, start + texts * length
            queries, keys, values = projected[start:].unfold(0, width, length)[:texts].transpose(3, 4).unbind(1)
            mask = torch.arange(width, device=states.device)[None] < length
            by_head = functional.scaled_dot_product_attention(queries[:, :, :length], keys, values, mask)
            attended[start:stop].unflatten(0, (texts, length)).copy_(by_head.transpose(1, 2))
            start = stop
        attended[start:] = 0
        return attended.flatten(1)

    def __call__(self, states: torch.Tensor, runs: Sequence[tuple[int, int]]) -> torch.Tensor:
        """`states` has a row a token, then spare rows. Each of the `runs` is a length, and how many texts have it."""
        states = self._attention_norm(self._mix(self._attend(states, runs)).add_(states))
        output: torch.Tensor = self._output_norm(self._narrow(torch.ops.aten.gelu_(self._widen(states))).add_(states))
        return output


class PackedPass:
    """Reads the backbone's weights once, so they must not change afterwards."""

    def __init__(self, backbone: Any, *, int8: bool) -> None:
        is_distilled = backbone.config.model_type == "distilbert"
        layers = map(_DISTILBERT, backbone.transformer.layer) if is_distilled else map(_BERT, backbone.encoder.layer)
        self._layers = [_Layer(parts, backbone.config.num_attention_heads, int8=int8) for parts in layers]
        self._embed = backbone.embeddings

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """Last hidden states from ids or embeddings that are padded on the right. Those of padding are 0."""
        embedded = self._embed(**named(inputs))
        mask = inputs.new_ones(inputs.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
        lengths, order = mask.sum(dim=1).sort(stable=True)
        runs = list(zip(*(part.tolist() for part in lengths.unique_consecutive(return_counts=True)), strict=True))
        tokens = torch.arange(mask.numel(), device=mask.device).view_as(mask)[order][mask[order]]
        states = functional.pad(embedded.flatten(0, 1).index_select(0, tokens), (0, 0, 0, _KEYS_AT_ONCE - 1))
        for layer in self._layers:
            states = layer(states, runs)
        padded = states.new_zeros((mask.numel(), states.shape[1])).index_copy_(0, tokens, states[: len(tokens)])
        return padded.view(*mask.shape, -1)
