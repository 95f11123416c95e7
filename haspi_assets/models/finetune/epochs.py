"""Training by epochs: keeping the best one, and resuming after the last that finished."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from haspi_assets.errors import CellError
from haspi_assets.models.finetune.trainer import Trainer, epoch_batches
from haspi_assets.progress import Progress, silent
from warehouse.files import replacing

_STEPS_BETWEEN_READS = 10


@dataclass
class History:
    losses: list[list[float]] = field(default_factory=list)
    """The task loss and the pair loss of each step."""
    validation: list[float] = field(default_factory=list)
    """Each finished epoch's macro-F1."""

    @property
    def best_epoch(self) -> int:
        """The best epoch, counted from 1. The latest wins a tie, so with nothing to judge by the last is best."""
        return len(self.validation) - int(np.argmax(np.nan_to_num(self.validation[::-1])))


def train(
    trainer: Trainer, seed: int, validate: Callable[[], float], scratch: Path, progress: Progress = silent
) -> History:
    """Train for the recipe's epochs, and leave the best epoch's weights in the trainer's classifier."""
    scratch.mkdir(parents=True, exist_ok=True)
    history = _resume(trainer, scratch)
    recipe = trainer.recipe
    lengths = np.array([len(document) for document in trainer.documents])
    for epoch in range(len(history.validation), recipe.epochs):
        trainer.classifier.train()
        batches = epoch_batches(lengths, recipe, seed, epoch)
        for start in range(0, len(batches), _STEPS_BETWEEN_READS):
            losses = []
            for step, rows in enumerate(batches[start : start + _STEPS_BETWEEN_READS], len(history.losses)):
                losses.append(trainer.step(rows, seed, step))
                progress(step + 1, recipe.epochs * len(batches), "steps")
            _record(history, torch.stack(losses).tolist(), trainer)
        trainer.classifier.eval()
        history.validation.append(validate())
        _save(trainer, history, scratch)
    trainer.classifier.load_state_dict(load_file(_best_path(history, scratch)), strict=False)
    trainer.classifier.eval()
    return history


def _record(history: History, losses: list[list[float]], trainer: Trainer) -> None:
    for step_losses in losses:
        if not np.isfinite(step_losses).all():
            raise CellError(
                f"Training stopped: the loss is not finite at step {len(history.losses) + 1} of epoch "
                f"{len(history.validation) + 1}. Try a `learning_rate` below {trainer.recipe.learning_rate:g}, "
                "a smaller λ, or `precision: fp32`."
            )
        history.losses.append(step_losses)


def _best_path(history: History, scratch: Path) -> Path:
    return scratch / f"epoch-{history.best_epoch}.safetensors"


def save_tensors(tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as partial:
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, partial, metadata)


def _save(trainer: Trainer, history: History, scratch: Path) -> None:
    """Save the best weights first, then the state that points to them: a kill in between loses one epoch at most."""
    finished = len(history.validation)
    if history.best_epoch == finished:
        save_tensors(dict(trainer.weights), _best_path(history, scratch))
    tensors: dict[str, torch.Tensor] = {}
    if finished < trainer.recipe.epochs:
        for name, weight in trainer.weights.items():
            state = {"weight": weight, **trainer.optimiser.state.get(weight, {})}
            tensors |= {f"{part}:{name}": tensor for part, tensor in state.items()}
    if trainer.penalty:
        tensors |= {f"penalty:{name}": torch.from_numpy(array) for name, array in trainer.penalty.state.items()}
    save_tensors(tensors, scratch / "state.safetensors", {"history": json.dumps(asdict(history))})
    for path in set(scratch.glob("epoch-*")) - {_best_path(history, scratch)}:
        path.unlink()


def _resume(trainer: Trainer, scratch: Path) -> History:
    if not (path := scratch / "state.safetensors").exists():
        return History()
    with safe_open(path, "pt") as file, torch.no_grad():
        for key in file.keys():  # noqa: SIM118 (not a dict)
            part, _, name = key.partition(":")
            if part == "penalty" and trainer.penalty:
                trainer.penalty.state[name][:] = file.get_tensor(key).numpy()
            elif part == "weight":
                trainer.weights[name].copy_(file.get_tensor(key))
            else:
                weight = trainer.weights[name]
                trainer.optimiser.state[weight][part] = file.get_tensor(key).to(weight.device, copy=True)
        return History(**json.loads(file.metadata()["history"]))
