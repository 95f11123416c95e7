"""Immutable artefacts, addressed by fingerprint and shared by every study of a home."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from warehouse import files

if TYPE_CHECKING:
    import pandas as pd

_RECORD = "artefact.json"


@dataclass(frozen=True)
class Artefact:
    """What one cell built: Parquet tables, safetensors files, and a record that describes them."""

    folder: Path

    @property
    def fingerprint(self) -> str:
        return self.folder.name

    @cached_property
    def record(self) -> dict[str, Any]:
        return files.read_record(self.folder / _RECORD)

    def has(self, table: str) -> bool:
        return f"{table}.parquet" in self.record["files"]

    def table(self, name: str) -> "pd.DataFrame":
        import pandas as pd  # not before a command needs it: Ctrl-C is handled only from then on

        return pd.read_parquet(self.folder / f"{name}.parquet")


@dataclass(frozen=True)
class Store:
    root: Path
    checksums: Path

    def find(self, fingerprint: str) -> Artefact | None:
        """The artefact with this fingerprint. None if it is not there, or is no longer as it was stored."""
        artefact = Artefact(self.root / fingerprint)
        try:
            record = dict(artefact.record)
            intact = record.pop("seal", None) == files.digest_of(record) and all(
                files.checksum(artefact.folder / name, self.checksums) == file["sha256"]
                for name, file in record["files"].items()
            )
        except (files.DamagedError, FileNotFoundError):
            return None
        return artefact if intact else None

    def is_damaged(self, fingerprint: str) -> bool:
        return (self.root / fingerprint).exists() and self.find(fingerprint) is None

    def build(self, fingerprint: str, builder: Callable[[Path, Path], dict[str, Any]]) -> Artefact:
        """Have `builder` fill a folder and return its record, unless the artefact exists.

        The builder's second argument is a path for scratch files. The folder and the scratch files outlive a failure,
        so a builder may resume from them. The artefact appears in one rename, and a second process that wants it
        waits for the first.
        """
        unfinished = self.root / "unfinished"
        unfinished.mkdir(parents=True, exist_ok=True)
        with FileLock(unfinished / f"{fingerprint}.lock"):
            if artefact := self.find(fingerprint):
                return artefact
            work, final = unfinished / fingerprint, self.root / fingerprint
            work.mkdir(exist_ok=True)
            scratch = unfinished / f"{fingerprint}.scratch"
            record = builder(work, scratch)
            for leftover in [*work.glob("*.partial"), *work.glob(".*")]:  # of an attempt that was killed
                leftover.unlink(missing_ok=True)
            contents = {
                path.name: {"bytes": path.stat().st_size, "sha256": files.sha256_of(path)}
                for path in sorted(work.iterdir())
                if path.name != _RECORD
            }
            record |= {"files": contents}
            files.write_record(work / _RECORD, record | {"seal": files.digest_of(record)})
            shutil.rmtree(final, ignore_errors=True)
            work.rename(final)
            shutil.rmtree(scratch, ignore_errors=True)
        return Artefact(final)
