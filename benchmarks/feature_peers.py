"""Other tools' ways from texts to mean states, on one CPU thread."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

Encode = Callable[[list[str]], np.ndarray]
ONNX_BATCH = 8
"""Quicker than 32 on one thread. sentence-transformers keeps its default."""


def sentence_transformers(encoder: Path, max_length: int) -> Encode:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(encoder), device="cpu")
    model.max_seq_length = max_length
    return partial(model.encode, show_progress_bar=False)


class _MeanState(torch.nn.Module):
    def __init__(self, encoder: Path) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(encoder, attn_implementation="eager")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def onnx_runtime(encoder: Path, max_length: int, scratch: Path) -> tuple[Encode, Encode]:
    """In fp32, and with its dynamic int8. Both get its fusions for transformers, and batches of similar length."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    onnxruntime.disable_telemetry_events()
    model, sizes = _MeanState(encoder).eval(), {0: "texts", 1: "tokens"}
    example = torch.full((2, 8), 5), torch.ones(2, 8, dtype=torch.long).tril(6)
    plain, fused, small = (str(scratch / f"{name}.onnx") for name in ("plain", "fused", "int8"))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, example, plain, input_names=["ids", "mask"], dynamic_shapes=(sizes, sizes), verbose=False
        )
    config = model.model.config
    optimize_model(plain, "bert", config.num_attention_heads, config.hidden_size).save_model_to_file(fused)
    quantize_dynamic(fused, small, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)

    def encode(session: Any, texts: list[str]) -> np.ndarray:
        documents = tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
        lengths = np.array([len(ids) for ids in documents])
        order, features = np.argsort(-lengths), np.empty((len(texts), config.hidden_size), np.float32)
        for rows in np.split(order, range(ONNX_BATCH, len(order), ONNX_BATCH)):
            mask = np.arange(lengths[rows[0]]) < lengths[rows, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([documents[row] for row in rows])
            [features[rows]] = session.run(None, {"ids": ids, "mask": mask.astype(np.int64)})
        return features

    fp32, int8 = (onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in (fused, small))
    return partial(encode, fp32), partial(encode, int8)
