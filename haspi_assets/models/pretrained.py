"""A Hugging Face sequence classifier as it is, behind the Classifier's interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from haspi_assets.encoding.backbone import is_causal, last_state, load_pretrained, token_states
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.config import OWN_CODE, has_own_class, load_config
from haspi_assets.encoding.tokens import SPECIAL, Tokeniser
from haspi_assets.encoding.unpadded import each_as_if_alone, named
from haspi_assets.encoding.windows import document_logits
from haspi_assets.errors import InputError, suggestion
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card


def classifier_config(folder: Path) -> Any:
    """The configuration of a sequence classifier. Any other model is refused."""
    config = load_config(folder)
    advice = "Use `method: frozen` or `finetune`"
    if has_own_class(config, "AutoModelForSequenceClassification"):
        raise InputError(f"it {OWN_CODE}")
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise InputError(f"transformers has no sequence classifier of the family {config.model_type}. {advice}")
    if config.architectures and not any("SequenceClassification" in name for name in config.architectures):
        raise InputError(f"it is a {config.architectures[0]}, not a sequence classifier. {advice}")
    return config


def activation_of(config: Any, given: str | None) -> str:
    """`sigmoid` where the outputs are independent, `softmax` where they exclude each other, `none` for regression."""
    if given == "softmax" and config.num_labels == 1:
        raise InputError("it has one output, whose softmax is always 1. Use `activation: sigmoid` or `none`")
    if config.problem_type == "regression":
        return given or "none"
    independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"
    return given or ("sigmoid" if independent else "softmax")


def outputs_of(folder: Path, labels: Sequence[str], positive: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    """For each label that the model can score, the outputs that count as positive."""
    config = classifier_config(folder)
    names = {int(index): str(name) for index, name in config.id2label.items()}
    index_by_name = {str(index): index for index in names} | {name.casefold(): index for index, name in names.items()}
    positive_classes = dict(positive) or {
        label: [label] for label in labels if label.casefold() in map(str.casefold, names.values())
    }
    if not positive_classes and len(names) == len(labels) == 1:
        positive_classes = {labels[0]: ["0"]}
    if not positive_classes:
        raise InputError(
            f"say which of its classes counts, as in `positive: {{{labels[0]}: ...}}`. {suggestion('', names.values())}"
        )
    if unknown := [
        name for classes in positive_classes.values() for name in classes if name.casefold() not in index_by_name
    ]:
        raise InputError(f"the model has no class {unknown[0]!r}. {suggestion(unknown[0], names.values())}")
    return {
        label: sorted({index_by_name[name.casefold()] for name in classes})
        for label, classes in positive_classes.items()
    }


class _OwnHead(torch.nn.Module):
    """Says which token the model's head reads, for the attention explainer."""

    explainer = None

    def __init__(self, last: bool, skipped: int) -> None:
        super().__init__()
        self.last, self._skipped = last, skipped

    def read(self, mask: torch.Tensor) -> torch.Tensor:
        """The mask without the closing tokens that the head skips."""
        if not self._skipped:
            return mask
        lengths = (mask.sum(dim=1, keepdim=True) - self._skipped).clamp(min=1)
        return torch.arange(mask.shape[1], device=mask.device) < lengths

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return last_state(states, self.read(mask)) if self.last else states[:, 0]


def _closing_pads(tokeniser: Tokeniser, pad_id: int | None) -> int:
    """How many closing tokens a decoder's head skips: the tokenizer's end token, where that also serves for padding."""
    [tokens] = tokeniser(["a"])
    return int(np.argmax((tokens.ids[::-1] != pad_id) | (tokens.word_index[::-1] != SPECIAL)))


class PretrainedClassifier(Classifier):
    def __init__(self, folder: Path, tokeniser: Tokeniser, card: Card, runtime: Runtime) -> None:
        self._activation = activation_of(classifier_config(folder), card.activation)
        model = load_pretrained(transformers.AutoModelForSequenceClassification, folder, runtime)
        config, text_config = model.config, model.config.get_text_config()
        config.use_cache = text_config.use_cache = False
        causal = not config.is_encoder_decoder and is_causal(model.base_model)
        skipped = 0
        if causal:
            skipped = _closing_pads(tokeniser, text_config.pad_token_id)
            text_config.pad_token_id = -1  # so that the head reads the last position, whatever token is there
        # XLNet's head takes the last position, or the mean of all, with no regard for the mask.
        summary = getattr(getattr(model, "sequence_summary", None), "summary_type", "first")
        self._padded = not causal and summary == "first"
        super().__init__(model, _OwnHead(causal or summary == "last", skipped), tokeniser, card, runtime)

    def _logits(self, inputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        logits: torch.Tensor = self.backbone(**named(inputs), attention_mask=mask).logits
        return logits.float()

    def _window(self, inputs: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return each_as_if_alone(
            self.backbone.config, self._logits, inputs, self.readout.read(mask), padded=self._padded
        )

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, embeddings: torch.Tensor | None = None, *, padded: bool = True
    ) -> torch.Tensor:
        return self.activated(document_logits(self._window, ids, mask, self.tokeniser, self.runtime, embeddings))

    def padded_logits(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The logits of a padded batch in one pass, as a graph needs them."""
        if self._padded:
            return self._logits(ids, mask.long())
        states = token_states(self.backbone.base_model, ids, mask)
        logits: torch.Tensor = self.backbone.score(self.readout.pool(states, mask))
        return logits

    def activated(self, output: torch.Tensor) -> torch.Tensor:
        combine: Any
        if self._activation == "softmax":
            scores, combine = output.softmax(dim=1), torch.sum
        else:
            scores, combine = output.sigmoid() if self._activation == "sigmoid" else output, torch.amax
        outputs = self.card.options
        no_score = torch.full_like(scores[:, 0], torch.nan)
        return torch.stack(
            [combine(scores[:, outputs[label]], 1) if label in outputs else no_score for label in self.card.labels],
            1,
        )
