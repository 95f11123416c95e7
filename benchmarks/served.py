"""An ONNX export against a transformers pipeline of the same encoder, one post at a time on one thread.

Both heads have random weights, which cost as much as trained ones.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers

from haspi_assets.encoding.backbone import load_backbone
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.decision_file import write_decision_file
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.readout import MeanReadout
from haspi_assets.models.texts.onnx_model import GRAPH_FILE, TOKENIZER_FILE, OnnxModel, onnx_files
from haspi_assets.serving import onnx_graph
from haspi_assets.serving.onnx_export import standalone_tokenizer
from resources.encoders import EncoderStore

ENCODER, POSTS, BLOCK = "sentence-transformers/all-MiniLM-L6-v2", 400, 20


def posts(folder: Path | None) -> list[str]:
    generator = np.random.default_rng(0)
    if folder is None:
        print("No --data-dir, so the posts are synthetic.")
        return [" ".join(["word"] * length) for length in generator.integers(5, 55, POSTS)]
    texts = [" ".join(post["post_tokens"]) for post in json.loads((folder / "dataset.json").read_bytes()).values()]
    return [texts[row] for row in generator.choice(len(texts), POSTS, replace=False)]


def exported(encoder: Path, folder: Path) -> OnnxModel:
    backbone, tokeniser = load_backbone(encoder, Runtime()), load_tokeniser(encoder)
    weight = np.random.default_rng(0).normal(size=(1, backbone.config.hidden_size))
    card = Card([Decision("toxic", 0)], tokeniser.max_length, "head")
    readout = MeanReadout(LinearHead(weight, np.zeros(1), np.zeros(weight.size)))
    onnx_graph.save(onnx_graph.trace(Classifier(backbone, readout, tokeniser, card, Runtime())), folder / GRAPH_FILE)
    standalone_tokenizer(tokeniser).save(str(folder / TOKENIZER_FILE))
    write_decision_file(folder, card, [])
    return OnnxModel(onnx_files(folder))


def seconds(score: Callable[[str], object], texts: list[str]) -> float:
    start = time.process_time()
    for text in texts:
        score(text)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="the folder with HateXplain's dataset.json")
    texts = posts(parser.parse_args().data_dir)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        store = EncoderStore(cache_dir=scratch)
        model = exported(encoder := store.folder(store.observe(ENCODER, Path())), Path(scratch))
        pipeline = transformers.pipeline("text-classification", str(encoder), device="cpu", truncation=True)
        both = (lambda text: model.outputs([text], ["scores", "contributions"]), pipeline)
        # They take turns, so that both meet the same load. The first block warms them up.
        blocks = [texts[:BLOCK], *(texts[start : start + BLOCK] for start in range(0, POSTS, BLOCK))]
        ours, theirs = np.sum([[seconds(score, block) for score in both] for block in blocks][1:], axis=0) * 1e3 / POSTS
    print(f"export, with contributions: {ours:.1f} ms a post; pipeline: {theirs:.1f} ms; {theirs / ours:.2f}× as fast")


if __name__ == "__main__":
    main()
