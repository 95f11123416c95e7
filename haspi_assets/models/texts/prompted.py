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

_PLACE = "\ue000text\ue000"
_DAY = datetime(2024, 7, 26)
"""What a chat template is told when it asks for today's date, or scores would change overnight. Llama 3.1 has it."""


def _with_fixed_date(template: str) -> str:
    """A macro takes the place of transformers' `strftime_now`, since no function can be passed to a template."""
    codes = {f"%{code}": _DAY.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
    codes |= {"%-d": str(_DAY.day), "%-m": str(_DAY.month)}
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
        """Both are by label. A label's first answer is the positive one."""
        self._prompts, self._answers, self._runtime = prompts, answers, runtime
        self._tokeniser, self._has_encoder = load_tokeniser(folder, max_length), load_config(folder).is_encoder_decoder
        self._backend = self._tokeniser.backend
        self._is_chat = bool(self._backend.chat_template)
        self._template = _with_fixed_date(self._backend.get_chat_template()) if self._is_chat else None
        self._markers = [own.content for own in self._backend.added_tokens_decoder.values() if own.special]
        kind = transformers.AutoModelForSeq2SeqLM if self._has_encoder else transformers.AutoModelForCausalLM
        self._model = load_pretrained(kind, folder, runtime)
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

    def _whole(self, prompt: str, text: str) -> list[int]:
        if not any(marker in text for marker in self._markers):
            return self._ids(self._rendered(prompt, text), framed=True)
        # A marker that was typed in the text stays text, so the text is tokenised apart from the prompt.
        first, *others = (self._ids(part) for part in self._rendered(prompt, _PLACE).split(_PLACE))
        for marker in self._markers:  # some vocabularies have them as ordinary pieces too
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        ids = first + [token for part in others for token in self._ids(text, as_text=True) + part]
        frame, bare = self._ids("a", framed=True), self._ids("a")
        start = frame.index(bare[0])
        return frame[:start] + ids + frame[start + len(bare) :]

    def input_ids(self, prompt: str, text: str, room: int) -> list[int]:
        """The text loses its end until all fits."""
        if len(ids := self._whole(prompt, text)) <= room:
            return ids or [self._tokeniser.boundary_id]
        if (least := len(self._whole(prompt, ""))) > room:
            raise InputError(f"The prompt alone has {least} tokens, and the model has room for {room}.")
        spans = self._backend(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ends = [0, *(end for _, end in spans["offset_mapping"][: room + 1])]
        fits = bisect(ends, room, key=lambda end: len(self._whole(prompt, text[:end])))
        return self._whole(prompt, text[: ends[fits - 1]])

    def answer_ids(self, prompt: str, answers: Sequence[str]) -> list[list[int]]:
        """As they would go on from the prompt."""
        before = "" if self._has_encoder else self._rendered(prompt, "a")
        space, start = " " * bool(before and not self._is_chat and not before[-1].isspace()), self._ids(before)
        joined = [self._ids(before + space + answer) for answer in answers]
        found = [
            ids[len(start) :] if ids[: len(start)] == start else self._ids(space + answer)
            for ids, answer in zip(joined, answers, strict=True)
        ]
        for at, (answer, ids) in enumerate(zip(answers, found, strict=True)):
            if not ids or (self._backend.unk_token_id in ids):
                raise InputError(f"The model cannot spell the answer {answer!r}.")
            if any(other[: len(ids)] == ids for other in found[:at] + found[at + 1 :]):
                raise InputError(
                    f"The answer {answer!r} is the start of another, so it could never be the less likely."
                )
        return found

    def __call__(self, texts: list[str]) -> pd.DataFrame:
        scores, known = {}, dict[tuple[str, frozenset[str]], pd.DataFrame]()
        for label, answers in self._answers.items():
            if (key := (prompt := self._prompts[label], frozenset(answers))) not in known:
                ids = self.answer_ids(prompt, answers)
                room = self._tokeniser.max_length - (0 if self._has_encoder else max(map(len, ids)) - 1)
                likelihoods = self._likelihoods([np.array(self.input_ids(prompt, text, room)) for text in texts], ids)
                known[key] = pd.DataFrame(special.softmax(likelihoods, axis=1), columns=list(answers))
            scores[label] = known[key][answers[0]]
        return pd.DataFrame(scores)

    @torch.inference_mode()
    def _likelihoods(self, inputs: list[np.ndarray], answers: list[list[int]]) -> np.ndarray:
        """Inputs × answers: the sum of the log-probabilities of an answer's tokens."""

        def batch(rows: np.ndarray) -> np.ndarray:
            own = [inputs[row] for row in rows]
            # Answers of one token, and any others that differ only in their last, share a pass.
            starts = list(dict.fromkeys(tuple(ids[:-1]) for ids in answers))
            passes = self._decoded(own, starts) if self._has_encoder else [self._continued(own, ids) for ids in starts]
            after = {start: logits.float().log_softmax(dim=2) for start, logits in zip(starts, passes, strict=True)}
            sums = [after[tuple(ids[:-1])][:, list(range(len(ids))), ids].sum(dim=1) for ids in answers]
            return torch.stack(sums, dim=1).cpu().double().numpy()

        return np.array(map_in_order(list(map(len, inputs)), self._runtime, batch, lambda done: None))

    def _decoded(self, inputs: list[np.ndarray], starts: list[tuple[int, ...]]) -> list[torch.Tensor]:
        ids, mask = pad(inputs, self._tokeniser.pad_id, self._runtime.device)
        read = {
            "encoder_outputs": self._model.get_encoder()(input_ids=ids, attention_mask=mask),
            "attention_mask": mask,
        }
        settings, logits = self._model.generation_config, []
        opening = [own for own in (settings.decoder_start_token_id, settings.forced_bos_token_id) if own is not None]
        for start in starts:
            given = ids.new_tensor([*(opening or [self._tokeniser.boundary_id]), *start]).repeat(len(ids), 1)
            logits.append(self._model(**read, decoder_input_ids=given, use_cache=False).logits[:, -len(start) - 1 :])
        return logits

    def _continued(self, inputs: list[np.ndarray], start: tuple[int, ...]) -> torch.Tensor:
        """Padding is on the right, where a causal model cannot see it."""
        ids, mask = pad([np.r_[own, start].astype(int) for own in inputs], self._tokeniser.pad_id, self._runtime.device)
        kept = ids.shape[1] - min(map(len, inputs)) + 1
        options: dict[str, Any] = {"logits_to_keep": kept}
        options = options if "logits_to_keep" in inspect.signature(self._model.forward).parameters else {}
        logits = self._model(input_ids=ids, attention_mask=mask, use_cache=False, **options).logits
        ends = mask.sum(dim=1) - ids.shape[1] + logits.shape[1]
        return torch.stack([own[end - len(start) - 1 : end] for own, end in zip(logits, ends.tolist(), strict=True)])
