"""Servers and other processes that tests start, all on loopback."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from haspi_assets_tests.support import COMMAND


def wait_for(condition, seconds=180, pause=0.3):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, **options):
    """The process, killed on leaving with all that it started."""
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving_ui(*arguments):
    """The server's address, and the link that the command prints."""
    port = free_port()
    with running([COMMAND, "ui", *arguments, "--port", str(port)], stdout=subprocess.PIPE) as server:
        link = server.stdout.readline().split()[-1]
        wait_for(lambda: listens(port))
        yield f"http://127.0.0.1:{port}", link
