"""Fine-tuning with the pair loss on: the Trainer, eager and compiled, against a plain fp32 loop."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks import rig
from haspi_assets.models.finetune.fitting import untrained_classifier
from haspi_assets.models.finetune.pair_loss import PairLoss
from haspi_assets.models.finetune.trainer import Recipe, Trainer

STRENGTH, LABELS, WARM_UP = 0.1, 10, 3
Step = Callable[[np.ndarray, int], torch.Tensor]


def compare(device: str, shape: str, steps: int, length: int = 512, *, compiled: bool = True) -> float:
    """Print each loop's rate, and return the fastest Trainer's as a multiple of the plain loop's."""
    recipe, tokeniser = Recipe(batch_size=16, learning_rate=1e-4), rig.tokeniser()
    batches = np.arange((WARM_UP + steps) * recipe.batch_size).reshape(-1, recipe.batch_size)
    texts = rig.texts([length - 2] * batches.size)
    documents = tokeniser(texts)
    truth = np.random.default_rng(0).random((batches.size, LABELS)) < np.linspace(0.05, 0.4, LABELS)
    pairs = PairLoss(rig.PAIRS, "word_piece", tokeniser, texts, documents, device=device)

    def model(precision: str | None = None) -> torch.nn.Module:
        labels, runtime = [str(label) for label in range(LABELS)], rig.runtime_on(device, precision)
        return untrained_classifier(rig.backbone(shape, device), tokeniser, labels, recipe, 0, runtime).train()

    def plain() -> Step:
        """A plain loop. It uses the vectorised pair loss too, so that a slow loop over pairs cannot raise the ratio."""
        classifier = model("fp32")
        optimiser = torch.optim.AdamW(classifier.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)
        weight = np.log1p((~truth).sum(axis=0) / truth.sum(axis=0))
        bce = torch.nn.BCEWithLogitsLoss(
            pos_weight=torch.tensor(weight / weight.mean(), dtype=torch.float32, device=device)
        )

        def step(rows: np.ndarray, number: int) -> torch.Tensor:
            ids, mask = classifier.batch([documents[row] for row in rows])
            states = classifier.states(ids, mask)
            loss = bce(classifier.readout(states, mask), torch.tensor(truth[rows], dtype=torch.float32, device=device))
            loss = loss + STRENGTH * pairs.in_documents(states, *pairs.batch(rows, rows, ids.shape[1]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step

    def ours(compiled: bool) -> Step:
        trainer = Trainer(model(), documents, truth, recipe, pair_loss=pairs, strength=STRENGTH, compiled=compiled)
        weights = torch.tensor([1, STRENGTH], device=device)
        return lambda rows, number: trainer.step(rows, 0, number) @ weights

    def measure(step: Step) -> tuple[float, float, np.ndarray]:
        losses: list[torch.Tensor] = []

        def run(part: np.ndarray) -> float:
            return rig.seconds(lambda: losses.extend(step(rows, len(losses)) for rows in part), device)

        warm_up_seconds = run(batches[:WARM_UP])
        rate = batches[WARM_UP:].size / run(batches[WARM_UP:])
        return warm_up_seconds, rate, torch.stack(losses).cpu().numpy()

    print(f"{rig.hardware(device)}; BERT-{shape} shape, batches of 16 × {length}, {steps} timed steps")
    results = {
        "plain fp32 loop": measure(plain()),
        "Trainer": measure(ours(False)),
    }
    try:
        if compiled:
            results["Trainer, compiled"] = measure(ours(True))
    except torch._dynamo.exc.TorchDynamoException as error:  # as on a host without a C compiler
        print(f"It cannot be compiled here: {str(error).strip().splitlines()[0]}")
    _, plain_rate, plain_curve = results["plain fp32 loop"]
    for name, (warm_up, rate, curve) in results.items():
        print(
            f"{name:18} {rate:7.1f} documents/s  {rate / plain_rate:5.2f}×  warm-up {warm_up:5.1f} s  "
            f"loss {curve[0]:.3f} → {curve[-1]:.3f}, within {np.abs(curve - plain_curve).max():.4f} of the plain loop's"
        )
    return max(rate for name, (_, rate, _) in results.items() if name.startswith("Trainer")) / plain_rate


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("--steps", type=int, default=40 if torch.cuda.is_available() else 15)
    options = parser.parse_args()
    compare(options.device, options.shape, options.steps)


if __name__ == "__main__":
    main()
