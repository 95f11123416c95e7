"""Running another person's bundle in this home, and holding the results against theirs."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from haspi_assets import limits
from haspi_assets.corpora.assembly import CorpusFiles
from haspi_assets.errors import InputError
from haspi_assets.pipeline.bundles import writing as bundle
from haspi_assets.pipeline.bundles.zip_file import STUDY, BundleFile, BundleRecord
from haspi_assets.study_file.loading import Settings, combined_overrides, load_study
from haspi_assets.study_file.registry import Request
from haspi_assets.study_file.schema import Study
from haspi_assets.study_file.trust import ListedFiles, objections_to_loading, objections_to_running
from haspi_assets.study_file.yaml_text import parse_yaml
from haspi_assets.tables.parquet import read_parquet
from resources.bundle import Resources
from resources.encoders import Encoder
from warehouse.files import replacing, sha256_of
from warehouse.home import Home

TOLERANCE = 1e-6
_NOT_RESULTS = ["seconds", "fingerprint"]


def _trusted_study(file: BundleFile, folder: Path, overrides: Settings, trust_code: bool) -> Study:
    """Unpacks the study and its code, which stay there to be read if it needs a trust that was not given."""
    file.require_modest_swelling([STUDY, *file.record.code])
    record, study_file = file.record, file.unpack(STUDY, folder)
    for name in record.code:
        file.unpack(name, folder)

    def require_trust(objections: list[str]) -> None:
        if objections and not trust_code:
            raise InputError(
                f"This bundle needs your trust in its author: {'; '.join(objections[:10])}. "
                f"Read {folder}, and then pass --trust-code. Nothing was run."
            )

    require_trust(objections_to_loading(parse_yaml(study_file.read_bytes(), str(study_file))))
    study, data = load_study(study_file, overrides), [folder / name for name in record.data]
    listed = ListedFiles(folder, data, data if record.with_data else [], [folder / name for name in record.models])
    require_trust(objections_to_running(study, listed, overrides))
    return study


def _other_data(path: Path, wanted: str) -> InputError:
    return InputError(
        f"{path} is not the data that the bundle was made from: its SHA-256 begins {sha256_of(path)[:12]}, and the "
        f"bundle's {wanted[:12]}. Other data gives other tables, so nothing was run."
    )


def _find_data(name: str, sha256: str, data_dir: Path | None, checksum: Callable[[Path], str]) -> Path | None:
    """By content, so a renamed file will do."""
    named = (data_dir or Path()) / PurePosixPath(name).name
    alike = (path for path in sorted(named.parent.glob("*")) if data_dir and path.suffix == named.suffix)
    return next((path for path in (named, *alike) if path.is_file() and checksum(path) == sha256), None)


def _place_data(file: BundleFile, folder: Path, data_dir: Path | None) -> None:
    """Every file is found and checked before the first is written."""
    record, checksum = file.record, cache(sha256_of)
    found = {name: _find_data(name, sha256, data_dir, checksum) for name, sha256 in record.data.items()}
    lacking = [name for name, path in found.items() if path is None]
    if record.with_data:
        file.require_modest_swelling(lacking)
    for name in lacking:
        sha256, named = record.data[name], (data_dir or Path()) / PurePosixPath(name).name
        if record.with_data:
            if file.sha256_of(name) != sha256:
                raise InputError(f"{file.path} is not a whole bundle: its {name} has another checksum than it lists.")
        elif not ((folder / name).is_file() and sha256_of(folder / name) == sha256):
            if (count := [PurePosixPath(other).name for other in record.data].count(named.name)) > 1:
                raise InputError(
                    f"The bundle needs {count} files called {named.name}, and the one whose SHA-256 begins "
                    f"{sha256[:12]} was not found. Put them all in --data-dir, under any names with the same "
                    "extension: they are told apart by content."
                )
            if named.is_file():
                raise _other_data(named, sha256)
            raise InputError(f"The bundle needs {named.name} (SHA-256 {sha256[:12]}…). Pass its folder as --data-dir.")
    for name, path in found.items():
        if path:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as partial:
                shutil.copyfile(path, partial)
        elif record.with_data:
            file.unpack(name, folder)


def _read_tables(file: BundleFile) -> dict[str, pa.Table]:
    file.require_modest_swelling(list(file.record.table_members.values()))
    tables, room = {}, limits.FILE_BYTES
    for name, member in file.record.table_members.items():
        with file.open(member) as stored:
            tables[name] = read_parquet(pa.BufferReader(stored.read()), f"{member} in {file.path}", most_bytes=room)
        room -= tables[name].nbytes
    return tables


def _find_model(name: str, folder: Path, revision: str | None, data_dir: Path | None, home: Home) -> None:
    if not (given := (data_dir or Path()).resolve() / PurePosixPath(name).name).is_dir():
        raise InputError(
            f"The bundle needs the model folder {given.name}. Pass the folder that holds it as --data-dir."
        )
    if revision not in (None, Resources.of(home).encoders.observe(str(given), folder).revision):
        raise InputError(f"{given} is not the model that the bundle was made with: its files differ. Nothing was run.")
    (link := folder / name).parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(given)


def _is_set(overrides: Any, key: str) -> bool:
    for part in key.split("."):
        if not isinstance(overrides, dict):
            return True
        if (overrides := overrides.get(part)) is None:
            return False
    return True


@dataclass(frozen=True)
class Repeat:
    request: Request
    encoders: dict[str, Encoder]
    """The hub's, at the bundle's revisions."""
    folder: Path
    record: BundleRecord
    tables: dict[str, pa.Table]
    """The bundle's results."""

    @classmethod
    def of(cls, path: Path, home: Home, data_dir: Path | None, overrides: Settings, *, trust_code: bool) -> "Repeat":
        with BundleFile.at(path) as file:
            record = file.record
            if lacking := [key for key in record.withheld if not _is_set(overrides, key)]:
                raise InputError(f"The bundle leaves out what may be secret. Give it with --set: {', '.join(lacking)}.")
            overrides = combined_overrides({"precision": record.precision}, overrides)
            if record.source_files and data_dir:
                overrides = combined_overrides(overrides, {"corpus": {"data_dir": str(data_dir.resolve())}})
            # Where its study file stays, for the UI and for later runs.
            folder = (home.path / "bundles").resolve() / sha256_of(path)[:16]
            study, origin = _trusted_study(file, folder, overrides, trust_code), str(folder / STUDY)
            if home.read_record(study.name, "study").get("origin", origin) != origin:
                raise InputError(
                    f"{home.path} has a study {study.name} already, which this would replace. Pass another --home."
                )
            tables = _read_tables(file)
            _place_data(file, folder, data_dir)
        for name in record.models:
            _find_model(name, folder, record.encoders.get(name), data_dir, home)
        for name, source_file in CorpusFiles.locate(study, home.downloads).upstream.items():
            if sha256_of(source_file) != (wanted := record.source_files.get(name, "")):
                raise _other_data(source_file, wanted)
        hub = {name: revision for name, revision in record.encoders.items() if name not in record.models}
        encoders = {name: Encoder(name.partition("@")[0], revision) for name, revision in hub.items()}
        return cls(Request(study, origin, overrides), encoders, folder, record, tables)

    @property
    def other_packages(self) -> list[str]:
        ours = bundle.package_versions()
        return [
            f"{name} {ours.get(name)} for {own}" for name, own in self.record.packages.items() if ours.get(name) != own
        ]

    def differences(self, home: Home) -> dict[str, str | None]:
        """For each of the bundle's tables, how this home's differs, if it does."""
        ours = bundle.result_tables(home, self.request.study.name, {f"{self.folder}/": ""}, with_data=True)
        return {name: _difference(theirs, ours.get(name)) for name, theirs in self.tables.items()}


def _difference(theirs: pa.Table, ours: pa.Table | None) -> str | None:
    if ours is None or len(ours) != len(theirs):
        return f"{0 if ours is None else len(ours):,} rows for {len(theirs):,}"
    columns = [name for name in theirs.column_names if name in ours.column_names and name not in _NOT_RESULTS]
    if not columns or len(set(columns)) < len(columns):
        return "other columns"
    if retyped := [name for name in columns if theirs[name].type != ours[name].type]:
        return f"{', '.join(retyped)} of another type"
    flat = [name for name in columns if not pa.types.is_nested(theirs[name].type)]
    # Names first, so that a last digit does not reorder the rows.
    order = [(name, "ascending") for name in sorted(flat, key=lambda name: pa.types.is_floating(theirs[name].type))]
    both, found = [own.sort_by(order) if order else own for own in (theirs, ours)], []
    for name in columns:
        first, second = (own[name].combine_chunks() for own in both)
        if pa.types.is_list(first.type):
            first, second = first.flatten(), second.flatten()
        if pa.types.is_floating(first.type) and len(first) == len(second):
            one, other = (own.to_numpy(zero_copy_only=False) for own in (first, second))
            if (apart := ~np.isclose(one, other, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)).any():
                found.append(f"{name} by up to {pd.Series(abs(one - other)[apart]).fillna(np.inf).max():.2g}")
        elif first.to_pylist() != second.to_pylist():
            found.append(name)
    return ", ".join(found) or None
