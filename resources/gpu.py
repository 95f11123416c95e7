"""Which device models run on, and in which precision."""

import logging
import os
import re
from dataclasses import dataclass
from importlib.metadata import version

import dagster as dg

from warehouse.errors import InputError

logger = logging.getLogger(__name__)

GPU_POOL = "gpu"
"""Steps that run a model take this Dagster pool's one slot, so two never share a card."""

# JAX otherwise claims three quarters of the card as soon as it starts, and leaves torch the rest.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Heads are small, and their steps hold no slot of the pool.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

_BATCH_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 65536}


@dataclass(frozen=True)
class Placement:
    device: str
    precision: str
    batch_tokens: int
    """The first batch size to try. It is halved each time that memory runs out."""

    def warn_if_slow(self) -> None:
        """Warn of a precision that the device lacks. This imports torch, so call it when a model is about to run."""
        if self.precision == "int8" and not (self.device == "cpu" and _cpu_has("_vnni")):
            logger.warning(
                "Warning: `precision: int8` needs an x86 CPU with VNNI. On this device it is emulated, and slower than "
                "fp32. Use --set precision=auto, which is quick on any machine."
            )
        if self.device == "cpu" and self.precision == "bf16" and not _cpu_has("bf16"):
            logger.warning(
                "Warning: this CPU has no bf16 instructions, so `precision: bf16` is about ten times slower than fp32. "
                "Use --set precision=auto, which is quick on any machine."
            )


class Gpu(dg.ConfigurableResource):
    """CUDA if there is a card, else Apple's MPS, else the CPU."""

    device: str = "auto"

    def place(self, precision: str = "auto") -> Placement:
        """`auto` precision is bf16 on a CUDA card that has it, and fp32 elsewhere."""
        device = self._device()
        if precision == "auto":
            precision = "bf16" if device.startswith("cuda") and _has_bf16(device) else "fp32"
        return Placement(device, precision, _BATCH_TOKENS[device.partition(":")[0]])

    def _device(self) -> str:
        wanted = self.device.strip().lower()
        if not re.fullmatch(r"auto|gpu|cpu|mps|cuda(:\d+)?", wanted):
            raise InputError(f"There is no device {self.device!r}. Choose auto, cpu, gpu, mps, cuda or cuda:N.")
        if wanted == "cpu":
            return wanted
        present = _accelerators()
        if wanted in present:
            return wanted
        if wanted in ("auto", "gpu") and present:
            return present[0]
        if wanted == "auto":
            return "cpu"
        raise InputError(
            f"The device {wanted!r} was asked for, but torch finds {', '.join(present) or 'no GPU'} on this machine. "
            "Use --device cpu, or install a build of torch for your card."
        )


def _accelerators() -> list[str]:
    if version("torch").endswith("+cpu"):  # spares a run with nothing to build the seconds of importing it
        return []
    import torch

    if torch.cuda.is_available():
        return ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    return ["mps"] if torch.backends.mps.is_available() else []


def _cpu_has(instructions: str) -> bool:
    import torch

    # Not oneDNN's own answer, which counts its emulation of bf16 on any CPU with AVX-512.
    return any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith(instructions))


def _has_bf16(device: str) -> bool:
    import torch

    # Older cards emulate bf16, more slowly than they run fp32.
    return torch.version.hip is not None or torch.cuda.get_device_capability(device)[0] >= 8
