"""A moderation API on loopback, which can be told to misbehave."""

import gzip
import json
import math
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def toxicity(text):
    return 0.1 + 0.8 * any(word in text for word in ("stupid", "cruel", "awful", "hate"))


def completion(content, *places, **message):
    """A chat's reply. Each place has the probabilities of its tokens, of which the first was chosen."""
    tops = [[{"token": token, "logprob": math.log(share)} for token, share in place.items()] for place in places]
    logprobs = {"content": [top[0] | {"top_logprobs": top} for top in tops]} if places else None
    return {"choices": [{"message": {"role": "assistant", "content": content, **message}, "logprobs": logprobs}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.calls.append(
                {"body": body, "headers": dict(self.headers), "path": self.path, "at": time.monotonic()}
            )
            server.open += 1
            server.most_open, script = max(server.most_open, server.open), server.script[:1]
            del server.script[:1]
        status, headers, reply, delay = script[0] if script else (200, {}, None, server.delay)
        if server.respond and not script:
            status, reply = server.respond(body)
        time.sleep(delay)
        echo = self.headers.get("Authorization")
        content = json.dumps(reply or {"result": {"p": toxicity(json.dumps(body))}, "echo": echo}).encode()
        for _ in range(headers.get("Content-Encoding", "").count("gzip")):
            content = gzip.compress(content)
        with server.lock:
            server.open -= 1
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        for part in (content[at : at + 1] for at in range(len(content))) if server.seconds_a_byte else [content]:
            self.wfile.write(part)
            time.sleep(server.seconds_a_byte)

    def log_message(self, *arguments):
        pass


@contextmanager
def endpoint():
    """`script` holds the next answers, as (status, headers, reply, seconds of delay).

    After them, `respond` turns a request's body into (status, reply).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        vars(server).update(calls=[], script=[], open=0, most_open=0, delay=0, seconds_a_byte=0, lock=threading.Lock())
        server.respond = None
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}/score", lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
