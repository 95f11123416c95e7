"""Features on one CPU thread, in fp32 and int8, against sentence-transformers and ONNX Runtime."""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks import feature_peers, rig
from benchmarks.shapley_reference import DATA, posts
from haspi_assets.encoding.backbone import for_caching, load_backbone
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.features import write_features
from haspi_assets.encoding.int8 import has_kernel
from haspi_assets.encoding.tokens import load_tokeniser

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_LENGTH = 128
BASELINE = "sentence-transformers"


def ours(encoder: Path, precision: str) -> feature_peers.Encode:
    runtime, tokeniser = Runtime(precision=precision), load_tokeniser(encoder, MAX_LENGTH)
    backbone = for_caching(load_backbone(encoder, runtime), runtime)

    def encode(texts: list[str]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            return write_features(texts, backbone, tokeniser, runtime, Path(folder)).read(np.arange(len(texts)))

    return encode


def encoder_and_texts(data: Path, documents: int, scratch: Path) -> tuple[Path, list[str]]:
    if (data / "dataset.json").exists():
        print(f"{ENCODER} on {documents:,} HateXplain posts")
        folder = snapshot_download(ENCODER, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        return Path(folder), posts(data)["text"].sample(documents, random_state=0).tolist()
    print(f"HateXplain is not in {data} (see --data-dir), so the texts are synthetic and the weights are random.")
    shape = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    torch.manual_seed(0)
    transformers.BertModel(shape).save_pretrained(scratch / "encoder")
    rig.tokeniser().backend.save_pretrained(scratch / "encoder")
    return scratch / "encoder", rig.posts(documents)


def race(contenders: dict[str, Callable[[list[str]], np.ndarray]], texts: list[str], rounds: int) -> None:
    """They take turns, so that a machine's busy spells fall on all of them."""
    seconds, features = {name: np.zeros(rounds) for name in contenders}, {}
    for encode in contenders.values():
        encode(texts[:32])
    for number in range(rounds):
        for name, encode in contenders.items():
            start = time.process_time()
            features[name] = encode(texts)
            seconds[name][number] = time.process_time() - start
    rates = {name: rounds * len(texts) / spent.sum() for name, spent in seconds.items()}
    directions = {name: rows / np.linalg.norm(rows, axis=1, keepdims=True) for name, rows in features.items()}
    for name, rate in rates.items():
        cosine = (directions[name] * directions[BASELINE]).sum(axis=1).mean()
        print(f"{name:22} {rate:7.1f} documents/s  {rate / rates[BASELINE]:5.2f}×  mean cosine {cosine:.4f}")
    fastest = max(BASELINE, "ONNX Runtime, fp32", key=rates.__getitem__)
    for name, peer, target in (("ours, fp32", fastest, 1), ("ours, int8", BASELINE, 2)):
        ratio, by_round = rates[name] / rates[peer], seconds[peer] / seconds[name]
        print(
            f"{name} over {peer}: {ratio:.2f}× ({by_round.min():.2f} to {by_round.max():.2f} by round); "
            f"target {target}×: {'met' if ratio >= target else 'MISSED'}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=DATA, help="HateXplain's files")
    parser.add_argument("--documents", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)  # the exporter's advice
    print(f"CPU time on one thread; our int8 is {'native' if has_kernel() else 'emulated, since this CPU lacks VNNI'}")
    with tempfile.TemporaryDirectory() as scratch:
        encoder, texts = encoder_and_texts(options.data_dir, options.documents, Path(scratch))
        onnx_fp32, onnx_int8 = feature_peers.onnx_runtime(encoder, MAX_LENGTH, Path(scratch))
        contenders = {
            "ONNX Runtime, fp32": onnx_fp32,
            "ours, fp32": ours(encoder, "fp32"),
            BASELINE: feature_peers.sentence_transformers(encoder, MAX_LENGTH),
            "ours, int8": ours(encoder, "int8"),
            "ONNX Runtime, int8": onnx_int8,
        }
        race(contenders, texts, options.rounds)


if __name__ == "__main__":
    main()
