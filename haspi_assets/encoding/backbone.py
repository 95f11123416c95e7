"""Any Hugging Face encoder or decoder, as a function from tokens to their last hidden states."""

import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.config import load_config
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.errors import InputError


def _config(folder: Path, layers: float | None) -> Any:
    """Of the model cut off after so many layers, where it has more. Below 1, `layers` is a share of them."""
    config = load_config(folder)
    text = config.get_text_config()
    if layers:
        wanted = layers * text.num_hidden_layers if layers < 1 else layers
        text.num_hidden_layers = min(max(1, round(wanted)), text.num_hidden_layers)
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[: text.num_hidden_layers]
    return config


def load_pretrained(auto_class: Any, folder: Path, runtime: Runtime, layers: float | None = None) -> Any:
    """Weights go straight to the device in the runtime's precision: 14 GB for a 7B model in bf16."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = auto_class.from_pretrained(
            folder,
            config=_config(folder, layers),
            dtype=runtime.dtype,
            device_map=runtime.device,
            output_loading_info=True,
            trust_remote_code=False,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Cannot load a model from {folder}: {error}") from error
    # transformers fills missing weights with random ones. Only a pooler that is never used may lack them.
    pooled = auto_class is transformers.AutoModelForSequenceClassification
    if missing := sorted(key for key in report["missing_keys"] if pooled or "pooler" not in key):
        raise InputError(f"{folder} lacks weights that its configuration needs, such as {missing[0]}.")
    return model.eval()


def load_backbone(folder: Path, runtime: Runtime, layers: float | None = None) -> Any:
    model = load_pretrained(transformers.AutoModel, folder, runtime, layers)
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    if getattr(model, "pooler", None) is not None and hasattr(model, "embeddings"):
        model.pooler = None
    model.config.use_cache = False
    return model


def with_lora(backbone: Any, rank: int) -> Any:
    """The backbone frozen, with a trainable adapter on each linear layer."""
    import peft

    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2's layers, and says so
        return peft.get_peft_model(backbone, config).get_base_model()


@torch.no_grad()
def is_causal(backbone: Any) -> bool:
    """Whether the first token's state ignores what follows. No attribute says so for every architecture."""
    device = next(backbone.parameters()).device
    first, second = (token_states(backbone, torch.tensor([[5, last]], device=device), None)[0, 0] for last in (6, 7))
    return torch.equal(first, second)


def token_states(
    backbone: Any, ids: torch.Tensor, mask: torch.Tensor | None, embeddings: torch.Tensor | None = None
) -> torch.Tensor:
    """Last hidden states in fp32. `embeddings` replaces the look-up of `ids`, for gradients."""
    inputs = {"input_ids": ids} if embeddings is None else {"inputs_embeds": embeddings}
    states: torch.Tensor = backbone(**inputs, attention_mask=mask).last_hidden_state
    return states.float()


def pooled_mask(ids: torch.Tensor, mask: torch.Tensor, tokeniser: Tokeniser) -> torch.Tensor:
    """The attended tokens that a head may pool: with a context, those after its separator, and at least the last."""
    if not tokeniser.context:
        return mask
    places = torch.arange(ids.shape[1], device=ids.device)
    separators = (ids == tokeniser.separator_id) & (places >= tokeniser.context_start)
    first = separators.int().argmax(dim=1, keepdim=True) + 1
    return mask & (places >= first.minimum(mask.sum(dim=1, keepdim=True) - 1))


def mean_state(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """φ: the mean over attended tokens, special tokens included."""
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def last_state(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states[torch.arange(len(states), device=states.device), mask.cumsum(dim=1).argmax(dim=1)]
