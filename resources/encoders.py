"""Finding an encoder, on the Hugging Face hub or in a folder, and telling its versions apart."""

import re
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from warehouse import files
from warehouse.errors import InputError

_HUB_SECONDS = 10
SETTINGS = ["*.json", "*.txt", "*.model", "*.tiktoken"]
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
    need_hub: bool = False
    """Refuse to take the cached revision for the current one when the hub cannot be reached."""

    def observe(self, name: str, base_dir: Path) -> Encoder:
        """The current version of a folder, `org/model` or `org/model@revision`."""
        folder = base_dir / Path(name).expanduser()
        if folder.is_dir():
            return Encoder(str(folder.resolve()), self._folder_revision(folder))
        if name.startswith((".", "/", "~")):
            raise InputError(f"There is no encoder folder or model folder {folder}.")
        from huggingface_hub import HfApi

        repository, _, revision = name.partition("@")
        if re.fullmatch("[0-9a-f]{40}", revision):
            return Encoder(repository, revision)
        if (outage := _hub_outage(repository)) and self.need_hub:
            raise InputError(f"The hub cannot be reached to look at {name} ({outage}).")
        try:
            found = HfApi().resolve_revision(repository, revision=revision or None, local_files_only=bool(outage))
            return Encoder(repository, found.resolved)
        except Exception as error:  # the hub client's errors share no base class
            raise _unavailable(name, error) from error

    def folder(self, encoder: Encoder, *, weights: bool = True) -> Path:
        """Where that version's files are, downloading them if need be."""
        if encoder.is_local:
            if self._folder_revision(Path(encoder.location)) != encoder.revision:
                raise InputError(f"The files in {encoder.location} have changed. Run the study again.")
            return Path(encoder.location)
        for pattern in _WEIGHTS:
            folder = _download(encoder, [*SETTINGS, pattern] if weights else SETTINGS)
            if not weights or any(folder.glob(pattern)):
                return folder
        raise InputError(f"The encoder {encoder.location} has no PyTorch weights.")

    def _folder_revision(self, folder: Path) -> str:
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} is not a Hugging Face model: it has no config.json.")
        paths = {path for pattern in SETTINGS + _WEIGHTS for path in folder.glob(pattern) if path.is_file()}
        return files.digest_of({path.name: files.checksum(path, Path(self.cache_dir)) for path in paths})


def _hub_outage(repository: str) -> str | None:
    """Asked apart, since resolve_revision waits without a limit and then hides that it fell back on the cache."""
    from huggingface_hub import HfApi

    try:
        HfApi().model_info(repository, timeout=_HUB_SECONDS)
    except ValueError:  # no valid id, which resolve_revision reports
        return None
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", 500)
        return type(error).__name__ if status >= 500 or status == 429 else None
    return None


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
