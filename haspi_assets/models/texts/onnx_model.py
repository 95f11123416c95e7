"""An ONNX text classifier with its tokenizer, as a function from texts to scores: an export, or anybody else's."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.encoding.families import longest_input
from haspi_assets.encoding.tokens import DEFAULT_MAX_LENGTH
from haspi_assets.encoding.words import normalise
from haspi_assets.errors import InputError
from haspi_assets.models.decisions.decision_file import DECISION_FILE, DecisionFile
from haspi_assets.models.texts.outputs import ClassScores

GRAPH_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
_PART_OF_ENCODING = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_CONFIG_KEYS = ("id2label", "problem_type", "pad_token_id", "vocab_size", "max_position_embeddings")


def onnx_files(model: Path) -> dict[str, Path]:
    """By role, the files of a folder or of one graph. A graph in the subfolder `onnx` has the others above it.

    The graph is named even if it is missing, so that a study can be loaded before its export is made.
    """
    graphs = [model] if model.suffix == ".onnx" else [model / GRAPH_FILE, model / "onnx" / GRAPH_FILE]
    graph = next((path for path in graphs if path.is_file()), graphs[0])
    folders = [graph.parent, *[graph.parent.parent] * (graph.parent.name == "onnx")]
    names = [TOKENIZER_FILE, DECISION_FILE, "config.json", "tokenizer_config.json"]
    found = {name: folder / name for folder in reversed(folders) for name in names if (folder / name).is_file()}
    weights = _external_weights(graph, graph.stat().st_ctime_ns) if graph.is_file() else []
    return {GRAPH_FILE: graph} | found | {name: graph.parent / name for name in weights}


@cache
def _external_weights(graph: Path, changed_at: int) -> list[str]:
    """The files that a graph names for its weights. `changed_at` keeps the cache from outliving the graph."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = onnx.load(graph, load_external_data=False).graph.initializer
    except DecodeError:  # loading it for a run says so
        return []
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


def session_of(graph: Path) -> Any:
    import onnxruntime
    import torch

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no other base
        raise InputError(f"ONNX Runtime cannot load {graph}: {error}") from None


@dataclass
class OnnxModel:
    files: dict[str, Path]
    activation: str | None = None
    max_length: int | None = None
    """These two are for a model that is no export."""

    def __post_init__(self) -> None:
        if TOKENIZER_FILE not in self.files or not {DECISION_FILE, "config.json"} & set(self.files):
            raise InputError(
                f"Beside {self.files[GRAPH_FILE]} there has to be its {TOKENIZER_FILE}, and its config.json or "
                f"{DECISION_FILE}."
            )

    @property
    def is_export(self) -> bool:
        """Whether the graph gives scores, and its tokenizer is set up. Any other is read as transformers would."""
        return "config.json" not in self.files

    @cached_property
    def decision_file(self) -> DecisionFile | None:
        return DecisionFile.load(self.files[DECISION_FILE]) if DECISION_FILE in self.files else None

    @cached_property
    def session(self) -> Any:
        session = session_of(self.files[GRAPH_FILE])
        if unknown := [given.name for given in session.get_inputs() if given.name not in _PART_OF_ENCODING]:
            raise InputError(f"{self.files[GRAPH_FILE]} needs the input {unknown[0]!r}, which no tokenizer gives.")
        return session

    @cached_property
    def _output(self) -> str:
        names, wanted = (
            [output.name for output in self.session.get_outputs()],
            "scores" if self.is_export else "logits",
        )
        if wanted not in names and not (self.activation and len(names) == 1):
            raise InputError(
                f"{self.files[GRAPH_FILE]} has no output {wanted!r}, but {', '.join(names[:4])}. If it has one output "
                "for the classes, say with `activation` what makes that scores."
            )
        return wanted if wanted in names else names[0]

    def _settings(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.files[name].read_bytes())) if name in self.files else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.files[name]} is damaged: {error}") from None

    @cached_property
    def _config(self) -> Any:
        """Of no family, since the graph needs none that transformers knows."""
        from transformers import PretrainedConfig

        written = self._settings("config.json")
        config = PretrainedConfig(**{key: written[key] for key in _CONFIG_KEYS if written.get(key) is not None})
        config.model_type = written.get("model_type")
        return config

    @cached_property
    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(self.files[TOKENIZER_FILE]))
        except Exception as error:  # the library raises plain Exceptions
            raise InputError(f"Cannot read {self.files[TOKENIZER_FILE]}: {error}") from None
        if self.is_export:
            return tokenizer
        if tokenizer.get_vocab_size(with_added_tokens=False) > getattr(self._config, "vocab_size", math.inf):
            raise InputError(f"{self.files[TOKENIZER_FILE]} has more tokens than the model. It is another model's.")
        # As a pretrained arm reads it. The file's own truncation is whatever was used last before it was saved.
        own_limit = self._settings("tokenizer_config.json").get("model_max_length")
        width = self.session.get_inputs()[0].shape[-1]
        fixed_width = width if isinstance(width, int) else None
        limits = [self.max_length or DEFAULT_MAX_LENGTH, own_limit, longest_input(self._config), fixed_width]
        tokenizer.enable_truncation(int(min(filter(None, limits))))
        tokenizer.enable_padding(length=fixed_width, pad_id=getattr(self._config, "pad_token_id", None) or 0)
        tokenizer.encode_special_tokens = True
        return tokenizer

    def outputs(self, texts: Sequence[str], names: Sequence[str]) -> list[np.ndarray]:
        """The named outputs, from one pass over the texts."""
        encodings = self.tokenizer.encode_batch(list(map(normalise, texts)))
        inputs = {
            given.name: np.array(
                [getattr(encoding, _PART_OF_ENCODING[given.name]) for encoding in encodings],
                np.int32 if "int32" in given.type else np.int64,
            )
            for given in self.session.get_inputs()
        }
        return list(self.session.run(list(names), inputs))

    def __call__(self, texts: Sequence[str]) -> ClassScores:
        """Texts × classes. Each text has a pass of its own, since a quantised model's scores depend on the batch."""
        values = np.concatenate([self.outputs([text], [self._output])[0] for text in texts]).astype(float)
        if self.is_export and self.decision_file:
            names, activation = [decision.label for decision in self.decision_file.decisions], "none"
        else:
            from haspi_assets.models.pretrained import activation_of

            names = [str(name) for _, name in sorted(self._config.id2label.items())]
            activation = activation_of(self._config, self.activation)
        if values.shape != (len(texts), len(names)):
            raise InputError(
                f"{self.files[GRAPH_FILE]} gives {values.shape[1:]} values a text, for {len(names)} classes."
            )
        if activation == "softmax":
            values = special.softmax(values, axis=1)
        scores = pd.DataFrame(special.expit(values) if activation == "sigmoid" else values, columns=names)
        return ClassScores(scores, by_place=True, are_independent=activation != "softmax")
