"""One optimisation step, as fast as the device allows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from haspi_assets.encoding.batching import pad, release_memory, to_device
from haspi_assets.encoding.tokens import SPECIAL, Tokens
from haspi_assets.errors import CellError, InputError, is_out_of_memory
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.finetune.objectives import ChiSquare, Objective, Softmax, WeightedBce
from haspi_assets.models.finetune.own_loss import OwnLoss
from haspi_assets.models.finetune.pair_loss import PairLoss
from haspi_assets.models.fixes.score_penalty import SHARPNESS, ScorePenalty

logger = logging.getLogger(__name__)

_BATCHES_SORTED_TOGETHER = 50
_COMPILED_WIDTH_STEP = 64
# BERT-base on an H200 compiles in 58 s and then saves 1 ms on each document of 512 tokens.
_COMPILE_BREAK_EVEN = 110e6 * 512 * 58 / 1e-3


@dataclass(frozen=True)
class Recipe:
    """How to fine-tune. The defaults are those of El Kacemi et al."""

    objective: Literal["bce", "chi2"] = "bce"
    epochs: int = 3
    learning_rate: float = 2e-5
    batch_size: int = 8
    weight_decay: float = 0.01
    lora: int | None = None
    group_by_length: bool = True
    c: float = 0.5
    d: float = 0.1
    random_masks: bool | None = None


def epoch_batches(lengths: np.ndarray, recipe: Recipe, seed: int, epoch: int) -> list[np.ndarray]:
    """An epoch's batches. They depend only on the seed, lengths and batch size, so arms with one seed stay paired."""
    generator = np.random.default_rng([seed, epoch])
    order, size = generator.permutation(len(lengths)), recipe.batch_size
    if recipe.group_by_length:
        pool = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((lengths[order], pool))]
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return [batches[index] for index in generator.permutation(len(batches))]


def compilation_pays(classifier: Classifier, tokens: int) -> bool:
    """Whether training on this many tokens, in all, wins back the time that compiling takes."""
    parameters = sum(weight.numel() for weight in classifier.parameters())
    return classifier.runtime.device.startswith("cuda") and parameters * tokens > _COMPILE_BREAK_EVEN


def _with_sparse_lookups(classifier: Classifier) -> bool:
    """On a CPU, make the embedding table's gradients sparse. Return whether that was done.

    A new gradient of the whole vocabulary for each pass takes half of a small model's step there.
    """
    table = classifier.backbone.get_input_embeddings()
    if not (classifier.runtime.device == "cpu" and type(table) is torch.nn.Embedding and table.weight.requires_grad):
        return False
    table.sparse = True
    table.weight.grad = torch.zeros_like(table.weight)
    return True


class Trainer:
    def __init__(
        self,
        classifier: Classifier,
        documents: Sequence[Tokens],
        truth: np.ndarray,
        recipe: Recipe,
        *,
        pair_loss: PairLoss | None = None,
        own_loss: OwnLoss | None = None,
        penalty: ScorePenalty | None = None,
        strength: float = 0.0,
        compiled: bool = False,
        may_fall_back: bool = False,
        document_weights: np.ndarray | None = None,
    ) -> None:
        self._document_weights = np.ones(truth.shape) if document_weights is None else document_weights
        self.known = self._document_weights > 0
        self.classifier, self.documents, self.truth, self.recipe = classifier, documents, truth, recipe
        self.weights = {name: weight for name, weight in classifier.named_parameters() if weight.requires_grad}
        self.optimiser = torch.optim.AdamW(
            self.weights.values(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        self._objective: Objective = ChiSquare(recipe.c, recipe.d)
        if recipe.objective == "bce":
            self._objective = Softmax() if classifier.card.exclusive else WeightedBce(truth, self.known)
        self._pair_loss, self._strength, self._compiled = pair_loss, strength, compiled
        self._own_loss, self.penalty = own_loss, penalty
        self._part_size = recipe.batch_size
        self._may_fall_back = may_fall_back
        self._keeps_gradients = not compiled and _with_sparse_lookups(classifier)

    def step(self, rows: np.ndarray, seed: int, number: int) -> torch.Tensor:
        """Train on one batch. Return the task loss and the pair loss, still on the device so that nothing waits."""
        while True:
            # Dropout depends on seed and step alone: not on the arm, nor on where a run was resumed.
            torch.manual_seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))
            self._masks = np.random.default_rng([seed, number])
            self.optimiser.zero_grad(set_to_none=not self._keeps_gradients)
            try:
                losses = self._accumulate(rows, number)
                break
            except (CellError, InputError):
                raise
            except Exception as error:
                if is_out_of_memory(error) and self._part_size > 1:
                    self._part_size //= 2
                    logger.warning("Out of memory: each batch now goes through in parts of %d.", self._part_size)
                elif self._compiled and not is_out_of_memory(error):
                    self._stop_compiling(error)
                else:
                    raise
            # Outside the handler, whose traceback still holds the failed batch's tensors.
            release_memory(self.classifier.runtime.device)
        self.optimiser.step()
        return losses

    def _stop_compiling(self, error: Exception) -> None:
        """A missing compiler shows as many kinds of error. One with another cause comes again without compiling."""
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if not self._may_fall_back:
            raise CellError(
                f"Compiled training failed ({cause}). It needs a C++ compiler, and on a GPU, Triton. "
                "Install them, or remove `compile: true`."
            ) from error
        logger.warning("Note: torch.compile failed, so training goes on without it, more slowly (%s).", cause)
        self._compiled = False

    def _accumulate(self, rows: np.ndarray, number: int) -> torch.Tensor:
        weights = self._objective.weights(self.truth[rows], self.known[rows]) * self._document_weights[rows]
        pair_loss = self._pair_loss
        in_documents = pair_loss if pair_loss and pair_loss.match != "standalone" else None
        task_value = pair_value = torch.zeros((), device=self.classifier.runtime.device)
        slopes = self.penalty.slopes(rows) if self.penalty else None
        probabilities = []
        for start in range(0, len(rows), self._part_size):
            part = slice(start, start + self._part_size)
            ids, mask, attention, truth, weight = self._tensors(rows[part], weights[part])
            keys = in_documents.batch(rows[part], rows, ids.shape[1]) if in_documents else ()
            arguments = (self.classifier, self._objective, in_documents, ids, mask, attention, truth, weight, keys)
            forward: Any = _compiled_losses if self._compiled else _document_losses
            part_task, part_pair, states, pooled, logits = forward(*arguments)
            if self._own_loss:
                part_pair = self._own_loss(rows[part], states, pooled, logits, truth) * len(truth) / len(rows)
            total = part_task + self._strength * part_pair
            if slopes is not None:
                probabilities.append(self._probabilities(logits))
                total = total + (to_device(slopes[part], self.classifier.runtime.device) * probabilities[-1]).sum()
            total.backward()
            task_value, pair_value = task_value + part_task.detach(), pair_value + part_pair.detach()
        penalty = self._objective.penalty(self.classifier.readout.weight)
        batch_terms = penalty
        if pair_loss and not in_documents:
            pair_value = pair_loss.standalone(self.classifier.states, number)
            batch_terms = batch_terms + self._strength * pair_value
        if batch_terms.requires_grad:
            batch_terms.backward()
        if self.penalty:
            self.penalty.remember(rows, torch.cat(probabilities).detach().cpu().numpy())
            pair_value = pair_value if pair_loss or self._own_loss else pair_value + self.penalty.value
        return torch.stack([task_value + penalty, pair_value]).detach()

    def _probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        if self.recipe.objective == "chi2":
            return (SHARPNESS * logits.float()).sigmoid()
        return logits.float().softmax(dim=1) if self.classifier.card.exclusive else logits.float().sigmoid()

    def _ids(self, tokens: Tokens) -> np.ndarray:
        """With random masks, half of the documents lose a uniformly drawn share of tokens (Madsen et al. 2024)."""
        if not self.recipe.random_masks or self._masks.random() < 0.5:
            return tokens.ids
        hidden = (self._masks.random(len(tokens)) < self._masks.random()) & (tokens.word_index != SPECIAL)
        return np.where(hidden, self.classifier.tokeniser.mask_id, tokens.ids)

    def _tensors(self, rows: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
        tokeniser, device = self.classifier.tokeniser, self.classifier.runtime.device
        lengths = [len(self.documents[row]) for row in rows]
        width = max(lengths)
        if self._compiled:  # few distinct shapes, and ones that the kernels like
            width = min(width + -width % _COMPILED_WIDTH_STEP, tokeniser.max_length)
        ids, mask = pad([self._ids(self.documents[row]) for row in rows], tokeniser.pad_id, device, width)
        targets = to_device(np.stack([self.truth[rows], weights]).astype(np.float32), device)
        # The fastest fused attention takes no mask, and a batch without padding needs none.
        return ids, mask, mask if min(lengths) < width else None, *targets


def _document_losses(
    classifier: Classifier,
    objective: Objective,
    pair_loss: PairLoss | None,
    ids: torch.Tensor,
    mask: torch.Tensor,
    attention: torch.Tensor | None,
    truth: torch.Tensor,
    weights: torch.Tensor,
    keys: tuple[torch.Tensor, ...],
) -> tuple[torch.Tensor, ...]:
    """Both losses, and what a user's loss reads. A free function, so that a sweep's models share one compilation."""
    states, pooled = classifier.states(ids, attention), classifier.pooled(ids, mask)
    logits = classifier.readout(states, pooled)
    task = objective(logits, truth, weights)
    return task, pair_loss.in_documents(states, *keys) if pair_loss else task.new_zeros(()), states, pooled, logits


def _compiled_losses(*arguments: Any) -> Any:
    # Arms differ in loss and batches in padding. Past its default of 8 variants, torch silently stops compiling.
    with torch._dynamo.config.patch(recompile_limit=64):
        return torch.compile(_document_losses)(*arguments)
