"""Scores from an HTTP endpoint: one JSON request a text."""

import json
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.models.texts.posting import Post, poster
from haspi_assets.models.texts.replies import Replies, open_replies
from haspi_assets.models.texts.scorer import TextError
from warehouse.files import digest_of

FIRST_WAIT, LONGEST_WAIT = 0.5, 600


def filled(template: Any, text: str) -> Any:
    """Put the text in place of `{text}` in the values of a JSON document, so that its quotes and braces stay text."""
    if isinstance(template, dict):
        return {key: filled(value, text) for key, value in template.items()}
    if isinstance(template, list):
        return [filled(value, text) for value in template]
    return template.replace("{text}", text) if isinstance(template, str) else template


def score_at(reply: Any, path: str) -> float | None:
    """The finite number at a dotted path in a reply, or None.

    A part of the path is a key, an index in a list, or `name=value` for the item of a list that has that value.
    """
    for part in path.split("."):
        name, equals, value = part.partition("=")
        if isinstance(reply, list) and equals:
            reply = next((item for item in reply if isinstance(item, dict) and str(item.get(name)) == value), None)
        elif isinstance(reply, list):
            reply = reply[int(part)] if part.isdecimal() and int(part) < len(reply) else None
        else:
            reply = reply.get(part) if isinstance(reply, dict) else None
    return float(reply) if isinstance(reply, int | float) and math.isfinite(reply) else None


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    url: str
    request: Any
    scores: Mapping[str, str]
    headers: Mapping[str, str]
    version: str | None
    blank: str
    token_env: str | None
    token_header: str | None
    token_query: str | None
    concurrency: int
    timeout: float
    retries: int
    folder: Path
    """Where replies are kept."""

    @property
    def _file(self) -> Path:
        return self.folder / f"{digest_of(self.url)}.sqlite"

    def _body(self, text: str) -> Any:
        return filled(self.request, text if text.strip() else self.blank or text)

    def _key(self, text: str) -> str:
        return digest_of([self._body(text), self.headers, self.version])

    def scores_in(self, reply: str) -> list[float | None]:
        try:
            return [score_at(json.loads(reply), path) for path in self.scores.values()]
        except (ValueError, OverflowError, RecursionError):
            return [None] * len(self.scores)

    def _usable_replies(self, replies: Replies, keys: Sequence[str]) -> dict[str, str]:
        """The stored replies by key. One that never gave a score may have been a passing fault, and is asked again."""
        stored = replies.find(keys).items()
        return {key: reply for key, (reply, scored) in stored if scored or None not in self.scores_in(reply)}

    def calls_for(self, texts: Sequence[str]) -> int:
        """How many requests these texts still need."""
        keys = list(set(map(self._key, texts)))
        if not self._file.exists():
            return len(keys)
        with open_replies(self._file) as replies:
            return len(keys) - len(self._usable_replies(replies, keys))

    def token(self) -> str:
        token = os.environ.get(self.token_env, "").strip() if self.token_env else ""
        if self.token_env and not (token and token.isascii() and token.isprintable()):
            raise InputError(f"Set the environment variable {self.token_env} to the endpoint's token, on one line.")
        return token

    def __call__(self, texts: list[str]) -> pd.DataFrame:
        keys = list(map(self._key, texts))
        with open_replies(self._file) as replies:
            reply_by_key = self._usable_replies(replies, keys)
            if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in reply_by_key}:
                reply_by_key |= _Calls(self, replies, self.token()).post_all(
                    {key: (text, self._body(text)) for key, text in missing.items()}
                )
        rows = [self.scores_in(reply_by_key[key]) for key in keys]
        for key, text, row in zip(keys, texts, rows, strict=True):
            self.require_scores(row, reply_by_key[key], text)
        return pd.DataFrame(rows, columns=list(self.scores))

    def require_scores(self, scores: list[float | None], reply: str, text: str) -> None:
        if None in scores:
            path = list(self.scores.values())[scores.index(None)]
            raise TextError(f"the reply has no number at {path}: {reply[:300]}", text)


@dataclass
class _Calls:
    """The requests of one batch. After a failure nothing more is sent, and what is under way is still stored."""

    endpoint: Endpoint
    replies: Replies
    token: str = field(repr=False)
    failed: threading.Event = field(default_factory=threading.Event)
    not_before: float = 0

    def post_all(self, requests: Mapping[str, tuple[str, Any]]) -> dict[str, str]:
        endpoint, headers = self.endpoint, dict(self.endpoint.headers)
        if self.token and not endpoint.token_query:
            headers |= (
                {endpoint.token_header: self.token}
                if endpoint.token_header
                else {"Authorization": f"Bearer {self.token}"}
            )
        with (
            poster(headers, endpoint.timeout, endpoint.concurrency) as post,
            ThreadPoolExecutor(endpoint.concurrency) as pool,
        ):
            futures = {key: pool.submit(self._post_and_store, post, key, *request) for key, request in requests.items()}
            try:
                return {key: future.result() for key, future in futures.items()}
            finally:
                self.failed.set()

    def _without_token(self, text: str) -> str:
        for form in {self.token, quote_plus(self.token), json.dumps(self.token)[1:-1]} - {""}:
            text = text.replace(form, "[token]")
        return text

    def _post_and_store(self, post: Post, key: str, text: str, body: Any) -> str:
        try:
            if (reply := self._post(post, text, body)) is not None:
                scores = self.endpoint.scores_in(reply)
                self.replies.store(key, reply, None not in scores)
                self.endpoint.require_scores(scores, reply, text)
            return reply or ""
        except BaseException:
            self.failed.set()
            raise

    def _post(self, post: Post, text: str, body: Any) -> str | None:
        """Post with retries, and return the reply's text, or None where another call has failed first."""
        import httpx

        endpoint = self.endpoint
        wait, problem = 0.0, ""
        url = (
            httpx.URL(endpoint.url).copy_merge_params({endpoint.token_query: self.token})
            if endpoint.token_query
            else endpoint.url
        )
        for attempt in range(endpoint.retries + 1):
            resume = time.monotonic() + wait
            while not self.failed.is_set() and (seconds_left := max(resume, self.not_before) - time.monotonic()) > 0:
                self.failed.wait(seconds_left)
            if self.failed.is_set():
                return None
            wait = min(FIRST_WAIT * 2**attempt, 60)
            try:
                response = post(url, body)
            except httpx.HTTPError as error:
                problem = self._without_token(f"{type(error).__name__}: {error}")
                continue
            if response.is_success:
                return self._without_token(response.text)
            problem = f"status {response.status_code}: {self._without_token(response.text)[:300]}"
            if response.status_code != 429 and response.status_code < 500:
                raise TextError(problem, text)
            if (retry_after := _seconds_asked(response.headers.get("Retry-After", ""))) > LONGEST_WAIT:
                raise TextError(
                    f"it asks to wait {retry_after:,.0f} s. Run again then: every reply so far is kept. {problem}", text
                )
            self.not_before = max(self.not_before, time.monotonic() + retry_after)  # for every thread
        raise TextError(f"after {endpoint.retries + 1} attempts, {problem}", text)


def _seconds_asked(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
