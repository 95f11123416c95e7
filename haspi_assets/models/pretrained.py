"""A Hugging Face sequence classifier as it is, behind the Classifier's interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from haspi_assets.encoding.backbone import is_causal, last_state, load_pretrained
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.config import load_config
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.errors import InputError, suggestion
from haspi_assets.models.card import Card
from haspi_assets.models.classifier import Classifier


def outputs_of(folder: Path, labels: Sequence[str], positive: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    """For each label that the model can score, the outputs that count as positive."""
    config = load_config(folder)
    if config.architectures and not any("SequenceClassification" in name for name in config.architectures):
        raise InputError(
            f"it is a {config.architectures[0]}, not a sequence classifier. Use `method: frozen` or `finetune`"
        )
    names = {int(index): str(name) for index, name in config.id2label.items()}
    known = {str(index): index for index in names} | {name.casefold(): index for index, name in names.items()}
    wanted = dict(positive) or {
        label: [label] for label in labels if label.casefold() in map(str.casefold, names.values())
    }
    if not wanted and len(names) == len(labels) == 1:
        wanted = {labels[0]: ["0"]}
    if not wanted:
        raise InputError(
            f"say which of its classes counts, as in `positive: {{{labels[0]}: ...}}`. {suggestion('', names.values())}"
        )
    if unknown := [name for classes in wanted.values() for name in classes if name.casefold() not in known]:
        raise InputError(f"the model has no class {unknown[0]!r}. {suggestion(unknown[0], names.values())}")
    return {label: sorted({known[name.casefold()] for name in own}) for label, own in wanted.items()}


class _OwnHead(torch.nn.Module):
    """Says which token the model's head reads, for the attention explainer."""

    explainer = None

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return last_state(states, mask) if self.causal else states[:, 0]


class PretrainedClassifier(Classifier):
    def __init__(self, folder: Path, tokeniser: Tokeniser, card: Card, runtime: Runtime) -> None:
        model = load_pretrained(transformers.AutoModelForSequenceClassification, folder, runtime)
        model.config.use_cache = False
        causal = not model.config.is_encoder_decoder and is_causal(model.base_model)
        if causal:  # it then reads the last position, whatever token is there
            model.config.get_text_config().pad_token_id = -1
        super().__init__(model, _OwnHead(causal), tokeniser, card, runtime)

    def _logits(self, inputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        given: dict[str, Any] = {"inputs_embeds" if inputs.is_floating_point() else "input_ids": inputs}
        logits: torch.Tensor = self.backbone(**given, attention_mask=mask).logits
        return logits.float()

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, embeddings: torch.Tensor | None = None, *, padded: bool = True
    ) -> torch.Tensor:
        inputs, config = ids if embeddings is None else embeddings, self.backbone.config
        if self.readout.causal:
            logits, lengths = torch.empty(len(ids), config.num_labels, device=ids.device), mask.sum(dim=1)
            for length in lengths.unique().tolist():
                logits[lengths == length] = self._logits(inputs[lengths == length, :length], None)
        else:
            logits = self._logits(inputs, mask)
        independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"
        each, combine = (logits.sigmoid(), torch.amax) if independent else (logits.softmax(dim=1), torch.sum)
        outputs, none = self.card.options, torch.full_like(each[:, 0], torch.nan)
        return torch.stack(
            [combine(each[:, outputs[label]], 1) if label in outputs else none for label in self.card.labels], 1
        )
