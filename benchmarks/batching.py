"""Features against padded batches of 16 in the corpus's order: the peer that a bare GPU host has, for `gpu_check`."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import rig
from haspi_assets.encoding.backbone import mean_state, token_states
from haspi_assets.encoding.features import write_features


def compare(device: str, shape: str, documents: int) -> float:
    """Print both rates, and return ours as a multiple of the padded batches' rate."""
    tokeniser, runtime = rig.tokeniser(), rig.runtime_on(device)
    texts = rig.posts(documents)
    lengths = np.array([len(text.split()) for text in texts])
    backbone = rig.backbone(shape, device).to(runtime.dtype)
    features = {}

    @torch.inference_mode()
    def padded(inputs: list[str]) -> None:
        parts = []
        for start in range(0, len(inputs), 16):
            batch = tokeniser.backend(inputs[start : start + 16], padding=True, return_tensors="pt").to(device)
            mask = batch["attention_mask"].bool()
            parts.append(mean_state(token_states(backbone, batch["input_ids"], mask), mask).cpu().numpy())
        features["padded"] = np.concatenate(parts)

    def ours(inputs: list[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            features["ours"] = write_features(inputs, backbone, tokeniser, runtime, Path(folder)).read(
                np.arange(len(inputs))
            )

    rates = {}
    for name, contender in {"padded batches of 16": padded, "ours, written to disk": ours}.items():
        contender(texts[:16])
        rates[name] = len(texts) / rig.seconds(lambda contender=contender: contender(texts), device)
    full_batches = lengths[: len(lengths) // 16 * 16].reshape(-1, 16)
    padded_tokens = sum(16 * (batch.max() + 2) for batch in full_batches)
    padding_ratio = padded_tokens / (lengths + 2).sum()
    print(f"{rig.hardware(device)}; BERT-{shape} shape in {runtime.precision}; padding adds {padding_ratio - 1:.0%}")
    for name, rate in rates.items():
        print(f"{name:24} {rate:8.1f} documents/s  {rate / rates['padded batches of 16']:5.2f}×")
    print(f"largest difference between their features: {abs(features['ours'] - features['padded']).max():.1e}")
    return rates["ours, written to disk"] / rates["padded batches of 16"]
