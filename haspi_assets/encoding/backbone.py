"""Any Hugging Face encoder or decoder, as a function from tokens to their last hidden states."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.config import load_config
from haspi_assets.encoding.families import FP32_ONLY, NO_ADAPTER, PADDED, SAME_LENGTH, can_be_packed, int8_refusal
from haspi_assets.encoding.packed import PackedPass
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.encoding.unpadded import each_as_if_alone, named
from haspi_assets.errors import InputError

_BY_LAYER = ("layer_types", "mlp_layer_types", "attention_window")


def _config(folder: Path, layers: float | None) -> Any:
    """The model's configuration, cut off after `layers` layers if it has more. Below 1, `layers` is a share of them."""
    config = load_config(folder)
    text = config.get_text_config()
    if layers:
        depth = text.num_hidden_layers
        min_depth = 2 if config.model_type == "rwkv" else 1  # RWKV divides by its depth - 1
        new_depth = min(max(min_depth, round(layers * depth if layers < 1 else layers)), depth)
        text.num_hidden_layers = new_depth
        for name in _BY_LAYER:
            if isinstance(per_layer := vars(text).get(name), list | tuple):
                setattr(text, name, per_layer[:new_depth])
    return config


def load_pretrained(auto_class: Any, folder: Path, runtime: Runtime, layers: float | None = None) -> Any:
    """Load a model's weights straight to the device, in the runtime's precision: 14 GB for a 7B model in bf16."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = _config(folder, layers)
    try:
        model, report = auto_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32 if config.model_type in FP32_ONLY else runtime.dtype,
            device_map=runtime.device,
            output_loading_info=True,
            trust_remote_code=False,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Cannot load a model from {folder}: {error}") from error
    # transformers fills missing weights with random ones. Only a pooler that is never used may lack them.
    uses_pooler = auto_class is transformers.AutoModelForSequenceClassification
    if missing := sorted(key for key in report["missing_keys"] if uses_pooler or "pooler" not in key):
        raise InputError(f"{folder} lacks weights that its configuration needs, such as {missing[0]}.")
    if getattr(config, "attention_type", None) == "block_sparse":
        for module in model.modules():
            if hasattr(module, "_pad_to_block_size"):
                module.register_forward_pre_hook(_choose_attention, with_kwargs=True)
    return model.eval()


def _choose_attention(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Set BigBird's attention type for each input. By itself it stays with full attention after one short text."""
    inputs = next(
        argument for argument in (*args, kwargs.get("input_ids"), kwargs.get("inputs_embeds")) if argument is not None
    )
    is_short = inputs.shape[1] <= (5 + 2 * model.config.num_random_blocks) * model.config.block_size
    # The switch makes new layers, whose random weights are dropped at once and must not advance the generator.
    with torch.random.fork_rng(devices=[]):
        model.set_attention_type("original_full" if is_short else "block_sparse")


def load_backbone(folder: Path, runtime: Runtime, layers: float | None = None) -> Any:
    model = load_pretrained(transformers.AutoModel, folder, runtime, layers)
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    if getattr(model, "pooler", None) is not None and hasattr(model, "embeddings"):
        pooler_is_optional = "add_pooling_layer" in inspect.signature(type(model).__init__).parameters
        model.pooler = None if pooler_is_optional else torch.nn.Identity()
    model.config.use_cache = model.config.get_text_config().use_cache = False
    if model.config.model_type not in PADDED | SAME_LENGTH:
        _require_token_states(model)
    if runtime.precision == "int8":
        if refusal := int8_refusal(model.config):
            raise InputError(refusal)
        model.packed_pass = PackedPass(model, int8=True)
    return model


def for_caching(backbone: Any, runtime: Runtime) -> Any:
    """The backbone with the packed pass where that is quicker, for states of which no gradient is taken."""
    if (runtime.device, runtime.precision) == ("cpu", "fp32") and can_be_packed(backbone.config):
        backbone.packed_pass = PackedPass(backbone, int8=False)
    return backbone


@torch.no_grad()
def _require_token_states(backbone: Any) -> None:
    """Refuse a model of an untested family unless it gives one repeatable state a token, from token ids alone."""
    ids = _probe_ids(backbone)[:1]
    refused = f"This {backbone.config.model_type} model is not supported"
    try:
        first, again = (token_states(backbone, ids, None) for _ in range(2))
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{refused}: it fails on token ids alone ({error}).") from error
    if first.shape[:-1] != ids.shape:
        raise InputError(f"{refused}: it does not give one state a token.")
    if (first - again).norm() > 0.02 * first.norm():
        raise InputError(f"{refused}: a text's states differ from one pass to the next.")


def _probe_ids(backbone: Any) -> torch.Tensor:
    """The ids of two texts that share only their first token. Even the smallest vocabulary has these ids."""
    return torch.tensor([[5, 6, 5, 7, 6, 6, 5, 7], [5, 7, 6, 5, 7, 5, 7, 6]], device=next(backbone.parameters()).device)


def with_lora(backbone: Any, rank: int) -> Any:
    """The backbone frozen, with a trainable adapter on each linear layer."""
    import peft

    family = backbone.config.model_type
    if family == "squeezebert":
        raise InputError("A squeezebert model has no linear layers to adapt. Fine-tune it without `lora`.")
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=NO_ADAPTER.get(family)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2's layers, and says so
        return peft.get_peft_model(backbone, config).get_base_model()


@torch.no_grad()
def is_causal(backbone: Any) -> bool:
    """Whether the first token's state ignores what follows. No attribute says so for every architecture."""
    # In one batch, since a mixture of experts rounds a token's state by how many others chose the same expert.
    ids = _probe_ids(backbone)
    first, second = backbone(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state.float()
    change = (first - second).norm(dim=-1)
    return bool(change[0] <= 1e-5 * change[-1])


def token_states(
    backbone: Any, ids: torch.Tensor, mask: torch.Tensor | None, embeddings: torch.Tensor | None = None
) -> torch.Tensor:
    """Last hidden states in fp32. `embeddings` replaces the look-up of `ids`, for gradients.

    Rounding has no slope, so a backbone in int8 gives gradients from the fp32 weights that it was rounded from.
    """
    inputs = ids if embeddings is None else embeddings
    if (packed_pass := getattr(backbone, "packed_pass", None)) and not inputs.requires_grad:
        states: torch.Tensor = packed_pass(inputs, mask)
        return states

    def run(inputs: torch.Tensor, attended: torch.Tensor | None) -> torch.Tensor:
        states: torch.Tensor = backbone(**named(inputs), attention_mask=attended).last_hidden_state
        return states.float()

    states = each_as_if_alone(backbone.config, run, inputs, mask)
    # Training pads a batch past its longest text.
    extra_padding = 0 if mask is None else mask.shape[1] - states.shape[1]
    return torch.nn.functional.pad(states, (0, 0, 0, extra_padding)) if extra_padding else states


def pooled_mask(ids: torch.Tensor, mask: torch.Tensor, tokeniser: Tokeniser) -> torch.Tensor:
    """The attended tokens that a head may pool. With a context, only the tokens after its separator, or the last."""
    if not tokeniser.context:
        return mask
    positions = torch.arange(ids.shape[1], device=ids.device)
    separators = (ids == tokeniser.separator_id) & (positions >= tokeniser.context_start)
    text_start = separators.int().argmax(dim=1, keepdim=True) + 1
    return mask & (positions >= text_start.minimum(mask.sum(dim=1, keepdim=True) - 1))


def mean_state(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """φ: the mean over attended tokens, special tokens included."""
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def last_state(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states[torch.arange(len(states), device=states.device), mask.cumsum(dim=1).argmax(dim=1)]
