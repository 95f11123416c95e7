"""Finding an encoder, on the Hugging Face hub or in a folder, and telling its versions apart."""

import errno
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import dagster as dg

from warehouse import files
from warehouse.errors import InputError

T = TypeVar("T")

_HUB_SECONDS: float = 10
"""How long the hub may take to answer before the cache is used."""

_VERSIONED = ["*.json", "*.txt", "*.model", "*.tiktoken"]
_VOCABULARIES = ["*.spm", "*.codes", "*.tokenizer", "tokenizer.model.*"]
SETTINGS = [*_VERSIONED, *_VOCABULARIES, "*.jinja", "additional_chat_templates/*.jinja"]
"""All that transformers reads beside the weights. A `*` stays within one folder."""
_ESSENTIAL = ["config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"]
"""Without one of these, transformers would go on with defaults."""
_USUAL = """tokenizer_config.json special_tokens_map.json added_tokens.json generation_config.json chat_template.jinja
chat_template.json tokenizer.json vocab.txt vocab.json merges.txt entity_vocab.json tekken.json tokenizer.model
tiktoken.model spiece.model spm.model sentencepiece.model sentencepiece.bpe.model"""
"""The settings to ask for by name, as transformers does, where a mirror lists no files."""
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
        known = None
        with suppress(Exception):
            known = HfApi().resolve_revision(repository, revision=revision or None, local_files_only=True).resolved
        if revision and known == revision:  # a pinned commit
            return Encoder(repository, revision)
        try:
            return Encoder(repository, _current_commit(repository, revision or None))
        except Exception as error:  # the hub client's errors share no base class
            if self.need_hub and _is_outage(error):
                raise HubOutage(f"The hub cannot be reached to look at {name} ({type(error).__name__}).") from error
            if known and _is_outage(error):
                return Encoder(repository, known)
            raise _unavailable(name, error) from error

    def folder(self, encoder: Encoder, *, weights: bool = True) -> Path:
        """The folder with the files of this version of the encoder, which are downloaded if need be."""
        if encoder.is_local:
            if self._folder_revision(Path(encoder.location)) != encoder.revision:
                raise InputError(f"The files in {encoder.location} have changed. Run the study again.")
            return Path(encoder.location)
        snapshot, listed = _snapshots(encoder.location) / encoder.revision, _listing(encoder)
        usable = _is_usable(snapshot, listed, weights)
        try:
            _download(encoder, snapshot, listed, weights, hurry=usable)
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


def weight_files(folder: Path) -> list[str]:
    """The weight file that transformers would load, or an index and its shards."""
    for name in _weight_names(folder):
        if (folder / name).is_file():
            shards = written_json(folder / name).get("weight_map", {}) if name.endswith(".json") else {}
            return [name, *sorted(_safe_names(shards.values()))]
    return []


def _weight_names(folder: Path) -> Iterable[str]:
    named = written_json(folder / "config.json").get("transformers_weights")
    return _safe_names([named]) if named else _WEIGHTS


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
    return [name for name in names if any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns)]


def _snapshots(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / f"models--{repository.replace('/', '--')}/snapshots"


def _current_commit(repository: str, revision: str | None) -> str:
    from huggingface_hub import HfApi, hf_hub_download

    try:
        # Asked apart, since resolve_revision hides that it fell back on the cache.
        HfApi().model_info(repository, timeout=_HUB_SECONDS)
        return _in_time(lambda: HfApi().resolve_revision(repository, revision=revision)).resolved
    except Exception as error:
        if _is_outage(error):
            raise
        return Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name  # it serves only files


def _listing(encoder: Encoder) -> list[str]:
    """The commit's files, which the client caches. Empty where neither the cache nor the hub lists them."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    with suppress(Exception), disable_progress_bars():  # with a cached listing and config.json, it asks nothing
        _in_time(lambda: snapshot_download(encoder.location, revision=encoder.revision, allow_patterns="config.json"))
    with suppress(Exception):
        return [file.path for file in get_cached_repo_tree(encoder.location, revision=encoder.revision)]
    return []


def _is_usable(snapshot: Path, listed: Iterable[str], weights: bool) -> bool:
    """Whether the model would load as it should from what is cached."""
    needed = ["config.json", *_matching(listed, _ESSENTIAL)]
    if weights:
        needed += weight_files(snapshot) or _WEIGHTS
    return all((snapshot / name).is_file() for name in needed)


def _download(encoder: Encoder, snapshot: Path, listed: list[str], weights: bool, *, hurry: bool) -> None:
    """Have the hub's client fetch the files, each by its name. What is cached costs no request."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.utils import disable_progress_bars

    repository, revision = encoder.location, encoder.revision

    def fetch(name: str) -> None:
        if hurry and not (snapshot / name).is_file():  # a download tries again for minutes before it gives up
            get_hf_file_metadata(hf_hub_url(repository, name, revision=revision), timeout=_HUB_SECONDS)
        with disable_progress_bars():
            hf_hub_download(repository, name, revision=revision)

    def fetch_if_there(name: str) -> bool:
        try:
            if not listed or name in listed:
                fetch(name)
        except Exception as error:
            if listed or _status(error) not in (403, 404):  # a mirror may answer either for a file that it lacks
                raise
        return (snapshot / name).is_file()

    if listed and "config.json" not in listed:
        advice = " Merge the adapter into its base model, and save that." if "adapter_config.json" in listed else ""
        raise InputError(f"{repository} is not a transformers model: it has no config.json.{advice}")
    fetch("config.json")
    for name in _matching(listed, SETTINGS) or _USUAL.split():
        fetch_if_there(name)
    if weights and not any(map(fetch_if_there, _weight_names(snapshot))):
        raise InputError(f"The encoder {repository} has no PyTorch weights.")
    for name in weight_files(snapshot) if weights else ():
        fetch(name)


def _in_time(request: Callable[[], T]) -> T:
    """Some of the hub client's calls take no timeout, and would wait forever."""
    with ThreadPool(1) as pool:
        answer = pool.apply_async(request)
        answer.wait(_HUB_SECONDS)
        if not answer.ready():
            raise TimeoutError(f"no answer in {_HUB_SECONDS:g} seconds")
        return answer.get()


def _root_cause(error: BaseException) -> BaseException:
    """The error that holds the hub's response, or else the first cause. The client may have wrapped either."""
    return error if hasattr(error, "response") or error.__cause__ is None else _root_cause(error.__cause__)


def _status(error: Exception) -> int:
    return getattr(getattr(_root_cause(error), "response", None), "status_code", 500)


def _is_outage(error: Exception) -> bool:
    from huggingface_hub.errors import HFValidationError

    return not isinstance(error, HFValidationError) and (_status(error) >= 500 or _status(error) in (408, 429))


def _unavailable(name: str, error: Exception) -> InputError:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    repository = name.partition("@")[0]
    root = _root_cause(error)
    cause = str(root if hasattr(root, "response") else error).strip().partition("\n")[0].rstrip(".")
    log_in = "run `hf auth login` or set $HF_TOKEN"
    if isinstance(root, GatedRepoError):
        return InputError(
            f"The model {repository} is gated. Ask for access at https://huggingface.co/{repository}, "
            f"and then {log_in}, with a token of that account that may read gated models."
        )
    message = f"The encoder {name!r} is not a folder, and cannot be had from the Hugging Face hub: {cause}."
    if isinstance(root, RepositoryNotFoundError) or _status(error) == 404:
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
