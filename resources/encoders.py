"""Finding an encoder, on the Hugging Face hub or in a folder, and telling its versions apart."""

import errno
import glob
import json
import queue
import re
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import dagster as dg

from warehouse import files
from warehouse.errors import InputError

T = TypeVar("T")

_HUB_SECONDS: float = 10
"""How long the hub may take to answer before the cache is used."""
_PATIENCE = 12
"""The hub gets this many times as long where the cache cannot stand in."""

_VERSIONED = ["*.json", "*.txt", "*.model", "*.tiktoken"]
_VOCABULARIES = ["*.spm", "*.codes", "*.tokenizer", "tokenizer.model.*"]
SETTINGS = [*_VERSIONED, *_VOCABULARIES, "*.jinja", "additional_chat_templates/*.jinja"]
"""All that transformers reads beside the weights. A `*` stays within one folder."""
_ESSENTIAL = ["config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"]
"""Without one of these, transformers would go on with defaults."""
_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]
"""The names of weight files, in transformers' order of preference."""


class HubOutage(InputError):
    """Nothing is known of a model's current revision, which is no sign that it has changed."""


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

        def resolve(*, cached: bool) -> Encoder:
            resolution = HfApi().resolve_revision(repository, revision=revision or None, local_files_only=cached)
            return Encoder(repository, resolution.resolved)

        try:
            # Asked apart, since resolve_revision hides that it fell back on the cache.
            HfApi().model_info(repository, timeout=_HUB_SECONDS)
            return _within(_HUB_SECONDS, lambda: resolve(cached=False))
        except Exception as error:  # the hub client's errors share no base class
            if not _is_outage(error):
                raise _unavailable(name, error) from error
            if self.need_hub:
                raise HubOutage(f"The hub cannot be reached to look at {name} ({type(error).__name__}).") from error
            with suppress(Exception):
                return resolve(cached=True)
            raise _unavailable(name, error) from error

    def folder(self, encoder: Encoder, *, weights: bool = True) -> Path:
        """The folder with the files of this version of the encoder, which are downloaded if need be."""
        if encoder.is_local:
            if self._folder_revision(Path(encoder.location)) != encoder.revision:
                raise InputError(f"The files in {encoder.location} have changed. Run the study again.")
            return Path(encoder.location)
        snapshot = _snapshots(encoder.location) / encoder.revision
        listed = _cached_listing(encoder)
        usable = _is_usable(snapshot, listed or (), weights)
        try:
            _download_missing(encoder, snapshot, listed, weights, hurry=usable)
        except InputError:
            raise
        except Exception as error:
            if not usable:
                raise _unavailable(encoder.location, error) from error
        return snapshot

    def _folder_revision(self, folder: Path) -> str:
        """A hash of the model's files.

        It leaves out vocabularies that a tokenizer.json overrides, and chat templates, which only prompted arms read.
        """
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} is not a Hugging Face model: it has no config.json.")
        patterns = [*_VERSIONED, "*.safetensors", "pytorch_model*.bin"]
        if not (folder / "tokenizer.json").is_file():
            patterns += _VOCABULARIES
        names = {path.name for pattern in patterns for path in folder.glob(pattern)} | {*weight_files(folder)}
        present = (name for name in names if (folder / name).is_file())
        return files.digest_of({name: files.checksum(folder / name, Path(self.cache_dir)) for name in present})


def weight_files(folder: Path, listed: Collection[str] | None = None) -> list[str]:
    """The weight file that transformers would load, or an index and its shards.

    `listed`, if given, stands for the names of the folder's files.
    """
    named = written_json(folder / "config.json").get("transformers_weights")
    for name in _safe_names([named]) if named else _WEIGHTS:
        is_present = (folder / name).is_file() if listed is None else name in listed
        if is_present:
            shards = written_json(folder / name).get("weight_map", {}) if name.endswith(".json") else {}
            return [name, *sorted(_safe_names(shards.values()))]
    return []


def chat_template_version(folder: Path) -> str | None:
    """A digest of every chat template that the model's tokenizer could load. None if it has none."""
    paths = [*folder.glob("*.jinja"), *folder.glob("additional_chat_templates/*.jinja")]
    templates = {str(path.relative_to(folder)): files.sha256_of(path) for path in paths}
    for name in ("tokenizer_config.json", "chat_template.json"):
        if template := written_json(folder / name).get("chat_template"):
            templates[name] = template
    return files.digest_of(templates) if templates else None


def _safe_names(names: Iterable[Any]) -> set[str]:
    """The names that do not lead out of the model's folder. Files are copied by these names."""
    paths = (PurePosixPath(str(name)) for name in names)
    return {str(path) for path in paths if not path.is_absolute() and ".." not in path.parts}


def written_json(path: Path) -> dict[str, Any]:
    """The file's JSON object. It is empty for a missing or broken file, which loading the model reports."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _matching(names: Iterable[str], patterns: list[str]) -> list[str]:
    return [
        name
        for name in names
        if any(fnmatchcase(name, pattern) and name.count("/") == pattern.count("/") for pattern in patterns)
    ]


def _snapshots(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / f"models--{repository.replace('/', '--')}/snapshots"


def _cached_listing(encoder: Encoder) -> list[str] | None:
    """The cached list of the commit's files. None for a cache that transformers or an older client filled."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    with suppress(CachedRepoTreeNotFoundError, ValueError):
        return [file.path for file in get_cached_repo_tree(encoder.location, revision=encoder.revision)]
    return None


def _is_usable(snapshot: Path, listed: Iterable[str], weights: bool) -> bool:
    """Whether the model would load as it should from what is cached."""
    needed = ["config.json", *_matching(listed, _ESSENTIAL)]
    if weights:
        needed += weight_files(snapshot) or _WEIGHTS
    return all((snapshot / name).is_file() for name in needed)


def _download_missing(
    encoder: Encoder, snapshot: Path, listed: list[str] | None, weights: bool, *, hurry: bool
) -> None:
    """Download what the snapshot lacks. A snapshot that is known to be whole costs no request."""
    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    repository, revision = encoder.location, encoder.revision

    def fetch(wanted: list[str]) -> None:
        missing = [name for name in wanted if not (snapshot / name).is_file()]
        if missing and hurry:  # a download tries again for minutes before it gives up
            get_hf_file_metadata(hf_hub_url(repository, missing[0], revision=revision), timeout=_HUB_SECONDS)
        if missing or listed is None:  # it also caches the listing
            with disable_progress_bars():
                snapshot_download(repository, revision=revision, allow_patterns=[*map(glob.escape, wanted)])

    seconds = _HUB_SECONDS * (1 if hurry else _PATIENCE)
    names = listed or _within(seconds, lambda: HfApi().list_repo_files(repository, revision=revision))
    if "config.json" not in names:
        advice = " Merge the adapter into its base model, and save that." if "adapter_config.json" in names else ""
        raise InputError(f"{repository} is not a transformers model: it has no config.json.{advice}")
    fetch(_matching(names, SETTINGS))
    if weights:
        if not (wanted := weight_files(snapshot, names)):
            raise InputError(f"The encoder {repository} has no PyTorch weights.")
        fetch(wanted)


def _within(seconds: float, request: Callable[[], T]) -> T:
    """Call `request` with a time limit. Some of the hub client's calls take no timeout, and would wait forever."""
    answers: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(request())
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=seconds)
    except queue.Empty:
        raise TimeoutError(f"no answer in {seconds:g} seconds") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _root_cause(error: BaseException) -> BaseException:
    """The error that holds the hub's response, or else the first cause. The client may have wrapped either."""
    return error if hasattr(error, "response") or error.__cause__ is None else _root_cause(error.__cause__)


def _is_outage(error: Exception) -> bool:
    from huggingface_hub.errors import HFValidationError

    status = getattr(getattr(_root_cause(error), "response", None), "status_code", 500)
    return not isinstance(error, HFValidationError) and (status >= 500 or status in (408, 429))


def _unavailable(name: str, error: Exception) -> InputError:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    repository = name.partition("@")[0]
    root = _root_cause(error)
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    log_in = "run `hf auth login` or set $HF_TOKEN"
    if isinstance(root, GatedRepoError):
        return InputError(
            f"The model {repository} is gated. Ask for access at https://huggingface.co/{repository}, "
            f"and then {log_in}, with a token of that account that may read gated models."
        )
    message = f"The encoder {name!r} is not a folder, and cannot be had from the Hugging Face hub: {cause}."
    if isinstance(root, RepositoryNotFoundError):
        return InputError(f"{message} Check its name. If it is private, {log_in}.")
    is_disk_error = getattr(root, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
    if _is_outage(error) and not is_disk_error:
        cached = [
            snapshot.name for snapshot in _snapshots(repository).glob("*") if _is_usable(snapshot, (), weights=True)
        ]
        alternative = f", or the cached {repository}@{cached[0]}" if cached else ""
        return InputError(
            f"{message} It is not in the cache. Try again later, or name a folder that holds it{alternative}."
        )
    return InputError(message)
