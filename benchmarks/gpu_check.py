"""Does the card give the CPU's results, and how fast is it? Random weights, so it needs no network."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks import batching, kernel_shap, rig, training
from haspi_assets.encoding.backbone import load_backbone
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.features import encode
from haspi_assets.encoding.states import write_token_states
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.options import Options
from haspi_assets.explain.registry import explain
from haspi_assets.explain.removal import removal_effects
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.finetune.fitting import untrained_classifier
from haspi_assets.models.finetune.pair_loss import PairLoss
from haspi_assets.models.finetune.trainer import Recipe, Trainer
from haspi_assets.models.opening import open_classifier

TOLERANCES = {"fp32": 0.005, "bf16": 0.15, "int8": 0.15}
"""The largest relative error: the norm of the difference from the CPU in fp32, over the centred result's norm."""
TARGETS = {"features": 7.0, "training": 4.5, "Kernel SHAP": 10.0}
EXPLAINERS = ("exact", "kernel_shap", "kernel_shap_plain", "integrated_gradients", "occlusion", "lime", "attention")
TEXTS = rig.texts([4, 9, 17, 30, 12, 6, 22, 40])
TRUTH = np.arange(2 * len(TEXTS)).reshape(-1, 2) % 3 == 0


def _model(device: str, precision: str, *, learns: bool = False) -> Classifier:
    """A tiny classifier without dropout, whose random draws would differ between devices."""
    runtime, recipe = rig.runtime_on(device, precision), Recipe(objective="chi2")
    untrained = untrained_classifier(rig.backbone("tiny", device), rig.tokeniser(), ["a", "b"], recipe, 0, runtime)
    if learns:
        return untrained
    card = replace(untrained.card, decisions=[Decision(label, 0.0, slope=1.0) for label in untrained.card.labels])
    classifier = Classifier(untrained.backbone.to(runtime.dtype), untrained.readout, untrained.tokeniser, card, runtime)
    return classifier.requires_grad_(False)


def _store_learned_head(folder: Path) -> None:
    """Store a tiny encoder and an `attention` head that is fitted on it, on the CPU as in a study."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    from haspi_assets.models.frozen.network import Definition
    from haspi_assets.models.frozen.network_training import Schedule, fit_network

    transformers.logging.disable_progress_bar()
    tokeniser = rig.tokeniser()
    rig.backbone("tiny", "cpu").save_pretrained(folder)
    backbone = load_backbone(folder, Runtime())
    cache = write_token_states(tokeniser(TEXTS), backbone, tokeniser, Runtime(), folder)
    definition, rows = Definition.of("attention", {}, None), np.arange(len(TEXTS))
    network, _ = fit_network(definition, cache, rows, TRUTH, Schedule(epochs=1), 0)
    network.save(folder)
    Card([Decision(label, 0.0, slope=1.0) for label in "ab"], None, "head", head="attention").save(folder)


def _learned_head_results(folder: Path, device: str, precision: str) -> Iterator[tuple[str, np.ndarray]]:
    model = open_classifier(folder, folder, rig.runtime_on(device, precision), rig.tokeniser())
    documents = model.tokeniser(TEXTS)
    yield "learned head's scores", model.score(documents)
    for name in ("exact", "integrated_gradients", "occlusion"):
        yield f"learned head's {name}", _explained(name, model)


def _explained(name: str, model: Classifier) -> np.ndarray:
    explained = explain(name, Engine(model), model.tokeniser(TEXTS[:3]), Options(coalitions=128, steps=8))
    return np.concatenate([explanation.values for explanation in explained])


def results(learned_head: Path, device: str, precision: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the numbers of each computation that is compared between devices."""
    yield from _learned_head_results(learned_head, device, precision)
    if precision == "int8":  # only for a frozen encoder
        return
    model = _model(device, precision)
    documents = model.tokeniser(TEXTS)
    yield "features", encode(documents, model.backbone, model.tokeniser, model.runtime)
    for name in EXPLAINERS:
        yield name, _explained(name, model)
    learner = _model(device, precision, learns=True)
    pairs = PairLoss(rig.PAIRS, "standalone", learner.tokeniser, TEXTS, documents, device=device)
    recipe = Recipe(objective="chi2", learning_rate=1e-4)
    trainer = Trainer(learner, documents, TRUTH, recipe, pair_loss=pairs, strength=0.1)
    yield "training", torch.stack([trainer.step(np.arange(len(TEXTS)), 0, step) for step in range(8)]).cpu().numpy()
    ranks = {"first": {str(number): -np.arange(len(tokens.content)) for number, tokens in enumerate(documents)}}
    effects = removal_effects(Engine(model), dict(zip(ranks["first"], documents, strict=True)), ranks, [0.1, 0.5])
    yield "faithfulness", effects["value"].to_numpy()


def agrees(learned_head: Path, device: str, precisions: list[str]) -> bool:
    expected = dict(results(learned_head, "cpu", "fp32"))
    passed = True
    for precision in precisions:
        tolerance = TOLERANCES[precision]
        for name, actual in results(learned_head, device, precision):
            spread = np.linalg.norm(expected[name] - expected[name].mean(axis=0))
            error = np.linalg.norm(actual - expected[name]) / spread
            is_near = bool(error <= tolerance)
            passed &= is_near
            print(f"{'agrees ' if is_near else 'DIFFERS'} {name:35} in {precision}: {error:.1e} (at most {tolerance})")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run it small on the CPU, which only shows that it runs")
    small = parser.parse_args().cpu
    if not (small or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA card, so nothing was checked. --cpu runs the check small on the CPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    device, shape = ("cpu", "tiny") if small else ("cuda", "base")
    has_bf16 = small or torch.cuda.get_device_capability()[0] >= 8
    print(rig.hardware(device))
    with tempfile.TemporaryDirectory() as folder:
        _store_learned_head(Path(folder))
        passed = agrees(Path(folder), device, [name for name in TOLERANCES if has_bf16 or name != "bf16"])
    ratios = {
        "features": batching.compare(device, shape, 64 if small else 19_200),
        "training": training.compare(device, shape, 1 if small else 30, 16 if small else 512, compiled=not small),
        "Kernel SHAP": kernel_shap.compare(
            device, shape, 20 if small else 480, 1 if small else 4, 1, peers=["Partition"]
        ),
    }
    for name, ratio in ratios.items():
        outcome = "the target is for a GPU" if small else "met" if ratio >= TARGETS[name] else "MISSED"
        print(f"{name:12} {ratio:5.2f}× its peer; target {TARGETS[name]:g}×: {outcome}")
    sys.exit(0 if passed else "Some results differ from the CPU's.")


if __name__ == "__main__":
    main()
