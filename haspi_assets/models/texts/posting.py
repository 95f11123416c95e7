"""HTTP requests with one deadline for the whole call. httpx's own timeout starts anew with each byte."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from haspi_assets import limits

if TYPE_CHECKING:
    import httpx

Post = Callable[["httpx.URL | str", Any], "httpx.Response"]
"""From an address and a JSON body to the whole response. Any thread may call it, and it raises httpx's errors."""
_READ_HEADERS = ("Content-Type", "Location", "Retry-After")


@contextmanager
def poster(headers: Mapping[str, str], seconds: float, connections: int) -> Iterator[Post]:
    import anyio
    import httpx
    from anyio.from_thread import start_blocking_portal

    async def post(url: httpx.URL | str, body: Any) -> httpx.Response:
        content = bytearray()
        with anyio.move_on_after(seconds):
            async with client.stream("POST", url, json=body) as response:
                # httpx unpacks each part whole. One layer of gzip or deflate swells it at most 1,000 times.
                packings = re.findall("gzip|deflate|br|zstd", response.headers.get("Content-Encoding", "").lower())
                if packings not in ([], ["gzip"], ["deflate"]):
                    raise httpx.DecodingError(
                        f"the reply is packed as {', '.join(packings)}. Only one layer of gzip or deflate is read"
                    )
                async for part in response.aiter_bytes():
                    content += part
                    if len(content) > limits.REPLY_BYTES:
                        raise httpx.ReadError(f"the reply is longer than {limits.REPLY_BYTES / 1e6:g} MB, the limit")
                reply_headers = {name: response.headers.get(name, "") for name in _READ_HEADERS}
                return httpx.Response(response.status_code, headers=reply_headers, content=bytes(content))
        raise httpx.ReadTimeout(f"no whole reply within the arm's `timeout` of {seconds:g} s")

    headers = httpx.Headers(headers)
    headers.setdefault("Accept-Encoding", "gzip, deflate")  # httpx offers more where their packages are installed
    client = httpx.AsyncClient(headers=headers, timeout=None, limits=httpx.Limits(max_connections=connections))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield partial(portal.call, post)
