"""Finding an encoder, on the Hugging Face hub or in a folder, and telling its versions apart."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from warehouse import files
from warehouse.errors import InputError

_SETTINGS = ["*.json", "*.txt", "*.model", "*.tiktoken"]
_WEIGHTS = ["*.safetensors", "pytorch_model*.bin"]  # in order of preference


@dataclass(frozen=True)
class Encoder:
    """One exact version of an encoder."""

    location: str
    """A hub id, or a folder's absolute path."""
    revision: str
    """The hub's commit, or a hash of the folder's files."""

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()


class EncoderStore(dg.ConfigurableResource):
    """Hub models live in Hugging Face's own cache. Checksums of local files are remembered in `cache_dir`."""

    cache_dir: str

    def observe(self, name: str, base_dir: Path) -> Encoder:
        """The current version of a folder, `org/model` or `org/model@revision`."""
        folder = base_dir / Path(name).expanduser()
        if folder.is_dir():
            return Encoder(str(folder.resolve()), self._folder_revision(folder))
        if name.startswith((".", "/", "~")):
            raise InputError(f"There is no encoder folder {folder}.")
        from huggingface_hub import HfApi

        repository, _, revision = name.partition("@")
        try:
            # Falls back on the cached revision when the hub cannot be reached.
            return Encoder(repository, HfApi().resolve_revision(repository, revision=revision or None).resolved)
        except Exception as error:  # the hub client's errors share no base class
            raise _unavailable(name, error) from error

    def folder(self, encoder: Encoder, *, weights: bool = True) -> Path:
        """Where that version's files are, downloading them if need be."""
        if encoder.is_local:
            if self._folder_revision(Path(encoder.location)) != encoder.revision:
                raise InputError(f"The files in {encoder.location} have changed. Run the study again.")
            return Path(encoder.location)
        for pattern in _WEIGHTS:
            folder = _download(encoder, [*_SETTINGS, pattern] if weights else _SETTINGS)
            if not weights or any(folder.glob(pattern)):
                return folder
        raise InputError(f"The encoder {encoder.location} has no PyTorch weights.")

    def _folder_revision(self, folder: Path) -> str:
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} is not a Hugging Face model: it has no config.json.")
        paths = {path for pattern in _SETTINGS + _WEIGHTS for path in folder.glob(pattern) if path.is_file()}
        return files.digest_of({path.name: self._checksum(path) for path in paths})

    def _checksum(self, path: Path) -> str:
        status = path.stat()
        if status.st_size < 64 << 20:
            return files.sha256_of(path)
        # Hashing a 7B model takes a minute. The change time moves on any write, and cannot be set back.
        identity = [
            str(path.resolve()),
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        ]
        memo = Path(self.cache_dir) / f"{files.digest_of(identity)}.json"
        if not memo.exists():
            files.write_record(memo, {"sha256": files.sha256_of(path)})
        return str(files.read_record(memo)["sha256"])


def _download(encoder: Encoder, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = snapshot_download(
                encoder.location, revision=encoder.revision, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
    except Exception as error:
        raise _unavailable(encoder.location, error) from error
    return Path(folder)


def _unavailable(name: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"The encoder {name!r} is not a folder, and cannot be had from the Hugging Face hub: {cause}")
