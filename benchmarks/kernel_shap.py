"""Our Kernel SHAP against shap alone and against bare forward passes: one model, one number of evaluations."""

import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks import rig
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.options import Options
from haspi_assets.explain.registry import explain
from haspi_assets.explain.removal import removal_effects
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.finetune.fitting import untrained_classifier
from haspi_assets.models.finetune.trainer import Recipe

EVALUATIONS = 500
OPTIONS = Options(coalitions=EVALUATIONS - 2)
Contender = Callable[[list[str]], int]
"""Explains the texts, and returns the forward passes that it made."""


def classifier_of(shape: str, device: str, precision: str | None = None) -> Classifier:
    runtime = rig.runtime_on(device, precision)
    untrained = untrained_classifier(rig.backbone(shape, device), rig.tokeniser(), ["a", "b"], Recipe(), 0, runtime)
    classifier = Classifier(
        untrained.backbone.to(runtime.dtype), untrained.readout, untrained.tokeniser, untrained.card, runtime
    )
    return classifier.requires_grad_(False)


def ours(classifier: Classifier) -> Contender:
    def run(texts: list[str]) -> int:
        engine = Engine(classifier)
        explain("kernel_shap", engine, classifier.tokeniser(texts), OPTIONS)
        return engine.forward_passes

    return run


def bare(classifier: Classifier, batch: int) -> Contender:
    """As many forward passes as an explainer makes, with no other work."""

    @torch.inference_mode()
    def run(texts: list[str]) -> int:
        ids, mask = classifier.batch(classifier.tokeniser(texts[:1]) * batch)
        calls = math.ceil(EVALUATIONS * len(texts) / batch)
        for _ in range(calls):
            classifier(ids, mask, padded=False)
        return calls * batch

    return run


def shap_alone(classifier: Classifier, batch: int, kind: str) -> Contender:
    import shap

    tokeniser, passes = classifier.tokeniser, []

    @torch.inference_mode()
    def scores(ids: torch.Tensor, mask: torch.Tensor) -> np.ndarray:
        passes.append(len(ids))
        parts = zip(
            ids.to(classifier.runtime.device).split(batch), mask.to(classifier.runtime.device).split(batch), strict=True
        )
        return torch.cat([classifier(*part) for part in parts]).cpu().numpy()

    def of_texts(texts: np.ndarray) -> np.ndarray:
        encoded = tokeniser.backend(list(map(str, texts)), padding=True, return_tensors="pt")
        return scores(encoded["input_ids"], encoded["attention_mask"].bool())

    def of_ids(ids: np.ndarray) -> np.ndarray:
        return scores(torch.tensor(ids, dtype=torch.long), torch.ones(ids.shape, dtype=torch.bool))

    def run(texts: list[str]) -> int:
        passes.clear()
        if kind == "Partition":
            explainer = shap.PartitionExplainer(of_texts, shap.maskers.Text(tokeniser.backend))
            explainer(texts, max_evals=EVALUATIONS, batch_size=batch, silent=True)
        else:
            for tokens in tokeniser(texts):
                background = tokens.ids.copy()
                background[tokens.content] = tokeniser.mask_id
                explainer = shap.KernelExplainer(of_ids, background[None])
                explainer.shap_values(tokens.ids, nsamples=EVALUATIONS - 2, l1_reg=0, silent=True)
        return sum(passes)

    return run


def plain_loop(classifier: Classifier, batch: int) -> Contender:
    """A stand-in for shap where it is not installed: a loop that masks, tokenises and scores texts."""

    @torch.inference_mode()
    def run(texts: list[str]) -> int:
        draw, backend = np.random.default_rng(0), classifier.tokeniser.backend
        for words in map(str.split, texts):
            masked = [" ".join(np.where(draw.random(len(words)) < 0.5, words, "[MASK]")) for _ in range(EVALUATIONS)]
            for start in range(0, EVALUATIONS, batch):
                encoded = backend(masked[start : start + batch], return_tensors="pt").to(classifier.runtime.device)
                classifier(encoded["input_ids"], encoded["attention_mask"].bool()).cpu()
        return EVALUATIONS * len(texts)

    return run


def mean_sufficiency(classifier: Classifier, texts: list[str]) -> float:
    engine, documents = Engine(classifier), dict(enumerate(classifier.tokeniser(texts)))
    importance = {
        key: explanation.importance
        for key, explanation in enumerate(explain("kernel_shap", engine, list(documents.values()), OPTIONS))
    }
    effects = removal_effects(engine, documents, {"kernel_shap": importance}, [0.01, 0.05, 0.1])
    return float(effects.loc[effects["metric"] == "sufficiency", "value"].mean())


def compare(
    device: str, shape: str, tokens: int, documents: int, rounds: int, peers: Sequence[str] = ("Kernel", "Partition")
) -> float:
    """Print each contender's time, and return how many times as fast ours is as the quickest peer."""
    classifier = classifier_of(shape, device)
    texts = rig.texts([tokens - 2] * documents)
    # shap gets our precision and our batch size, and also 128, its best on a GPU.
    batch = max(1, classifier.runtime.batch_tokens // tokens)
    contenders = {"bare forward passes": bare(classifier, batch), "ours": ours(classifier)}
    if find_spec("shap"):
        for kind, size in dict.fromkeys((kind, size) for kind in peers for size in (batch, 128)):
            contenders[f"shap {kind}, batch {size}"] = shap_alone(classifier, size, kind)
    else:
        print("shap is not installed. In its place stands a loop that masks and tokenises texts, as shap's does.")
        contenders["a plain loop, batch 128"] = plain_loop(classifier, 128)
    best, passes = dict.fromkeys(contenders, np.inf), {}
    for contender in contenders.values():
        contender(rig.texts([3]))  # imports and compilation
    for _ in range(rounds):  # interleaved, so that a drifting clock speed touches all alike
        for name, contender in contenders.items():
            taken = rig.seconds(lambda name=name, run=contender: passes.update({name: run(texts)}), device)
            best[name] = min(best[name], taken)
    model = f"BERT-{shape} shape in {classifier.runtime.precision}"
    print(f"{rig.hardware(device)}; {model}, {tokens} tokens")
    for name, taken in best.items():
        rate = passes[name] / taken
        print(
            f"{name:28} {taken / len(texts):7.3f} s a document  {passes[name] // len(texts):4} passes  "
            f"{rate:7.0f} a second  ours: {taken / best['ours']:5.2f}× as fast"
        )
    if device.startswith("cuda"):
        shift = mean_sufficiency(classifier, texts) - mean_sufficiency(classifier_of(shape, device, "fp32"), texts)
        print(f"bf16 moves mean sufficiency by {shift:+.5f} (random weights)")
    return min(taken for name, taken in best.items() if name not in ("ours", "bare forward passes")) / best["ours"]


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("--tokens", type=int, default=480)
    parser.add_argument("--documents", type=int, default=8 if torch.cuda.is_available() else 1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compare(options.device, options.shape, options.tokens, options.documents, options.rounds)


if __name__ == "__main__":
    main()
