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

FORMAT = 1
RECORD, STUDY, TABLE_FOLDER = "bundle.json", "study.yaml", "tables"
_ALWAYS_ALLOWED_BYTES, _NAME_BYTES, _LISTED_FILES = 100_000_000, 255, 1000


def _safe_name(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"it names {name[:80]}, which lies outside it")
    if len(name) > 4 * _NAME_BYTES or any(len(part.encode()) > _NAME_BYTES for part in name.split("/")):
        raise ValueError(f"the name {name[:40]}… is longer than {_NAME_BYTES} bytes")
    return name


def _in_folder(folder: str) -> AfterValidator:
    """`folder/name`, or `folder/2/name` for a second file of that name."""

    def checked(name: str) -> str:
        first, *number, last = [*_safe_name(name).split("/"), *[""] * ("/" not in name)]
        if first != folder or last in ("", ".") or "\0" in last or (number and not "/".join(number).isdecimal()):
            raise ValueError(f"{name!r} should be a file's name under {folder}/")
        return name

    return AfterValidator(checked)


Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class BundleRecord(BaseModel):
    """What bundle.json holds."""

    format: int
    study: str
    arms: list[str]
    """Those that were run. An empty list stands for all."""
    precision: Literal["fp32", "bf16"]
    encoders: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{32,64}$")]]
    """Each one's revision."""
    data: dict[Annotated[str, _in_folder(DATA)], Sha256]
    source_files: dict[str, Sha256]
    """A built-in corpus's."""
    models: list[Annotated[str, _in_folder(MODELS)]]
    code: list[Annotated[str, _in_folder(CODE)]]
    withheld: list[str]
    """The study's keys that were blanked."""
    with_data: bool
    packages: dict[str, str]
    tables: Annotated[list[Annotated[str, Field(pattern="^[a-z_]{1,80}$")]], Field(min_length=1)]

    @property
    def table_members(self) -> dict[str, str]:
        return {name: f"{TABLE_FOLDER}/{name}.parquet" for name in self.tables}

    @property
    def member_limits(self) -> dict[str, int]:
        """The members that the zip file has to have, each with the most bytes that it may unpack to."""
        large = [*self.table_members.values(), *(self.data if self.with_data else ())]
        small = [RECORD, STUDY, *self.code]
        return dict.fromkeys(small, limits.BUNDLE_SETTINGS_BYTES) | dict.fromkeys(large, limits.FILE_BYTES)


def swells_too_much(unpacked_bytes: int, zip_bytes: int) -> bool:
    return unpacked_bytes > max(_ALWAYS_ALLOWED_BYTES, limits.BUNDLE_SWELLING * zip_bytes)


def require_sizes(sizes: dict[str, int], record: BundleRecord) -> None:
    """`sizes` has each listed member's, unpacked. Raises ValueError."""
    if (count := sum(map(len, (record.data, record.code, record.models, record.tables)))) > _LISTED_FILES:
        raise ValueError(f"it lists {count:,} files and models, and the limit is {_LISTED_FILES:,}")
    for name, most in record.member_limits.items():
        if sizes[name] > most:
            raise ValueError(f"{name} has {sizes[name]:,} bytes, and the limit is {most:,}")
    if (total := sum(sizes.values())) > limits.BUNDLE_BYTES:
        raise ValueError(f"its files have {total:,} bytes, and the limit is {limits.BUNDLE_BYTES:,}")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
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
    with _refusing_damage(path):
        if _member(zipped, RECORD).file_size > limits.BUNDLE_SETTINGS_BYTES:
            raise ValueError(f"{RECORD} has more than {limits.BUNDLE_SETTINGS_BYTES:,} bytes, which is the limit")
        written = pydantic_core.from_json(zipped.read(RECORD))
        if isinstance(written, dict) and isinstance(version := written.get("format"), int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade haspi-assets."
            )
        record = BundleRecord.model_validate(written)
        names = {*map(_safe_name, zipped.namelist()), *record.data, *record.models, *record.code}
        if clash := {*record.data, *record.models, *record.code} & {name.rpartition("/")[0] for name in names}:
            raise ValueError(f"{min(clash)} is both a file and a folder")
        require_sizes({name: _member(zipped, name).file_size for name in record.member_limits}, record)
    return record


@dataclass(frozen=True)
class BundleFile:
    """Its record and the stated sizes of its members have been checked. Nothing is unpacked until it is asked for."""

    path: Path
    record: BundleRecord
    zipped: zipfile.ZipFile

    @classmethod
    @contextmanager
    def at(cls, path: Path) -> Iterator["BundleFile"]:
        if not path.is_file():
            raise InputError(f"There is no bundle {path}.")
        with _refusing_damage(path):
            zipped = zipfile.ZipFile(path)
        with zipped:
            yield cls(path, _checked_record(path, zipped), zipped)

    def require_modest_swelling(self, names: list[str]) -> None:
        """Before these members are unpacked."""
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
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with self.open(name) as member, replacing(target) as partial, partial.open("wb") as file:
            shutil.copyfileobj(member, file)
        return target
