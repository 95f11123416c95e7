"""Locks that the kernel drops when their holder dies. Unlike filelock's, they can be shared and probed."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

logger = logging.getLogger(__name__)


class BusyError(Exception):
    pass


@contextmanager
def locked(path: Path, *, shared: bool = False, waiting_for: str | None = None) -> Iterator[None]:
    """Hold the lock. If it is taken, log `waiting_for` and wait, or without `waiting_for` raise BusyError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting_for is None:
                raise BusyError from None
            logger.warning("Waiting for %s.", waiting_for)
            fcntl.flock(file, mode)
        yield


def is_locked(path: Path) -> bool:
    try:
        with locked(path, shared=True):
            return False
    except BusyError:
        return True
