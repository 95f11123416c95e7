"""An ONNX text classifier with its tokenizer, as a function from texts to scores: an export, or anybody else's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.encoding.families import longest_input
from haspi_assets.encoding.tokens import DEFAULT_MAX_LENGTH
from haspi_assets.errors import InputError
from haspi_assets.models.decisions.decision_file import DECISION_FILE, DecisionFile

GRAPH_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
_PART_OF_ENCODING = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def onnx_files(model: Path) -> dict[str, Path]:
    """By role, the files of a folder or of one graph. A graph in the subfolder `onnx` has the others above it.

    The graph is named even if it is missing, so that a study can be loaded before its export is made.
    """
    graphs = [model] if model.suffix == ".onnx" else [model / GRAPH_FILE, model / "onnx" / GRAPH_FILE]
    graph = next((path for path in graphs if path.is_file()), graphs[0])
    folders = [graph.parent, *[graph.parent.parent] * (graph.parent.name == "onnx")]
    names = [TOKENIZER_FILE, DECISION_FILE, "config.json", "tokenizer_config.json"]
    names += [f"{graph.name}.data", f"{graph.name}_data"]
    found = {name: folder / name for folder in reversed(folders) for name in names if (folder / name).is_file()}
    return {GRAPH_FILE: graph} | found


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
            "scores" if self.decision_file else "logits",
        )
        if wanted not in names and not (self.activation and len(names) == 1):
            raise InputError(
                f"{self.files[GRAPH_FILE]} has no output {wanted!r}, but {', '.join(names[:4])}. If it has one output "
                "for the classes, say with `activation` what makes that scores."
            )
        return wanted if wanted in names else names[0]

    @cached_property
    def _config(self) -> Any:
        from haspi_assets.encoding.config import load_config

        return load_config(self.files["config.json"].parent)

    @cached_property
    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(self.files[TOKENIZER_FILE]))
        except Exception as error:  # the library raises plain Exceptions
            raise InputError(f"Cannot read {self.files[TOKENIZER_FILE]}: {error}") from None
        if self.decision_file:
            return tokenizer
        # As a pretrained arm reads it. The file's own truncation is whatever was used last before it was saved.
        settings = self.files.get("tokenizer_config.json")
        own_limit = json.loads(settings.read_bytes()).get("model_max_length") if settings else None
        width = self.session.get_inputs()[0].shape[-1]
        fixed_width = width if isinstance(width, int) else None
        limits = [self.max_length or DEFAULT_MAX_LENGTH, own_limit, longest_input(self._config), fixed_width]
        tokenizer.enable_truncation(int(min(filter(None, limits))))
        tokenizer.enable_padding(length=fixed_width, pad_id=getattr(self._config, "pad_token_id", None) or 0)
        tokenizer.encode_special_tokens = True
        return tokenizer

    def outputs(self, texts: Sequence[str], names: Sequence[str]) -> list[np.ndarray]:
        """The named outputs, from one pass over the texts."""
        encodings = self.tokenizer.encode_batch(list(texts))
        inputs = {
            given.name: np.array(
                [getattr(encoding, _PART_OF_ENCODING[given.name]) for encoding in encodings],
                np.int32 if "int32" in given.type else np.int64,
            )
            for given in self.session.get_inputs()
        }
        return list(self.session.run(list(names), inputs))

    def __call__(self, texts: Sequence[str]) -> pd.DataFrame:
        """Texts × classes. Each text has a pass of its own, since a quantised model's scores depend on the batch."""
        values = np.concatenate([self.outputs([text], [self._output])[0] for text in texts]).astype(float)
        if self.decision_file:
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
        return pd.DataFrame(special.expit(values) if activation == "sigmoid" else values, columns=names)
