"""Encoders and layers for German, by the `attention` head's AUROC on RP-Mod's validation split. Test is never read."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from haspi_assets import load_study
from haspi_assets.corpora.assembly import CorpusFiles, read_corpus
from haspi_assets.corpora.splits.seeded import sample
from haspi_assets.encoding.backbone import load_backbone
from haspi_assets.encoding.batching import Runtime, map_in_order, pad
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.frozen.network import Definition
from haspi_assets.models.frozen.network_training import Schedule, fit_network
from resources.bundle import Resources
from warehouse.home import Home

ENCODERS = (
    "deepset/gbert-base",
    "google-bert/bert-base-german-cased",
    "FacebookAI/xlm-roberta-base",
)
LAYERS = (6, 8, 10, 12)


@torch.inference_mode()
def caches_of(folder: Path, texts: list[str], runtime: Runtime, scratch: Path) -> dict[int, StateCache]:
    """Cache the token states of each of LAYERS in one pass. A study would make one pass for each layer."""
    backbone, tokeniser = load_backbone(folder, runtime), load_tokeniser(folder, 512)
    caches = {layer: StateCache(Path(tempfile.mkdtemp(dir=scratch))) for layer in LAYERS}
    for start in range(0, len(texts), 1000):
        documents = tokeniser(texts[start : start + 1000])

        def states(rows: np.ndarray, documents: list = documents) -> list[np.ndarray]:
            ids, mask = pad([documents[row].ids for row in rows], tokeniser.pad_id, runtime.device)
            hidden = backbone(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
            layer_states = torch.stack([hidden[layer] for layer in LAYERS], dim=2)
            return [
                document[is_token].float().cpu().numpy() for document, is_token in zip(layer_states, mask, strict=True)
            ]

        encoded = map_in_order([len(tokens) for tokens in documents], runtime, states, lambda count: None)
        for layer_index, cache in enumerate(caches.values()):
            cache.write_chunk(
                start,
                [document_states[:, layer_index] for document_states in encoded],
                bf16=runtime.precision == "bf16",
            )
    return caches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--documents", type=int, default=3500, help="of the training split")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("encoders", nargs="*", default=ENCODERS)
    options = parser.parse_args()
    study = load_study("rpmod", {"corpus": {"data_dir": str(Path(options.data_dir).resolve())}})
    with tempfile.TemporaryDirectory() as home:
        corpus = read_corpus(study, CorpusFiles.locate(study, Path(home)))
        store = Resources.of(Home.at(home)).encoders
        documents = sample(corpus.documents.query("split != 'test'"), options.documents, "limit")
        truth = corpus.labels.set_index("doc_id").loc[documents["doc_id"], ["value"]].to_numpy() == "1"
        train, validation = (np.flatnonzero(documents["split"] == split) for split in ("train", "validation"))
        print(f"{len(train):,} training and {len(validation):,} validation comments; layers {LAYERS}")
        for name in options.encoders:
            folder = store.folder(store.observe(name, Path()))
            aurocs = []
            with tempfile.TemporaryDirectory() as scratch:
                runtime = Runtime(precision=options.precision)
                for cache in caches_of(folder, documents["text"].tolist(), runtime, Path(scratch)).values():
                    head = Definition.of("attention", {}, None)
                    network, _ = fit_network(head, cache, train, truth[train], Schedule(), 42)
                    aurocs.append(roc_auc_score(truth[validation], network.cached_scores(cache, validation)))
            print(name, *(f"{auroc:.3f}" for auroc in aurocs), flush=True)


if __name__ == "__main__":
    main()
