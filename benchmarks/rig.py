"""Randomly initialised models and synthetic texts, so that a benchmark needs no download."""

import argparse
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.models.finetune.pairs import choose_pairs

SHAPES: dict[str, dict[str, int]] = {
    "base": {},
    "tiny": {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512},
}
PAIRS = [pair for pair in choose_pairs("scm", 0, None) if "-" not in pair[0]]
WORDS = [word for pair in PAIRS for word in pair] + [f"w{number}" for number in range(3000)]


def arguments(description: str | None) -> argparse.ArgumentParser:
    on_card = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if on_card else "cpu")
    parser.add_argument("--shape", choices=SHAPES, default="base" if on_card else "tiny")
    return parser


def runtime_on(device: str, precision: str | None = None) -> Runtime:
    """The runtime that the GPU resource would choose for this device."""
    if device.startswith("cuda"):
        return Runtime(device, precision or "bf16", 65536)
    return Runtime(device, precision or "fp32")


def hardware(device: str) -> str:
    if device.startswith("cuda"):
        return str(torch.cuda.get_device_name(device))
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads (no GPU figure comes from this run)"


def backbone(shape: str, device: str) -> Any:
    torch.manual_seed(0)
    config = transformers.BertConfig(use_cache=False, **SHAPES[shape])
    return transformers.BertModel(config, add_pooling_layer=False).to(device).eval()


def tokeniser() -> Tokeniser:
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    return Tokeniser(transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}), 512)


def texts(lengths: Sequence[int]) -> list[str]:
    """Random texts with these numbers of words. Each word is one token."""
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(WORDS, length)) for length in lengths]


def posts(count: int) -> list[str]:
    """Random texts as long as HateXplain's posts: 30 tokens on average."""
    return texts(np.random.default_rng(0).gamma(3.2, 8.7, count).clip(2, 126).astype(int))


def seconds(work: Callable[[], object], device: str) -> float:
    def clock() -> float:
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = clock()
    work()
    return clock() - start
