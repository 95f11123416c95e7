"""OpenAI's protocol for chats, which vLLM, llama.cpp and Ollama speak too."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from haspi_assets.models.texts.questions import Question, Reading, UnreadableError, parsed, read_verdict
from haspi_assets.tables.paths import value_at

_ROUTE = "/chat/completions"
_LOG_PROBABILITIES = {"logprobs": True, "top_logprobs": 20}
"""The most that OpenAI and vLLM give."""
_END_OF_THOUGHT = "</think>"
_MARKUP = "*_`\"'“”"


def completions_url(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE).geturl()


def chat_request(
    model: str, system: str | None, prompt: str, template_options: Mapping[str, Any] | None, extra: Mapping[str, Any]
) -> dict[str, Any]:
    """The body of a request. `extra` is laid over it, and its nulls remove keys."""
    messages = [{"role": role, "content": said} for role, said in {"system": system, "user": prompt}.items() if said]
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 16, **_LOG_PROBABILITIES}
    body |= {"chat_template_kwargs": template_options, **extra}
    if not body["logprobs"]:
        body |= dict.fromkeys(_LOG_PROBABILITIES)
    return {key: value for key, value in body.items() if value is not None}


def _plain(text: str) -> str:
    """Without letter case, and without the space and markup that come before an answer."""
    return re.sub(rf"^[\s{_MARKUP}]+", "", text).casefold()


def _opens_with(said: str, answer: str) -> bool:
    """`No, it is kind` opens with the answer `no`, and `No idea` does not."""
    return bool(re.match(rf"{re.escape(_plain(answer))}[{_MARKUP}]*[ \t]*($|[\r\n.,:;!。，])", _plain(said)))


def _token(entry: Any) -> str:
    """Some servers give a token as its vocabulary spells it."""
    return str(entry["token"]).translate({ord("▁"): " ", ord("Ġ"): " ", ord("Ċ"): "\n"})


@dataclass(frozen=True)
class Chat(Question):
    answers: Sequence[str]

    def plainer(self, body: Any, problem: str) -> Any:
        if body.get("logprobs") and re.search("log.?prob", problem, re.IGNORECASE):
            return {key: value for key, value in body.items() if key not in _LOG_PROBABILITIES}
        return None

    def read(self, reply: str) -> Reading:
        choice = _choice(reply)
        said, has_thought = _said(choice["message"])
        try:
            held = self._held(_places(choice, said, has_thought))
        except (LookupError, TypeError, ValueError, OverflowError):
            held = None
        in_words = read_verdict(said, self.answers)
        if held is None or not math.isfinite(share := sum(held)):  # the server gives no log-probabilities to go by
            return in_words
        opened = [own for answer, own in zip(self.answers, held, strict=True) if _opens_with(said, answer)]
        if any(opened):
            return Reading(held[0] / share, min(share, 1))
        # An answer that was said and holds nothing came in tokens that are not text, such as parts of a character.
        return Reading(share=min(share, 1)) if math.isnan(in_words.score) else in_words

    def _held(self, places: Iterator[Any]) -> list[float] | None:
        """Each answer's probability, along the tokens that the model chose. None if the server names no others.

        A token that was not chosen counts for the one answer that it would begin or complete.
        """
        answers, held = list(map(_plain, self.answers)), [0.0] * len(self.answers)
        so_far, reached = "", 1.0

        def fitting(text: str) -> list[int]:
            text = _plain(text)
            is_whole = [text.startswith(own) and not text[len(own) : len(own) + 1].isalnum() for own in answers]
            return [index for index, own in enumerate(answers) if is_whole[index] or own.startswith(text)]

        for place in places:
            if not (others := [entry for entry in place["top_logprobs"] if entry["token"] != place["token"]]):
                return None
            for entry in others:
                if len(fits := fitting(so_far + _token(entry))) == 1:
                    held[fits[0]] += reached * math.exp(entry["logprob"])
            so_far, reached = so_far + _token(place), reached * math.exp(place["logprob"])
            if not (fits := fitting(so_far)):
                return held
            if len(fits) == 1 and len(_plain(so_far)) >= len(answers[fits[0]]):
                held[fits[0]] += reached
                return held
        return None

    def why_none(self, reply: str) -> str:
        message = _choice(reply)["message"]
        said, has_thought = _said(message)
        if has_thought and not said:
            return (
                "The model is still thinking when its tokens run out. Give `template_options`, such as "
                "`{enable_thinking: false}`, or more tokens, with `request: {max_tokens: 2000}`."
            )
        return (
            f"The model says {said or message.get('refusal') or ''!r:.200}. Change `answers` or `prompt`, "
            "so that its reply is one of the answers."
        )


def _choice(reply: str) -> dict[str, Any]:
    choice = value_at(parsed(reply), "choices.0")
    if not (isinstance(choice, dict) and isinstance(choice.get("message"), dict)):
        raise UnreadableError("no message at choices.0.message")
    return choice


def _said(message: dict[str, Any]) -> tuple[str, bool]:
    """What a message says after any thinking, and whether there was some."""
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    _, has_thought, said = str(content or "").rpartition(_END_OF_THOUGHT)
    if said.lstrip().startswith("<think>"):
        return "", True
    return said.strip(), bool(has_thought or message.get("reasoning_content") or message.get("reasoning"))


def _places(choice: dict[str, Any], said: str, has_thought: bool) -> Iterator[Any]:
    """The log-probabilities at each token of what was said. A server may list those of the thinking first."""
    places = choice["logprobs"]["content"]
    start, end = "".join(map(_token, places)).rindex(said) if has_thought else 0, 0
    for place in places:
        if (end := end + len(_token(place))) > start:
            yield place
