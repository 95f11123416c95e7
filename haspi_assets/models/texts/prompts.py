"""From a prompt, a text and the answers to the token ids that a language model reads."""

import inspect
import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.errors import InputError

Ids = tuple[int, ...]
_TEXT, _SYSTEM = "\ue000text\ue000", "\ue000system\ue000"
"""Placeholders that no template changes, and that Python's repr would."""
_FIXED_DATE = datetime(2024, 7, 26)
"""What a chat template is told when it asks for today's date, or scores would change overnight. Llama 3.1 has it."""


@dataclass(frozen=True)
class Framing:
    """What stands around the prompt."""

    system: str | None = None
    template_options: Mapping[str, Any] = field(default_factory=dict)
    answer_prefix: str = ""


def _with_fixed_date(template: str) -> str:
    """Put a macro in the place of transformers' `strftime_now`, since no function can be passed to a template."""
    codes = {f"%{code}": _FIXED_DATE.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
    codes |= {"%-d": str(_FIXED_DATE.day), "%-m": str(_FIXED_DATE.month)}
    replaced = "".join(f" | replace({code!r}, {text!r})" for code, text in codes.items())
    return "{% macro strftime_now(format) %}{{ format" + replaced + " }}{% endmacro %}\n" + template


def _starts(ids: Ids, other: Ids) -> bool:
    return other[: len(ids)] == ids


class Prompts:
    def __init__(self, tokeniser: Tokeniser, framing: Framing, *, has_encoder: bool) -> None:
        self._tokeniser, self._backend = tokeniser, tokeniser.backend
        self._framing, self._has_encoder = framing, has_encoder
        self._prefix = framing.answer_prefix.rstrip(" ")  # a token takes the space before it along
        self._markers = [token.content for token in self._backend.added_tokens_decoder.values() if token.special]
        self._template = self._backend.get_chat_template() if self._backend.chat_template else None
        if self._template:
            self._require_known_options(self._template)
            self._template = _with_fixed_date(self._template)
            self._in_parts = self._wants_parts()
        elif framing.system or framing.template_options:
            key = "system" if framing.system else "template_options"
            raise InputError(f"The model has no chat template, so `{key}` would be lost. Say it all in `prompt`.")

    def _require_known_options(self, template: str) -> None:
        """A template ignores an option that it does not know, so a misspelt one would pass in silence."""
        taken = {"messages", *inspect.signature(self._backend.apply_chat_template).parameters} - {"tools", "documents"}
        for name in self._framing.template_options:
            if name in taken or not re.search(rf"\b{re.escape(name)}\b", template):
                raise InputError(
                    f"The model's chat template has no option {name!r}. Correct it under `template_options`."
                )

    def _wants_parts(self) -> bool:
        """Whether a message has to be a list of parts. Such a template drops a plain string without an error."""
        system, problems = self._framing.system and _SYSTEM, []
        for in_parts in (False, True):
            try:
                rendered = self._chat(system, _TEXT, in_parts)
            except Exception as error:  # a template raises what it likes
                problems.append(f"fails ({error})")
                continue
            if _TEXT not in rendered:
                problems.append("leaves out the text, so every text would get one score")
            elif system and system not in rendered:
                problems.append("leaves out the system prompt")
            else:
                return in_parts
        advice = "Move `system` into `prompt`, or give" if system else "Give"
        raise InputError(
            f"The model's chat template {', or '.join(dict.fromkeys(problems))}, whether a message is a string or a "
            f"list of parts. {advice} what the template needs under `template_options`."
        )

    def _chat(self, system: str | None, content: str, in_parts: bool) -> str:
        turns = {"system": system, "user": content} if system else {"user": content}
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if in_parts else said}
            for role, said in turns.items()
        ]
        options = {"tokenize": False, "add_generation_prompt": True, "chat_template": self._template}
        return str(self._backend.apply_chat_template(messages, **options, **self._framing.template_options))

    def _rendered(self, prompt: str, text: str) -> str:
        rendered, system = prompt.replace("{text}", text), self._framing.system
        if self._template:
            rendered = self._chat(system and system.replace("{text}", text), rendered, self._in_parts)
        if self._has_encoder or not self._prefix:
            return rendered
        needs_space = not (self._template or prompt[-1].isspace() or self._prefix[0].isspace())
        return rendered + " " * needs_space + self._prefix

    def _ids(self, text: str, *, framed: bool = False, as_text: bool = False) -> list[int]:
        options = {"add_special_tokens": framed and not self._template, "split_special_tokens": as_text}
        return list(self._backend(text, **options, verbose=False)["input_ids"])

    def _untruncated_ids(self, prompt: str, text: str) -> list[int]:
        if not any(marker in text for marker in self._markers):
            return self._ids(self._rendered(prompt, text), framed=True)
        # A marker that was typed in the text stays text, so the text is tokenised apart from the prompt.
        first, *others = (self._ids(part) for part in self._rendered(prompt, _TEXT).split(_TEXT))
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

    @property
    def decoder_prefix(self) -> list[int]:
        """The answer prefix of an encoder-decoder. A causal model has it at the end of its input."""
        return self._ids(self._prefix) if self._has_encoder else []

    def spellings(self, prompt: str, answers: Sequence[str]) -> list[list[Ids]]:
        """For each answer, the ids of its spellings: as written first, then in other cases, with a space or none."""
        before = self._prefix if self._has_encoder else self._rendered(prompt, "a")
        before_ids = tuple(self._ids(before))
        is_mid_line = bool(before[-1:].strip() and (self._prefix or not self._template))
        spaces = (" ", "") if is_mid_line else ("", " ")

        def ids_of(spelling: str) -> Ids:
            joined = tuple(self._ids(before + spelling))
            return joined[len(before_ids) :] if _starts(before_ids, joined) else tuple(self._ids(spelling))

        def is_spelt(ids: Ids) -> bool:
            return bool(ids) and self._backend.unk_token_id not in ids

        written = [ids_of(spaces[0] + answer) for answer in answers]
        for index, (answer, ids) in enumerate(zip(answers, written, strict=True)):
            if not is_spelt(ids):
                raise InputError(f"The model cannot spell the answer {answer!r}. Choose an answer in its vocabulary.")
            if any(_starts(ids, other) for other in written[:index] + written[index + 1 :]):
                raise InputError(
                    f"The answer {answer!r} is the start of another, so it could never be the less likely. "
                    "Choose answers that start differently."
                )
        by_answer = [[ids] for ids in written]
        for answer, own in zip(answers, by_answer, strict=True):
            for cased in (answer, answer.lower(), answer.capitalize(), answer.title(), answer.upper()):
                for ids in filter(is_spelt, (ids_of(space + cased) for space in spaces)):
                    # No way to go on may count twice.
                    if not any(_starts(ids, other) or _starts(other, ids) for kept in by_answer for other in kept):
                        own.append(ids)
        return by_answer
