"""Scores from a server: one JSON request a text, and none that has been paid for before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from haspi_assets.models.texts.answers import Answering, Answers
from haspi_assets.models.texts.calls import Calls, Refusal, Send, Server, TextRequest
from haspi_assets.models.texts.questions import Question, Reading, UnreadableError, filled
from haspi_assets.models.texts.replies import Replies, open_replies
from haspi_assets.models.texts.scorer import TextError
from warehouse.files import digest_of

_SKIP_IT = "If only this text is at fault, `max_characters` cuts it, and `refused: skip` leaves it without a verdict."

Asked = dict[str, tuple[TextRequest, list[Question]]]
"""By key, a request and the questions that its reply answers."""


@dataclass(kw_only=True)
class Endpoint(Answering):
    server: Server
    questions: Mapping[str, Question]
    """By label. Labels with the same request share a call."""
    version: str | None
    blank: str
    max_characters: int | None
    skips_refused: bool
    min_share: float = 0
    folder: Path
    """Where replies are kept."""
    _failures: dict[str, str | Refusal] = field(default_factory=dict)
    """Skipped requests. Their cause may pass, so only this object remembers not to ask again."""
    _objection: str = ""
    """A refusal that a plainer request got round, so that the next need not be refused first."""

    def __post_init__(self) -> None:
        self.labels = list(self.questions)

    @cached_property
    def _file(self) -> Path:
        return self.folder / f"{digest_of(self.server.url)}.sqlite"

    def _asked(self, texts: Sequence[str]) -> tuple[list[list[str]], Asked]:
        """The key of each text and label, and the requests."""
        keys: list[list[str]] = [[] for _ in texts]
        asked: Asked = {}
        for text, own_keys in zip(texts, keys, strict=True):
            sent = text[: self.max_characters]
            for question in self.questions.values():
                body = filled(question.request, sent if sent.strip() else self.blank or sent)
                own_keys.append(key := digest_of([body, self.server.headers, self.version]))
                asked.setdefault(key, (TextRequest(text, body), []))[1].append(question)
        return keys, asked

    def _usable_replies(self, replies: Replies, asked: Asked) -> dict[str, str | Refusal]:
        """The stored replies by key. One that could never be read may have been a passing fault, and is asked again."""
        stored = replies.find(list(asked)).items()
        return {key: reply for key, (reply, was_read) in stored if was_read or not _fault(reply, asked[key][1])}

    def calls_for(self, texts: Sequence[str]) -> int:
        """How many requests these texts still need."""
        _, asked = self._asked(texts)
        if not self._file.exists():
            return len(asked)
        with open_replies(self._file) as replies:
            return len(asked) - len(self._usable_replies(replies, asked))

    @property
    def calls_a_text(self) -> int:
        return len({digest_of(question.request) for question in self.questions.values()})

    def _replies(self, texts: Sequence[str]) -> list[list[str | Refusal]]:
        """The reply for each text and label."""
        keys, asked = self._asked(texts)
        with open_replies(self._file) as replies:
            found = self._usable_replies(replies, asked)
            found |= {key: self._failures[key] for key in asked if key in self._failures}
            if missing := [key for key in asked if key not in found]:
                Calls(self.server, self.server.token()).each(partial(self._fetch, replies, asked, found), missing)
        return [[found[key] for key in own_keys] for own_keys in keys]

    def _fetch(self, replies: Replies, asked: Asked, found: dict[str, str | Refusal], send: Send, key: str) -> None:
        request, questions = asked[key]
        body = questions[0].plainer(request.body, self._objection) or request.body
        reply = send(TextRequest(request.text, body))
        if isinstance(reply, Refusal) and (body := questions[0].plainer(body, problem := reply.problem)):
            reply = send(TextRequest(request.text, body))
            self._objection = problem if isinstance(reply, str) else self._objection
        fault = _fault(reply, questions)
        if isinstance(reply, str):
            replies.store(key, reply, not fault)
        if fault and not self.skips_refused:
            raise TextError(f"{fault} {_SKIP_IT}", request.text)
        if fault:
            self._failures[key] = reply
        found[key] = reply

    def __call__(self, texts: list[str]) -> Answers:
        scores, shares, is_cut = np.full((3, len(texts), len(self.questions)), np.nan)
        for row, (text, replies) in enumerate(zip(texts, self._replies(texts), strict=True)):
            for column, (question, reply) in enumerate(zip(self.questions.values(), replies, strict=True)):
                scores[row, column], shares[row, column] = self._reading(question, reply, text)
            if self.max_characters:
                is_cut[row] = len(text) > self.max_characters
        return Answers(scores, shares, is_cut)

    def _reading(self, question: Question, reply: str | Refusal, text: str) -> Reading:
        if not (fault := _fault(reply, [question])):
            return question.read(str(reply))
        if not self.skips_refused:
            raise TextError(fault, text)
        return Reading()

    def why_none(self, text: str, label: str) -> str:
        question, reply = self.questions[label], self._replies([text])[0][self.labels.index(label)]
        fault = _fault(reply, [question])
        why = f"The call failed: {fault}" if fault else question.why_none(str(reply))
        return why if text.strip() else f"{why} `blank` says what to send in place of an empty text."


def _fault(reply: str | Refusal, questions: Sequence[Question]) -> str | None:
    """Why the reply does not answer these questions, or None if it does."""
    if isinstance(reply, Refusal):
        return reply.problem
    try:
        for question in questions:
            question.read(reply)
    except UnreadableError as error:
        return f"the reply has {error}: {reply[:300]}"
    return None
