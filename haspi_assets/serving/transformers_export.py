"""`--format transformers`: a folder for `pipeline("text-classification")`, if a standard class can hold the model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from haspi_assets.encoding.words import normalise
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.decision_file import exported_columns
from haspi_assets.serving.exported import Exported, merge_adapters
from haspi_assets.serving.model_card import Usage, verdict_lines

_AS_FORMAT = "for transformers, where `--format onnx` may do"
_NEARLY_LINEAR = 2**-10
"""What a logit is scaled by to pass a tanh unchanged. A power of two costs no precision."""
_SCRIPT = """\
import json, unicodedata, numpy as np
from transformers import pipeline

classify = pipeline("text-classification", ".", top_k=None, truncation=True)
texts = [unicodedata.normalize("NFC", text).strip() for text in ["Some text.", "Another, longer text."]]
by_label = [{{one["label"]: one["score"] for one in row}} for row in classify(texts)]
scores = np.array([[row[label] for label in {labels!r}] for row in by_label])
{verdicts}"""


def write(exported: Exported, folder: Path, quantize: bool) -> Usage:
    if objection := _objection(exported, quantize):
        raise exported.refuse(_AS_FORMAT, objection)
    classifier = exported.classifier
    # A pipeline fails on a text without tokens, such as an empty one for a decoder.
    check = exported.checker(_AS_FORMAT, with_empty=bool(classifier.tokeniser.backend("")["input_ids"]))
    labels = [exported.card.labels[column] for column in exported_columns(exported.card)]
    exported.write_decision_file(folder)
    if (model := _as_sequence_classifier(classifier, labels)) is None:
        family = classifier.backbone.config.model_type
        raise exported.refuse(_AS_FORMAT, f"the sequence classifier of the family {family} cannot hold its head")
    tokenizer = classifier.tokeniser.backend
    tokenizer.model_max_length, tokenizer.split_special_tokens = classifier.tokeniser.max_length, True
    tokenizer.init_kwargs |= {"split_special_tokens": True, "truncation_side": "right"}
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None, truncation=True, device="cpu")

    def scores_of(texts: list[str]) -> np.ndarray:
        rows = [{one["label"]: one["score"] for one in row} for row in pipeline(list(map(normalise, texts)))]
        return np.array([[row[label] for label in labels] for row in rows])

    script = _SCRIPT.format(labels=labels, verdicts=verdict_lines(exported))
    intro = "In this folder. The pipeline's own top label ignores the thresholds, so take the verdicts from the scores."
    limits = "Without `truncation`, a long text fails. So may a batch or an empty text, where the model is a decoder."
    return Usage("transformers", [intro, f"```python\n{script}\n```", limits, check(scores_of)])


def _objection(exported: Exported, quantize: bool) -> str | None:
    card = exported.card
    if quantize:
        return "only a graph is quantised"
    if card.head == "pretrained":
        return "it is such a model already. Serve that, with the thresholds from `--format decision`"
    if card.head != "linear" or card.objective == "chi2":
        return "no standard class pools all tokens as its head does. One that is fine-tuned with `objective: bce` fits"
    if card.context or card.truncation != "head":
        return f"a pipeline cannot read {'a `context`' if card.context else f'with `truncation: {card.truncation}`'}"
    return None


@torch.no_grad()
def _as_sequence_classifier(classifier: Classifier, labels: list[str]) -> Any:
    """The family's own sequence classifier, with the encoder's weights and the head's. None if they do not fit."""
    config, readout, columns = (
        deepcopy(classifier.backbone.config),
        classifier.readout,
        exported_columns(classifier.card),
    )
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return None
    config.id2label, config.label2id = dict(enumerate(labels)), {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification" if classifier.card.exclusive else "multi_label_classification"
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    merge_adapters(classifier.backbone)
    weights = {name.replace(".base_layer", ""): value for name, value in classifier.backbone.state_dict().items()}
    model.base_model.load_state_dict(weights, strict=False)
    loaded = {module for name, module in model.base_model.named_modules() if f"{name}.weight" in weights}
    layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear) and module not in loaded]
    weight = readout.weight[columns]
    bias = readout.base[columns] - weight @ readout.centre
    if len(layers) == 2 and layers[0].out_features >= 2 * len(labels) and layers[0].bias is not None:
        _through_activation(model, layers[0], layers[1], weight, bias)
    elif len(layers) != 1 or not _with_one_layer(model, layers[0], weight, bias):
        return None
    return model


def _with_one_layer(model: Any, layer: Any, weight: torch.Tensor, bias: torch.Tensor) -> bool:
    """A decoder's layer has no bias, which then goes into the last normalisation, if that has one."""
    layer.weight.copy_(weight)
    if layer.bias is not None:
        layer.bias.copy_(bias)
        return True
    norm = [module for module in model.base_model.modules() if "Norm" in type(module).__name__][-1]
    if getattr(norm, "bias", None) is not None:
        norm.bias += torch.linalg.pinv(weight) @ bias
    return getattr(norm, "bias", None) is not None


def _through_activation(model: Any, dense: Any, last: Any, weight: torch.Tensor, bias: torch.Tensor) -> None:
    """Fit a linear head into two layers with an activation f between them.

    f(x) − f(−x) is x for ReLU and GELU, and 2x for tanh where x is small. One pass shows which it is.
    """
    n = len(bias)
    for parameter in (*dense.parameters(), *last.parameters()):
        parameter.zero_()
    last.weight[:, : 2 * n] = torch.cat([torch.eye(n), -torch.eye(n)], dim=1) / _NEARLY_LINEAR
    dense.bias[: 2 * n] = torch.cat([torch.ones(n), -torch.ones(n)]) * _NEARLY_LINEAR
    last.weight /= model(torch.tensor([[5, 6]])).logits[0, 0].round().clamp(min=1)
    dense.weight[: 2 * n] = torch.cat([weight, -weight]) * _NEARLY_LINEAR
    dense.bias[: 2 * n] = torch.cat([bias, -bias]) * _NEARLY_LINEAR
