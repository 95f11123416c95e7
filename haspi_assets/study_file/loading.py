"""From a study file, its parents and the command line's options to a validated Study."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from haspi_assets import limits
from haspi_assets.corpora.sections import joins_of
from haspi_assets.errors import InputError, suggestion
from haspi_assets.explain.registry import is_stored
from haspi_assets.sections import Section, listed
from haspi_assets.study_file.requirements import refuse_unknown_names
from haspi_assets.study_file.schema import Study
from haspi_assets.study_file.verdict_columns import with_verdict_rules
from haspi_assets.study_file.yaml_text import parse_yaml
from haspi_assets.tables.frames import is_frame, store_frame

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}
Settings = dict[str, Any]
AnySection = TypeVar("AnySection", bound=Section)


def load_study(study: str | Path, overrides: Settings | None = None) -> Study:
    """Read and validate a study, and run nothing.

    Args:
        study: A built-in study's name, or the path of a YAML file.
        overrides: Keys that replace the file's, nested as they are in the file.

    Returns:
        The study, with every default filled in.

    Raises:
        InputError: If the file cannot be read or is no valid study. The message names the key.

    Example:
        >>> from haspi_assets import load_study
        >>> load_study("demo", {"explain": {"documents": 10}}).explain.documents
        10
    """
    return with_verdict_rules(study_as_written(study, overrides))


def study_as_written(study: str | Path, overrides: Settings | None = None) -> Study:
    """`load_study`, without a look at any table."""
    with _refusing_impossible_paths(str(study)):
        path = locate(str(study), Path.cwd())
        settings = _merge(_read_with_parents(path, ()), overrides or {})
    loaded = validate(settings | {"base_dir": path.parent}, str(study))
    refuse_unknown_names(loaded)
    return loaded


@contextmanager
def _refusing_impossible_paths(origin: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise InputError(f"{origin[:200]} names a file or folder whose name is too long.") from None
    except RuntimeError as error:  # from expanduser, for `~name` where there is no such user
        raise InputError(f"{origin} has a path that cannot be resolved: {error}") from None


def study_of(settings: Mapping[str, Any], overrides: Settings, frames: Path) -> Study:
    """Make a Study from a dict with a study file's keys.

    A frame may stand for a path, and is then stored in the folder `frames`.
    """

    def plain(value: Any, depth: int) -> Any:
        if depth > limits.STUDY_DEPTH:
            raise InputError(f"The study is nested more than {limits.STUDY_DEPTH} levels deep, which is the limit.")
        if isinstance(value, Mapping):
            return {key: plain(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [plain(inner, depth + 1) for inner in value]
        if is_frame(value):
            return str(store_frame(value, frames))
        return str(value) if isinstance(value, Path) else value

    resolved = plain(settings, 0)
    with _refusing_impossible_paths("The study"):
        resolved = _with_parents(resolved, Path.cwd(), ())
        _anchor_encoders(resolved, Path.cwd())
    loaded = validate(_merge(resolved, overrides) | {"base_dir": Path.cwd()}, "study")
    refuse_unknown_names(loaded)
    return with_verdict_rules(loaded)


def locate(study: str, folder: Path) -> Path:
    if study in BUILT_IN:
        return BUILT_IN[study]
    if not (path := folder / Path(study).expanduser()).is_file():
        raise InputError(f"There is no study file or built-in study {study!r}. {suggestion(study, BUILT_IN)}")
    return path.resolve()


def validate(settings: Settings, origin: str) -> Study:
    return validate_section(Study, settings, origin)


def validate_section(kind: type[AnySection], settings: Settings, origin: str) -> AnySection:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        parts = [origin, _key_at_fault(settings, problem["loc"]), _describe(problem)]
        raise InputError(": ".join(filter(None, parts))) from None


def _key_at_fault(settings: Any, location: Sequence[str | int]) -> str:
    """The dotted key at fault, without the names of types that pydantic puts in between."""
    parts = []
    for part in location:
        if isinstance(settings, dict) and part in settings:
            settings = settings[part]
            parts.append(str(part))
    return ".".join(parts)


def _describe(problem: Any) -> str:
    if problem["type"] == "missing":
        return f"`{problem['loc'][-1]}` is missing"
    if problem["type"] == "union_tag_not_found":
        return "`method` is missing"
    if problem["type"] == "union_tag_invalid":
        return f"there is no method {problem['ctx']['tag']!r}. Choose from: {problem['ctx']['expected_tags']}."
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    given = "" if isinstance(problem["input"], dict) else f", not {problem['input']!r}"
    return f"{problem['msg']}{given}"


def command_line_overrides(
    assignments: Sequence[str] = (), encoders: Sequence[str] = (), data_dir: Path | None = None
) -> Settings:
    """The settings that --set, --encoder and --data-dir stand for."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, such as seeds=[42,13], not {assignment!r}.")
        values[key.strip()] = parse_yaml(text, f"--set {key}")
    return overrides_of(values, encoders, data_dir)


def overrides_of(values: Mapping[str, Any], encoders: Sequence[str], data_dir: str | Path | None) -> Settings:
    """Nest values that have dotted keys as a study file would. Paths are relative to the current folder."""
    overrides: Settings = {}
    for key, value in values.items():
        *sections, last = key.split(".")
        if len(sections) >= limits.STUDY_DEPTH:
            raise InputError(f"--set: a key has at most {limits.STUDY_DEPTH} parts.")
        section = overrides
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[last] = str(value) if isinstance(value, Path) else deepcopy(value)
    if encoders:
        overrides["encoders"] = list(map(str, encoders))
    if data_dir:
        overrides["corpus"] = (overrides.get("corpus") or {}) | {"data_dir": str(data_dir)}
    with _refusing_impossible_paths("An option"):
        _anchor_files(overrides, Path.cwd())
        _anchor_encoders(overrides, Path.cwd())
    return overrides


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> Settings:
    if path in children:
        raise InputError(f"{path}: `extends` leads back to this file. Remove it from one of the files.")
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is not a study file. For a bundle, use `haspi-assets repeat`.")
    if path.stat().st_size > limits.STUDY_FILE_BYTES:
        raise InputError(f"{path} is too large for a study file. For a table, start with `haspi-assets init`.")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".gz", ".parquet", ".xlsx")
    settings = None if is_table else parse_yaml(path.read_bytes(), str(path))
    if not isinstance(settings, dict):
        raise InputError(
            f"{path} is not a study file: it should hold the keys `name`, `corpus` and `arms`. "
            "For a table, start with `haspi-assets init` or `audit`."
        )
    if children:
        _anchor_encoders(settings, path.parent)
    return _with_parents(settings, path.parent, (*children, path))


def _with_parents(settings: Settings, folder: Path, children: tuple[Path, ...]) -> Settings:
    _anchor_files(settings, folder)
    if (parent := settings.pop("extends", None)) is None:
        return settings
    inherited = _read_with_parents(locate(str(parent), folder), children)
    # Under its parent's name, a study would replace the parent's results.
    return _merge({key: value for key, value in inherited.items() if key not in ("name", "description")}, settings)


def _sections(value: Any) -> list[Settings]:
    return [section for section in value.values() if isinstance(section, dict)] if isinstance(value, dict) else []


def _read_suite(path: Path) -> Any:
    """Read a YAML or JSON suite of expectations into the study, so that editing the suite edits the study."""
    if not path.is_file() or path.stat().st_size > limits.STUDY_FILE_BYTES:
        raise InputError(f"corpus.expectations: there is no file {path} of up to {limits.STUDY_FILE_BYTES:,} bytes.")
    return parse_yaml(path.read_bytes(), str(path)) or []


def _anchor_files(settings: Settings, folder: Path) -> None:
    """Make the settings' file paths absolute, in place, and read in a suite of expectations that is a file."""
    corpus = _sections({"corpus": settings.get("corpus")})
    for section in corpus:
        if isinstance(suite := section.get("expectations"), str):
            section["expectations"] = _read_suite(folder / Path(suite).expanduser())
    for section in _sections({"explain": settings.get("explain")}):
        if isinstance(names := listed(section.get("explainers")), list):
            section["explainers"] = [
                str((folder / Path(name).expanduser()).absolute()) if ".py:" in str(name) or is_stored(name) else name
                for name in names
            ]
    files = corpus + _sections(settings.get("evaluate"))
    for section in list(files):
        if section.get("join") is not None:
            section["join"] = joins_of(section["join"])
            files += [joined for joined in section["join"] if isinstance(joined, dict)]
    for section in files + _sections(settings.get("arms")) + _sections({"sample": settings.get("sample")}):
        for key, value in section.items():
            if isinstance(value, str) and _names_a_file(section, key, folder):
                section[key] = str((folder / Path(value).expanduser()).absolute())


def _names_a_file(section: Settings, key: str, folder: Path) -> bool:
    if key == "model":
        return section.get("method") in ("sklearn", "onnx") or (
            not _is_served(section) and (folder / section[key]).is_file()
        )
    is_code = key in ("loss", "head", "function") and ".py:" in section[key]
    return is_code or key in ("path", "data_dir", "sample", "after")


def _is_served(arm: Settings) -> bool:
    """Whether the arm's `model` is a name on a server, whatever files lie here."""
    return "url" in arm or arm.get("method") == "chat"


def _anchor_encoders(settings: Settings, folder: Path) -> None:
    """Make absolute, in place, each encoder or model that names a folder under `folder`."""

    def anchored(name: Any) -> Any:
        return str((folder / str(name)).resolve()) if (folder / str(name)).is_dir() else name

    for section in [settings, *_sections(settings.get("arms"))]:
        if isinstance(section.get("model"), str) and not _is_served(section):
            section["model"] = anchored(section["model"])
        names = section.get("encoders")
        if isinstance(names, str | list):
            names = [names] if isinstance(names, str) else names
            section["encoders"] = [anchored(name) for name in names]


def _merge(base: Settings, changes: Settings) -> Settings:
    """Lay `changes` over `base`, dropping the settings that they make meaningless."""
    stale: Settings = {}
    corpus, old_corpus = changes.get("corpus"), base.get("corpus")
    if isinstance(corpus, dict) and isinstance(old_corpus, dict):
        old_source = old_corpus.get("source")
        new_source = corpus.get("source", None if "path" in corpus else old_source)
        if new_source != old_source:
            stale |= {
                "corpus": None,
                "folds": {"column": None} if isinstance(base.get("folds"), dict) else base.get("folds"),
                "fairness": {"reliable_labels": None},
            }
        elif "labels" in corpus and not isinstance(old_corpus.get("labels"), dict):
            stale["corpus"] = {"labels": None}
    if changes.get("encoders") and isinstance(base.get("arms"), dict):
        stale["arms"] = {name: {"encoders": None} for name, arm in base["arms"].items() if isinstance(arm, dict)}
    return overlay(overlay(base, stale), changes)


def overlay(base: Settings, changes: Settings) -> Settings:
    """Lay `changes` over `base`: sections merge, other values replace, and null removes."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = overlay(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def combined_overrides(earlier: Settings, later: Settings) -> Settings:
    """Two sets of overrides as one. A null stays, since it has yet to remove something."""
    combined = dict(earlier)
    for key, value in later.items():
        both_sections = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        combined[key] = combined_overrides(earlier[key], value) if both_sections else value
    return combined
