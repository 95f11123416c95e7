"""A bundle's zip file: its record, its limits, and reading it as a stranger's file."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Literal

import pydantic_core
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from haspi_assets import limits
from haspi_assets.errors import InputError
from haspi_assets.pipeline.bundles.portable import CODE, DATA, MODELS
from warehouse.files import replacing

FORMAT = 2
"""In format 2, gaps are tested in another order, and findings are of further kinds."""
RECORD, STUDY, TABLE_FOLDER = "bundle.json", "study.yaml", "tables"
_ALWAYS_ALLOWED_BYTES = 100_000_000
_NAME_BYTES = 255
_LISTED_FILES = 1000


def _safe_name(name: str) -> str:
    """Return a member's name, or raise ValueError if it is too long or leads out of the bundle."""
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"it names {name[:80]}, which lies outside it")
    if len(name) > 4 * _NAME_BYTES or any(len(part.encode()) > _NAME_BYTES for part in name.split("/")):
        raise ValueError(f"the name {name[:40]}… is longer than {_NAME_BYTES} bytes")
    return name


def _in_folder(folder: str) -> AfterValidator:
    """Make a validator that accepts `folder/name`, or `folder/2/name` for a second file of that name."""

    def checked(name: str) -> str:
        top_folder, _, rest = _safe_name(name).partition("/")
        number, slash, file_name = rest.rpartition("/")
        if top_folder != folder or file_name in ("", ".") or "\0" in file_name or (slash and not number.isdecimal()):
            raise ValueError(f"{name!r} should be a file's name under {folder}/")
        return name

    return AfterValidator(checked)


Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class BundleRecord(BaseModel):
    """What bundle.json holds."""

    format: int
    study: str
    arms: list[str]
    """The arms that were run. An empty list stands for all."""
    precision: Literal["fp32", "bf16", "int8"]
    encoders: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{32,64}$")]]
    """From each encoder's name to its revision."""
    data: dict[Annotated[str, _in_folder(DATA)], Sha256]
    source_files: dict[str, Sha256]
    """The checksums of a built-in corpus's files."""
    models: list[Annotated[str, _in_folder(MODELS)]]
    code: list[Annotated[str, _in_folder(CODE)]]
    withheld: list[str]
    """The study's keys that were blanked, since they may be secret."""
    with_data: bool
    packages: dict[str, str]
    tables: Annotated[list[Annotated[str, Field(pattern="^[a-z_]{1,80}$")]], Field(min_length=1)]

    @property
    def table_members(self) -> dict[str, str]:
        """From each table's name to its member in the zip file."""
        return {name: f"{TABLE_FOLDER}/{name}.parquet" for name in self.tables}

    @property
    def member_limits(self) -> dict[str, int]:
        """The members that the zip file has to have, each with the most bytes that it may unpack to."""
        large = [*self.table_members.values(), *(self.data if self.with_data else ())]
        small = [RECORD, STUDY, *self.code]
        return dict.fromkeys(small, limits.BUNDLE_SETTINGS_BYTES) | dict.fromkeys(large, limits.FILE_BYTES)


def swells_too_much(unpacked_bytes: int, zip_bytes: int) -> bool:
    """Whether a zip file unpacks to more than the limit for its size."""
    return unpacked_bytes > max(_ALWAYS_ALLOWED_BYTES, limits.BUNDLE_SWELLING * zip_bytes)


def require_sizes(sizes: dict[str, int], record: BundleRecord) -> None:
    """Raise ValueError if a bundle lists too many files or too large ones. `sizes` are in bytes, unpacked."""
    if (count := sum(map(len, (record.data, record.code, record.models, record.tables)))) > _LISTED_FILES:
        raise ValueError(f"it lists {count:,} files and models, and the limit is {_LISTED_FILES:,}")
    for name, most_bytes in record.member_limits.items():
        if sizes[name] > most_bytes:
            raise ValueError(f"{name} has {sizes[name]:,} bytes, and the limit is {most_bytes:,}")
    if (total := sum(sizes.values())) > limits.BUNDLE_BYTES:
        raise ValueError(f"its files have {total:,} bytes, and the limit is {limits.BUNDLE_BYTES:,}")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    """Turn the errors of reading a damaged zip file or record into an InputError that names the bundle."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0] if problem["loc"] else "content"
        cause = f"`{key}` in {RECORD}: {problem['msg'].removeprefix('Value error, ')}"
        raise InputError(f"{path} is not a whole bundle, as `haspi-assets bundle` writes them: {cause}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is not a whole bundle, as `haspi-assets bundle` writes them: {error}.") from None


def _member(zipped: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Look up a member of the zip file. Raise ValueError if it is missing or cannot be unpacked safely."""
    try:
        member = zipped.getinfo(name)
    except KeyError:
        raise ValueError(f"it has no {name}") from None
    # zipfile holds other methods to the stated size only after it has unpacked a whole block.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise ValueError(f"{name} is encrypted, or packed with another method than deflate")
    if member.header_offset < 0:
        raise ValueError(f"{name} starts before the file does")
    return member


def _checked_record(path: Path, zipped: zipfile.ZipFile) -> BundleRecord:
    """Read bundle.json, and check the names and stated sizes of the members that it lists."""
    with _refusing_damage(path):
        if _member(zipped, RECORD).file_size > limits.BUNDLE_SETTINGS_BYTES:
            raise ValueError(f"{RECORD} has more than {limits.BUNDLE_SETTINGS_BYTES:,} bytes, which is the limit")
        raw_record = pydantic_core.from_json(zipped.read(RECORD))
        if isinstance(raw_record, dict) and isinstance(version := raw_record.get("format"), int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade haspi-assets."
            )
        record = BundleRecord.model_validate(raw_record)
        names = {*map(_safe_name, zipped.namelist()), *record.data, *record.models, *record.code}
        if clashes := {*record.data, *record.models, *record.code} & {name.rpartition("/")[0] for name in names}:
            raise ValueError(f"{min(clashes)} is both a file and a folder")
        require_sizes({name: _member(zipped, name).file_size for name in record.member_limits}, record)
    return record


@dataclass(frozen=True)
class BundleFile:
    """An open bundle whose record and stated sizes have been checked. Members are unpacked only on request."""

    path: Path
    record: BundleRecord
    zipped: zipfile.ZipFile

    @classmethod
    @contextmanager
    def at(cls, path: Path) -> Iterator["BundleFile"]:
        """Open and check the bundle at `path`, and close it at the end of the `with` block."""
        if not path.is_file():
            raise InputError(f"There is no bundle {path}.")
        with _refusing_damage(path):
            zipped = zipfile.ZipFile(path)
        with zipped:
            yield cls(path, _checked_record(path, zipped), zipped)

    def require_modest_swelling(self, names: list[str]) -> None:
        """Refuse the named members if they would unpack to too much for the zip file's size."""
        sizes = {name: self.zipped.getinfo(name).file_size for name in names}
        if swells_too_much(total := sum(sizes.values()), self.path.stat().st_size):
            raise InputError(
                f"{self.path} would unpack to {total:,} bytes, most of them in {max(sizes, key=sizes.__getitem__)}. "
                f"The limit is {limits.BUNDLE_SWELLING} times its own size. Nothing was run."
            )

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with _refusing_damage(self.path), self.zipped.open(name) as member:
            yield member

    def sha256_of(self, name: str) -> str:
        with self.open(name) as member:
            return hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]

    def unpack(self, name: str, folder: Path) -> Path:
        """Write a member under `folder`, and return its path there."""
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with self.open(name) as member, replacing(target) as partial, partial.open("wb") as file:
            shutil.copyfileobj(member, file)
        return target
