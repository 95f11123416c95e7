"""Checksums, and JSON records that carry a format version and are never seen half written."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from warehouse.errors import InputError

FORMAT = 3
"""Each format added tables and keys that an earlier reader would lose. An earlier record is read as it is."""
_MEMO_FROM_BYTES = 4 << 20


class DamagedError(InputError):
    pass


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def checksum(path: Path, memos: Path) -> str:
    """The file's sha256. A large file's is remembered in the folder `memos` until the file is touched."""
    status = path.stat()
    if status.st_size < _MEMO_FROM_BYTES:
        return sha256_of(path)
    # Hashing a 7B model takes a minute. The change time moves on any write, and cannot be set back.
    identity = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = memos / digest_of(identity)
    if memo.exists():
        return memo.read_text()
    sha256 = sha256_of(path)
    if time.time() - status.st_ctime > 1:  # a second write within one tick of the clock would not show
        with suppress(OSError):  # a full disk must not stop `gc`
            write_atomically(memo, sha256)
    return sha256


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. Its file replaces `path` once it is whole and on the disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(record | {"format": FORMAT}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    """The record, or an empty one where there is no file."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise DamagedError(f"{path} is damaged ({error}). Delete it and run the study again.") from None
    if (version := record.pop("format", FORMAT)) > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade haspi-assets.")
    return record
