"""A language model as a classifier: the probability of one answer among those that it is offered."""

import inspect
from bisect import bisect
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from scipy import special

from haspi_assets.encoding.backbone import is_causal, load_pretrained
from haspi_assets.encoding.batching import Runtime, map_in_order, pad
from haspi_assets.encoding.config import load_config
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.errors import InputError

_TEXT_PLACEHOLDER = "\ue000text\ue000"
_FIXED_DATE = datetime(2024, 7, 26)
"""What a chat template is told when it asks for today's date, or scores would change overnight. Llama 3.1 has it."""


def _with_fixed_date(template: str) -> str:
    """Put a macro in the place of transformers' `strftime_now`, since no function can be passed to a template."""
    codes = {f"%{code}": _FIXED_DATE.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
    codes |= {"%-d": str(_FIXED_DATE.day), "%-m": str(_FIXED_DATE.month)}
    replaced = "".join(f" | replace({code!r}, {text!r})" for code, text in codes.items())
    return "{% macro strftime_now(format) %}{{ format" + replaced + " }}{% endmacro %}\n" + template


class Prompted:
    def __init__(
        self,
        folder: Path,
        prompts: Mapping[str, str],
        answers: Mapping[str, Sequence[str]],
        max_length: int | None,
        runtime: Runtime,
    ) -> None:
        """`prompts` and `answers` are by label. A label's first answer is the positive one."""
        self._prompts, self._answers, self._runtime = prompts, answers, runtime
        self._tokeniser = load_tokeniser(folder, max_length)
        self._has_encoder = load_config(folder).is_encoder_decoder
        self._backend = self._tokeniser.backend
        self._is_chat = bool(self._backend.chat_template)
        self._template = _with_fixed_date(self._backend.get_chat_template()) if self._is_chat else None
        self._markers = [token.content for token in self._backend.added_tokens_decoder.values() if token.special]
        auto_class = transformers.AutoModelForSeq2SeqLM if self._has_encoder else transformers.AutoModelForCausalLM
        self._model = load_pretrained(auto_class, folder, runtime)
        if not (self._has_encoder or is_causal(self._model.base_model)):
            raise InputError("`method: prompted` needs a causal or an encoder-decoder language model.")

    def _rendered(self, prompt: str, text: str) -> str:
        content = prompt.replace("{text}", text)
        if not self._is_chat:
            return content
        message = [{"role": "user", "content": content}]
        options = {"tokenize": False, "add_generation_prompt": True, "chat_template": self._template}
        return str(self._backend.apply_chat_template(message, **options))

    def _ids(self, text: str, *, framed: bool = False, as_text: bool = False) -> list[int]:
        options = {"add_special_tokens": framed and not self._is_chat, "split_special_tokens": as_text}
        return list(self._backend(text, **options, verbose=False)["input_ids"])

    def _untruncated_ids(self, prompt: str, text: str) -> list[int]:
        if not any(marker in text for marker in self._markers):
            return self._ids(self._rendered(prompt, text), framed=True)
        # A marker that was typed in the text stays text, so the text is tokenised apart from the prompt.
        first, *others = (
            self._ids(part) for part in self._rendered(prompt, _TEXT_PLACEHOLDER).split(_TEXT_PLACEHOLDER)
        )
        for marker in self._markers:  # some vocabularies have them as ordinary pieces too
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        ids = first + [token for part in others for token in self._ids(text, as_text=True) + part]
        frame, bare = self._ids("a", framed=True), self._ids("a")
        start = frame.index(bare[0])
        return frame[:start] + ids + frame[start + len(bare) :]

    def input_ids(self, prompt: str, text: str, room: int) -> list[int]:
        """The ids of the prompt with the text in it. The text loses its end until they fit in `room` tokens."""
        if len(ids := self._untruncated_ids(prompt, text)) <= room:
            return ids or [self._tokeniser.boundary_id]
        if (prompt_length := len(self._untruncated_ids(prompt, ""))) > room:
            raise InputError(
                f"The prompt alone has {prompt_length} tokens, and the model has room for {room}. "
                "Shorten the prompt, or raise `max_length`."
            )
        spans = self._backend(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ends = [0, *(end for _, end in spans["offset_mapping"][: room + 1])]
        fits = bisect(ends, room, key=lambda end: len(self._untruncated_ids(prompt, text[:end])))
        return self._untruncated_ids(prompt, text[: ends[fits - 1]])

    def answer_ids(self, prompt: str, answers: Sequence[str]) -> list[list[int]]:
        """Each answer's ids, as the answer would be tokenised after the prompt."""
        rendered = "" if self._has_encoder else self._rendered(prompt, "a")
        space = " " if rendered and not self._is_chat and not rendered[-1].isspace() else ""
        prompt_ids = self._ids(rendered)
        joined = [self._ids(rendered + space + answer) for answer in answers]
        ids_by_answer = [
            ids[len(prompt_ids) :] if ids[: len(prompt_ids)] == prompt_ids else self._ids(space + answer)
            for ids, answer in zip(joined, answers, strict=True)
        ]
        for index, (answer, ids) in enumerate(zip(answers, ids_by_answer, strict=True)):
            if not ids or (self._backend.unk_token_id in ids):
                raise InputError(f"The model cannot spell the answer {answer!r}. Choose an answer in its vocabulary.")
            if any(other[: len(ids)] == ids for other in ids_by_answer[:index] + ids_by_answer[index + 1 :]):
                raise InputError(
                    f"The answer {answer!r} is the start of another, so it could never be the less likely. "
                    "Choose answers that start differently."
                )
        return ids_by_answer

    def __call__(self, texts: list[str]) -> pd.DataFrame:
        scores = {}
        probabilities: dict[tuple[str, frozenset[str]], pd.DataFrame] = {}
        for label, answers in self._answers.items():
            prompt = self._prompts[label]
            key = (prompt, frozenset(answers))  # labels with one prompt and the same answers share their passes
            if key not in probabilities:
                ids = self.answer_ids(prompt, answers)
                room = self._tokeniser.max_length - (0 if self._has_encoder else max(map(len, ids)) - 1)
                likelihoods = self._likelihoods([np.array(self.input_ids(prompt, text, room)) for text in texts], ids)
                probabilities[key] = pd.DataFrame(special.softmax(likelihoods, axis=1), columns=list(answers))
            scores[label] = probabilities[key][answers[0]]
        return pd.DataFrame(scores)

    @torch.inference_mode()
    def _likelihoods(self, inputs: list[np.ndarray], answers: list[list[int]]) -> np.ndarray:
        """Inputs × answers: the sum of the log-probabilities of an answer's tokens."""

        def batch(rows: np.ndarray) -> np.ndarray:
            prompts = [inputs[row] for row in rows]
            # Answers of one token, and any others that differ only in their last, share a pass.
            prefixes = list(dict.fromkeys(tuple(answer[:-1]) for answer in answers))
            passes = (
                self._decoded(prompts, prefixes)
                if self._has_encoder
                else [self._continued(prompts, prefix) for prefix in prefixes]
            )
            log_probabilities = {
                prefix: logits.float().log_softmax(dim=2) for prefix, logits in zip(prefixes, passes, strict=True)
            }
            sums = [
                log_probabilities[tuple(answer[:-1])][:, list(range(len(answer))), answer].sum(dim=1)
                for answer in answers
            ]
            return torch.stack(sums, dim=1).cpu().double().numpy()

        return np.array(map_in_order(list(map(len, inputs)), self._runtime, batch, lambda done: None))

    def _decoded(self, inputs: list[np.ndarray], prefixes: list[tuple[int, ...]]) -> list[torch.Tensor]:
        """For each answer prefix, an encoder-decoder's logits for the prefix's tokens and the token after them."""
        ids, mask = pad(inputs, self._tokeniser.pad_id, self._runtime.device)
        encoded = {
            "encoder_outputs": self._model.get_encoder()(input_ids=ids, attention_mask=mask),
            "attention_mask": mask,
        }
        settings, logits = self._model.generation_config, []
        opening = [
            token for token in (settings.decoder_start_token_id, settings.forced_bos_token_id) if token is not None
        ]
        for prefix in prefixes:
            decoder_ids = ids.new_tensor([*(opening or [self._tokeniser.boundary_id]), *prefix]).repeat(len(ids), 1)
            logits.append(
                self._model(**encoded, decoder_input_ids=decoder_ids, use_cache=False).logits[:, -len(prefix) - 1 :]
            )
        return logits

    def _continued(self, inputs: list[np.ndarray], prefix: tuple[int, ...]) -> torch.Tensor:
        """A causal model's logits for an answer prefix's tokens and the token after them."""
        # Padding is on the right, where a causal model cannot see it.
        ids, mask = pad(
            [np.r_[prompt, prefix].astype(int) for prompt in inputs], self._tokeniser.pad_id, self._runtime.device
        )
        n_logits = ids.shape[1] - min(map(len, inputs)) + 1
        options: dict[str, Any] = {"logits_to_keep": n_logits}
        options = options if "logits_to_keep" in inspect.signature(self._model.forward).parameters else {}
        logits = self._model(input_ids=ids, attention_mask=mask, use_cache=False, **options).logits
        ends = mask.sum(dim=1) - ids.shape[1] + logits.shape[1]
        return torch.stack([row[end - len(prefix) - 1 : end] for row, end in zip(logits, ends.tolist(), strict=True)])
