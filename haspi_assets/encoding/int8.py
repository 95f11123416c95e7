"""A linear layer that multiplies 8-bit integers.

Each row of weights has its own scale, and so has each token. The usual scale for a whole batch would make a text's
states depend on the texts beside it.
"""

from functools import cache

import torch

_TRAILER = 8
"""torch's quantiser ends each row of bytes with its step and its lowest value, as two floats."""


class Int8Linear:
    """Without the kernel, it multiplies the same whole numbers in fp32, which works anywhere and gains nothing."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, *, with_kernel: bool) -> None:
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-30) / 127
        levels = (weight / self._scales[:, None]).round()
        self._bias, self._row_sums = bias, levels.sum(dim=1) * self._scales
        if with_kernel:
            # Weights of 0 meet the trailer, which saves copying the rows without it.
            padded = torch.nn.functional.pad(levels, (0, _TRAILER)).to(torch.int8)
            self._levels = torch.ops.onednn.qlinear_prepack(padded, None)
            self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        else:
            self._levels = levels
        self._with_kernel = with_kernel

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Each row is rounded to `lowest + step × byte`."""
        product, step, lowest = self._in_kernel(rows) if self._with_kernel else self._emulated(rows)
        return torch.addcmul(self._bias, product, step, out=product).addcmul_(lowest, self._row_sums)

    def _in_kernel(self, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rounded = torch.ops.quantized.embedding_bag_byte_prepack(rows)
        product = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 0, self._levels, self._scales, self._zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product, *rounded[:, -_TRAILER:].flatten().clone().view(torch.float32).view(-1, 2).split(1, dim=1)

    def _emulated(self, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        lowest = rows.amin(dim=1, keepdim=True)
        spread = rows.amax(dim=1, keepdim=True) - lowest
        rounded = ((rows - lowest) * (torch.full_like(spread, 255) / (spread + 1e-8))).round_()
        return (rounded @ self._levels.T).mul_(self._scales), spread / 255, lowest


@cache
def has_kernel() -> bool:
    """Whether this CPU multiplies int8 exactly. Without VNNI, oneDNN's sums overflow 16 bits and give no error."""
    if not any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith("_vnni")):
        return False
    largest = 1 - torch.eye(64)
    try:
        product = Int8Linear(largest, torch.zeros(64), with_kernel=True)(largest)
    except (AttributeError, RuntimeError):  # a build of torch without these operators
        return False
    return torch.allclose(product, largest @ largest)
