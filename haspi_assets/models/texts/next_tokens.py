"""A language model's probabilities for the tokens that follow a batch of prompts."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from haspi_assets.encoding.backbone import is_causal, load_pretrained
from haspi_assets.encoding.batching import Runtime, pad
from haspi_assets.encoding.families import batching
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.errors import InputError

Following = Callable[[Sequence[int], Sequence[int]], torch.Tensor]
"""From rows of a batch and tokens that follow them, to log-probabilities at each of those tokens and after the last."""

SHARE_AN_OPENING = frozenset({"gemma2", "gemma3_text", "granite", "llama", "mistral", "qwen2", "qwen3"})
"""The families that are tested to go on from one cached pass over the tokens that open every prompt."""


class NextTokens:
    def __init__(
        self, folder: Path, tokeniser: Tokeniser, runtime: Runtime, *, has_encoder: bool, prefix: Sequence[int]
    ) -> None:
        """`prefix` is what an encoder-decoder has already said."""
        self._tokeniser, self._device = tokeniser, runtime.device
        self._has_encoder, self._prefix = has_encoder, prefix
        auto_class = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        self._model = load_pretrained(auto_class, folder, runtime)
        if not (has_encoder or is_causal(self._model.base_model)):
            raise InputError("`method: prompted` needs a causal or an encoder-decoder language model.")

    def keep_in_fp32(self, tokens: Sequence[int]) -> None:
        """Take these tokens' logits in fp32. In bf16 a logit of 20 moves in steps of 1/8, so that many scores tie."""
        head = self._model.get_output_embeddings()
        if not isinstance(head, torch.nn.Linear) or head.weight.dtype == torch.float32:
            return
        ids = torch.tensor(tokens, device=head.weight.device)
        weight, bias = head.weight[ids].float(), None if head.bias is None else head.bias[ids].float()

        # A hook, so that what a model does to its head's output, such as Gemma's soft cap, follows in fp32 too.
        def widened(module: Any, inputs: tuple[torch.Tensor, ...], logits: torch.Tensor) -> torch.Tensor:
            return logits.float().index_copy_(-1, ids, torch.nn.functional.linear(inputs[0].float(), weight, bias))

        head.register_forward_hook(widened)

    def after(self, prompts: list[np.ndarray]) -> Following:
        if not self._has_encoder:
            return partial(self._continued, prompts)
        ids, mask = pad(prompts, self._tokeniser.pad_id, self._device)
        return partial(self._decoded, self._model.get_encoder()(input_ids=ids, attention_mask=mask), mask)

    def _decoded(self, encoded: Any, mask: torch.Tensor, rows: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        settings, rows = self._model.generation_config, list(rows)
        opening = [
            token for token in (settings.decoder_start_token_id, settings.forced_bos_token_id) if token is not None
        ]
        said = [*(opening or [self._tokeniser.boundary_id]), *self._prefix, *tokens]
        logits: torch.Tensor = self._model(
            encoder_outputs=type(encoded)(last_hidden_state=encoded.last_hidden_state[rows]),
            attention_mask=mask[rows],
            decoder_input_ids=torch.tensor([said] * len(rows), device=self._device),
            use_cache=False,
        ).logits
        return logits[:, -len(tokens) - 1 :].float().log_softmax(dim=2)

    def _continued(self, prompts: list[np.ndarray], rows: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        inputs = [np.r_[prompts[row], tokens].astype(int) for row in rows]
        # Padding is on the right, where a causal model cannot see it.
        ids, mask = pad(inputs, self._tokeniser.pad_id, self._device)
        first_needed = min(len(prompts[row]) for row in rows) - 1
        options: dict[str, Any] = {"use_cache": False}
        accepted = inspect.signature(self._model.forward).parameters
        if "logits_to_keep" in accepted:
            options["logits_to_keep"] = ids.shape[1] - first_needed
        if shared := self._shared_opening(ids, first_needed):
            name = "cache" if "cache" in accepted else "past_key_values"  # transformers 5 renamed it on the way
            # The model's own cache would keep to a `sliding_window` that a Llama's attention ignores.
            cached = {name: (cache := transformers.DynamicCache()), "use_cache": True}
            self._model.base_model(input_ids=ids[:1, :shared], **cached)
            cache.batch_repeat_interleave(len(ids))
            options |= cached
        logits = self._model(input_ids=ids[:, shared:], attention_mask=mask, **options).logits
        ends = [len(own) - ids.shape[1] + logits.shape[1] for own in inputs]
        wanted = [row[end - len(tokens) - 1 : end] for row, end in zip(logits, ends, strict=True)]
        return torch.stack(wanted).float().log_softmax(dim=2)

    def _shared_opening(self, ids: torch.Tensor, at_most: int) -> int:
        """How many tokens open every row, and can be read once for all. A guard's are most of its input."""
        config = self._model.config
        if len(ids) == 1 or config.model_type not in SHARE_AN_OPENING or batching(config, ids.shape[1]) != "padded":
            return 0
        return int((ids == ids[0]).all(dim=0)[:at_most].cumprod(dim=0).sum())
