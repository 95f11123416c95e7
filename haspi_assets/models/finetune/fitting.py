"""Fine-tuning an encoder into a stored Classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from haspi_assets.encoding.backbone import load_backbone, with_lora
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.features import encode
from haspi_assets.encoding.tokens import Tokeniser, Tokens
from haspi_assets.errors import CellError
from haspi_assets.models.classifier import ENCODER_WEIGHTS, Classifier, readout_for
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision, f1_threshold, fit_decisions, labelled
from haspi_assets.models.finetune.epochs import History, save_tensors, train
from haspi_assets.models.finetune.own_loss import OwnLoss
from haspi_assets.models.finetune.pair_loss import PairLoss
from haspi_assets.models.finetune.trainer import Recipe, Trainer, compilation_pays
from haspi_assets.models.fixes.score_penalty import ScorePenalty
from haspi_assets.models.linear import LinearHead
from haspi_assets.progress import Progress, silent
from haspi_assets.stats import confusion


@dataclass(frozen=True)
class Examples:
    documents: Sequence[Tokens]
    truth: np.ndarray
    weights: np.ndarray | None = None
    """0 marks an unlabelled document in training. In validation, a NaN in `truth` does."""


@dataclass(frozen=True)
class Trained:
    card: Card
    history: History
    activity: pd.DataFrame | None
    """Rows of the table `regulariser_activity`, where there was a pair loss."""


def untrained_classifier(
    backbone: Any,
    tokeniser: Tokeniser,
    labels: Sequence[str],
    recipe: Recipe,
    seed: int,
    runtime: Runtime,
    *,
    exclusive: bool = False,
) -> Classifier:
    """A classifier to fine-tune, whose initial weights are the same for every arm with this seed."""
    config = backbone.config.get_text_config()
    width = getattr(config, "word_embed_proj_dim", config.hidden_size)  # OPT may project its last states
    weight = np.random.default_rng(seed).uniform(-1, 1, (len(labels), width)) / np.sqrt(width)
    if recipe.lora:
        torch.manual_seed(seed)
        backbone = with_lora(backbone, recipe.lora)
    decisions = [Decision(label, None) for label in labels]
    card = Card(
        decisions,
        tokeniser.max_length,
        tokeniser.truncation,
        recipe.objective,
        recipe.lora,
        finetuned=True,
        context=tokeniser.context,
        exclusive=exclusive and recipe.objective == "bce",
    )
    readout = readout_for(card, backbone, LinearHead(weight, np.zeros(len(labels)), np.zeros(width)))
    return Classifier(backbone, readout, tokeniser, card, runtime, autocast=runtime.precision == "bf16").eval()


def load_for_training(encoder: Path, recipe: Recipe, runtime: Runtime) -> Any:
    """Load the backbone in fp32, since bf16 would round its updates away, unless LoRA freezes its weights."""
    return load_backbone(encoder, runtime if recipe.lora else replace(runtime, precision="fp32"))


def finetune(
    classifier: Classifier,
    training: Examples,
    validation: Examples,
    recipe: Recipe,
    seed: int,
    folder: Path,
    scratch: Path,
    *,
    pair_loss: PairLoss | None = None,
    own_loss: OwnLoss | None = None,
    penalty: ScorePenalty | None = None,
    strength: float = 0.0,
    compiled: bool | None = None,
    sweep_size: int = 1,
    progress: Progress = silent,
) -> Trained:
    """Train, keep the epoch with the best validation macro-F1, and store it in `folder`.

    With `compiled` unset, it compiles where that pays back over the `sweep_size` models that share it, and where
    a compiler works.
    """
    is_automatic = compiled is None
    if classifier.tokeniser.truncation == "windows":  # their number differs from step to step
        compiled = False
    elif compiled is None:
        compiled = compilation_pays(classifier, sum(map(len, training.documents)) * recipe.epochs * sweep_size)
    trainer = Trainer(
        classifier,
        training.documents,
        training.truth,
        recipe,
        pair_loss=pair_loss,
        own_loss=own_loss,
        penalty=penalty,
        strength=strength,
        compiled=compiled,
        may_fall_back=is_automatic,
        document_weights=training.weights,
    )
    learnable = (training.truth & trainer.known).any(axis=0) & (~training.truth & trainer.known).any(axis=0)

    def decide() -> tuple[list[Decision], float]:
        scores = classifier.score(validation.documents)
        if not np.isfinite(scores).all():
            raise CellError("Training stopped: the scores are not finite. Try a lower `learning_rate`.")
        scores[:, ~learnable] = np.nan
        options: dict[str, Any] = {"threshold": f1_threshold, "calibrate": False} if recipe.objective == "bce" else {}
        decisions = fit_decisions(classifier.card.labels, scores, validation.truth, **options)
        if classifier.card.exclusive:  # the most probable class wins
            decisions = [Decision(decision.label, 0.5) if decision.fitted else decision for decision in decisions]
        return decisions, _macro_f1(replace(classifier.card, decisions=decisions), scores, validation.truth)

    cosines_before = pair_loss.cosines(classifier.states) if pair_loss else None
    history = train(trainer, seed, lambda: decide()[1], scratch, progress)
    card = replace(classifier.card, decisions=decide()[0])
    card.save(folder)
    _stored_head(classifier, training, learnable).save(folder)
    tuned = {name: weight for name, weight in classifier.backbone.named_parameters() if weight.requires_grad}
    save_tensors(tuned, folder / ENCODER_WEIGHTS)
    if pair_loss is None:
        return Trained(card, history, None)
    activity = pd.DataFrame(pair_loss.pairs, columns=["high", "low"]).assign(
        active_share=pair_loss.active.mean(axis=0),
        cosine_before=cosines_before,
        cosine_after=pair_loss.cosines(classifier.states),
    )
    return Trained(card, history, activity)


def _macro_f1(card: Card, scores: np.ndarray, truth: np.ndarray) -> float:
    thresholds = card.thresholds(scores)
    f1_scores = []
    for column, label in enumerate(card.labels):
        if label in thresholds:
            predicted, actual = labelled(scores[:, column] >= thresholds[label], truth[:, column])
            if actual.any():
                f1_scores.append(confusion.f1(confusion.outcomes(actual, predicted).sum(axis=0)))
    return float(np.mean(f1_scores)) if f1_scores else np.nan


def _stored_head(classifier: Classifier, training: Examples, learnable: np.ndarray) -> LinearHead:
    readout = classifier.readout
    weight, bias, centre = (
        part.detach().cpu().double().numpy() for part in (readout.weight, readout.base, readout.centre)
    )
    if classifier.card.objective == "chi2":  # exact attributions are measured from the mean training state
        documents, total = training.documents, np.zeros_like(centre)
        for start in range(0, len(documents), 4096):
            features = encode(
                documents[start : start + 4096], classifier.backbone, classifier.tokeniser, classifier.runtime
            )
            total += features.sum(axis=0, dtype=float)
        centre = total / len(documents)
    return LinearHead(weight, np.where(learnable, bias, np.nan), centre)
