"""Posting many requests to one server: its token, its quota, retries, and what a failure means."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from haspi_assets.errors import InputError
from haspi_assets.models.texts.posting import Post, poster
from haspi_assets.models.texts.scorer import TextError

FIRST_WAIT, LONGEST_WAIT = 0.5, 600
_PASSING = (408, 409, 429)
"""Statuses below 500 that are worth another attempt."""
_OF_THE_TEXT = (400, 413, 422, 451)
"""Statuses that can be about one text. A wrong token or address is about all, and is never skipped."""
_SLACK = 1.02
"""Calls reach a server less evenly than they leave, so they leave a little more slowly than its quota allows."""


class TextRequest(NamedTuple):
    text: str
    body: Any


class Refusal(NamedTuple):
    """A server's answer that it will not take a text."""

    problem: str


@dataclass(frozen=True, kw_only=True)
class Server:
    url: str
    headers: Mapping[str, str]
    token_env: str | None
    token_header: str | None
    token_query: str | None
    concurrency: int
    timeout: float
    retries: int
    per_minute: float | None

    def token(self) -> str:
        token = os.environ.get(self.token_env, "").strip() if self.token_env else ""
        if self.token_env and not (token and token.isascii() and token.isprintable()):
            raise InputError(f"Set the environment variable {self.token_env} to the endpoint's token, on one line.")
        return token


class _StoppedError(Exception):
    """Another call has failed first."""


Send = Callable[[TextRequest], str | Refusal]
"""Posts a request, with retries, and returns the reply's text."""


@dataclass
class Calls:
    """The requests of one batch. After a failure nothing more is sent, and what is under way is still finished."""

    server: Server
    token: str = field(repr=False)
    failed: threading.Event = field(default_factory=threading.Event)
    turn: threading.Lock = field(default_factory=threading.Lock)
    paused_until: float = 0
    # The first call waits too: the batch, step or run before this one may only just have made its last.
    last_call: float = field(default_factory=time.monotonic)

    def each(self, work: Callable[[Send, str], None], keys: list[str]) -> None:
        """Do the work for each key, `concurrency` at a time."""
        server, headers = self.server, dict(self.server.headers)
        if self.token and not server.token_query:
            headers[server.token_header or "Authorization"] = "Bearer " * (not server.token_header) + self.token

        def attempt(key: str) -> None:
            try:
                work(lambda request: self._send(post, request), key)
            except _StoppedError:
                pass
            except BaseException:
                self.failed.set()
                raise

        with (
            poster(headers, server.timeout, server.concurrency) as post,
            ThreadPoolExecutor(server.concurrency) as pool,
        ):
            try:
                list(pool.map(attempt, keys))
            finally:
                self.failed.set()

    def _without_token(self, text: str) -> str:
        for form in {self.token, quote_plus(self.token), json.dumps(self.token)[1:-1]} - {""}:
            text = text.replace(form, "[token]")
        return text

    def _wait_for_turn(self, seconds: float) -> None:
        """Wait so long, and then until neither the quota nor a pause that the server asked for stands in the way."""
        interval = _SLACK * 60 / self.server.per_minute if self.server.per_minute else 0
        self.failed.wait(seconds)
        with self.turn:
            while not self.failed.is_set():
                if (seconds_left := max(self.paused_until, self.last_call + interval) - time.monotonic()) <= 0:
                    self.last_call = time.monotonic()
                    return
                self.failed.wait(seconds_left)
        raise _StoppedError

    def _send(self, post: Post, request: TextRequest) -> str | Refusal:
        import httpx

        server, problem = self.server, ""
        url = httpx.URL(server.url)
        url = url.copy_merge_params({server.token_query: self.token}) if server.token_query else url
        for attempt in range(server.retries + 1):
            self._wait_for_turn(min(FIRST_WAIT * 2 ** (attempt - 1), 60) if attempt else 0)
            try:
                response = post(url, request.body)
            except httpx.HTTPError as error:
                problem = self._without_token(f"{type(error).__name__}: {error}")
                continue
            status, reply = response.status_code, self._without_token(response.text)
            if response.is_success:
                return reply
            problem = f"status {status}: {reply[:300]}"
            if status in _OF_THE_TEXT:
                return Refusal(problem)
            if response.is_redirect and (target := self._without_token(response.headers["Location"])[:300]):
                problem = f"status {status}, a redirect to {target}. None is followed: if you trust it, change `url`."
            if status < 500 and status not in _PASSING:
                raise TextError(problem, request.text)
            if status == 429:
                problem += f" ({'Lower' if server.per_minute else 'Set'} `per_minute` to keep within a quota.)"
            if (retry_after := _seconds_asked(response.headers["Retry-After"])) > LONGEST_WAIT:
                raise TextError(
                    f"it asks to wait {retry_after:,.0f} s. Run again then: every reply so far is kept. {problem}",
                    request.text,
                )
            self.paused_until = max(self.paused_until, time.monotonic() + retry_after)  # for every thread
        raise TextError(f"after {server.retries + 1} attempts, {problem}", request.text)


def _seconds_asked(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
