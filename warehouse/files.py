"""Checksums, and JSON records that carry a format version and are never seen half written."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from warehouse.errors import InputError

FORMAT = 1


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(record | {"format": FORMAT}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    """The record, or an empty one where there is no file."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run the study again.") from None
    if (version := record.pop("format", FORMAT)) > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade haspi-assets.")
    return record
