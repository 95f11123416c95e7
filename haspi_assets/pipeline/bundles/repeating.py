"""Running another person's bundle in this home, and comparing the results with theirs."""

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
from haspi_assets.pipeline.bundles.earlier_releases import comparable
from haspi_assets.pipeline.bundles.zip_file import FORMAT, STUDY, BundleFile, BundleRecord
from haspi_assets.study_file.loading import Settings, combined_overrides, study_as_written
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
_IGNORED_COLUMNS = ["seconds", "fingerprint"]


def _trusted_study(file: BundleFile, folder: Path, overrides: Settings, trust_code: bool) -> Study:
    """Unpack and load the study, or refuse it if it needs trust that was not given.

    The study and its code stay in `folder` after a refusal, for the user to read.
    """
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
    study, data_paths = study_as_written(study_file, overrides), [folder / name for name in record.data]
    listed = ListedFiles(
        folder, data_paths, data_paths if record.with_data else [], [folder / name for name in record.models]
    )
    require_trust(objections_to_running(study, listed, overrides))
    return study


def _wrong_data_error(path: Path, expected_sha256: str) -> InputError:
    return InputError(
        f"{path} is not the data that the bundle was made from: its SHA-256 begins {sha256_of(path)[:12]}, and the "
        f"bundle's {expected_sha256[:12]}. Other data gives other tables, so nothing was run."
    )


def _find_data(name: str, sha256: str, data_dir: Path | None, checksum: Callable[[Path], str]) -> Path | None:
    """Find a data file by its checksum, so that a renamed file in `data_dir` will do. Return None if none fits."""
    same_name = (data_dir or Path()) / PurePosixPath(name).name
    same_extension = (
        path for path in sorted(same_name.parent.glob("*")) if data_dir and path.suffix == same_name.suffix
    )
    return next((path for path in (same_name, *same_extension) if path.is_file() and checksum(path) == sha256), None)


def _place_data(file: BundleFile, folder: Path, data_dir: Path | None) -> None:
    """Copy or unpack the data files into `folder`. All are found and checked before the first is written."""
    record, checksum = file.record, cache(sha256_of)
    local_files = {name: _find_data(name, sha256, data_dir, checksum) for name, sha256 in record.data.items()}
    not_found = [name for name, path in local_files.items() if path is None]
    if record.with_data:
        file.require_modest_swelling(not_found)
    for name in not_found:
        sha256, expected_path = record.data[name], (data_dir or Path()) / PurePosixPath(name).name
        if record.with_data:
            if file.sha256_of(name) != sha256:
                raise InputError(
                    f"{file.path} is not a whole bundle: its {name} has another checksum than it lists. "
                    "Ask its author for a new copy."
                )
        elif not ((folder / name).is_file() and sha256_of(folder / name) == sha256):
            if (count := [PurePosixPath(other).name for other in record.data].count(expected_path.name)) > 1:
                raise InputError(
                    f"The bundle needs {count} files called {expected_path.name}, and the one whose SHA-256 begins "
                    f"{sha256[:12]} was not found. Put them all in --data-dir, under any names with the same "
                    "extension: they are told apart by content."
                )
            if expected_path.is_file():
                raise _wrong_data_error(expected_path, sha256)
            raise InputError(
                f"The bundle needs {expected_path.name} (SHA-256 {sha256[:12]}…). Pass its folder as --data-dir."
            )
    for name, path in local_files.items():
        if path:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as partial:
                shutil.copyfile(path, partial)
        elif record.with_data:
            file.unpack(name, folder)


def _read_tables(file: BundleFile) -> dict[str, pa.Table]:
    """Read the bundle's result tables, within one limit on the memory that they take together."""
    file.require_modest_swelling(list(file.record.table_members.values()))
    tables, bytes_left = {}, limits.FILE_BYTES
    for name, member in file.record.table_members.items():
        with file.open(member) as stored:
            tables[name] = read_parquet(
                pa.BufferReader(stored.read()), f"{member} in {file.path}", most_bytes=bytes_left
            )
        bytes_left -= tables[name].nbytes
    return tables


def _link_model(name: str, folder: Path, revision: str | None, data_dir: Path | None, home: Home) -> None:
    """Find a local model's folder in `data_dir`, check its revision, and link to it from `folder`."""
    if not (model_folder := (data_dir or Path()).resolve() / PurePosixPath(name).name).is_dir():
        raise InputError(
            f"The bundle needs the model folder {model_folder.name}. Pass the folder that holds it as --data-dir."
        )
    if revision not in (None, Resources.of(home).encoders.observe(str(model_folder), folder).revision):
        raise InputError(
            f"{model_folder} is not the model that the bundle was made with: its files differ. Nothing was run."
        )
    (link := folder / name).parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(model_folder)


def _is_set(overrides: Any, key: str) -> bool:
    """Whether the nested `overrides` give a value for the dotted `key`, or for a section that holds it."""
    for part in key.split("."):
        if not isinstance(overrides, dict):
            return True
        if (overrides := overrides.get(part)) is None:
            return False
    return True


@dataclass(frozen=True)
class Repeat:
    """A bundle that is checked and unpacked: the run to request, and the results to compare it with."""

    request: Request
    encoders: dict[str, Encoder]
    """The encoders from the model hub, at the bundle's revisions."""
    folder: Path
    record: BundleRecord
    tables: dict[str, pa.Table]
    """The bundle's results."""

    @classmethod
    def of(cls, path: Path, home: Home, data_dir: Path | None, overrides: Settings, *, trust_code: bool) -> "Repeat":
        """Check the bundle at `path`, and put its study, data and models in the home. Nothing is run."""
        with BundleFile.at(path) as file:
            record = file.record
            if unset_keys := [key for key in record.withheld if not _is_set(overrides, key)]:
                raise InputError(
                    f"The bundle leaves out what may be secret. Give it with --set: {', '.join(unset_keys)}."
                )
            overrides = combined_overrides({"precision": record.precision}, overrides)
            if record.source_files and data_dir:
                overrides = combined_overrides(overrides, {"corpus": {"data_dir": str(data_dir.resolve())}})
            # The study file stays here, for the UI and for later runs.
            folder = (home.path / "bundles").resolve() / sha256_of(path)[:16]
            study, origin = _trusted_study(file, folder, overrides, trust_code), str(folder / STUDY)
            if home.read_record(study.name, "study").get("origin", origin) != origin:
                raise InputError(
                    f"{home.path} has a study {study.name} already, which this would replace. Pass another --home."
                )
            tables = _read_tables(file)
            _place_data(file, folder, data_dir)
        for name in record.models:
            _link_model(name, folder, record.encoders.get(name), data_dir, home)
        for name, source_file in CorpusFiles.locate(study, home.downloads).upstream.items():
            if sha256_of(source_file) != (expected_sha256 := record.source_files.get(name, "")):
                raise _wrong_data_error(source_file, expected_sha256)
        hub_revisions = {name: revision for name, revision in record.encoders.items() if name not in record.models}
        encoders = {name: Encoder(name.partition("@")[0], revision) for name, revision in hub_revisions.items()}
        return cls(Request(study, origin, overrides), encoders, folder, record, tables)

    @property
    def other_packages(self) -> list[str]:
        """Describe each package whose installed version is not the bundle's."""
        installed = bundle.package_versions()
        return [
            f"{name} {installed.get(name)} for {version}"
            for name, version in self.record.packages.items()
            if installed.get(name) != version
        ]

    def differences(self, home: Home) -> dict[str, str | None]:
        """For each of the bundle's tables, describe how this home's table differs, or give None if they agree."""
        repeated = bundle.result_tables(home, self.request.study.name, {f"{self.folder}/": ""}, with_data=True)
        bundled, repeated = (
            comparable(self.tables, repeated) if self.has_earlier_conclusions else (self.tables, repeated)
        )
        return {name: _difference(table, repeated.get(name)) for name, table in bundled.items()}

    @property
    def has_earlier_conclusions(self) -> bool:
        """Whether the bundle is of a release that drew its verdicts and findings from the same numbers otherwise."""
        return self.record.format < FORMAT


def _difference(bundled: pa.Table, repeated: pa.Table | None) -> str | None:
    """Describe how two tables differ, in any order of rows and beyond TOLERANCE, or return None if they agree."""
    if repeated is None or len(repeated) != len(bundled):
        return f"{0 if repeated is None else len(repeated):,} rows for {len(bundled):,}"
    columns = [name for name in bundled.column_names if name in repeated.column_names and name not in _IGNORED_COLUMNS]
    if not columns or len(set(columns)) < len(columns):
        return "other columns"
    if retyped := [name for name in columns if bundled[name].type != repeated[name].type]:
        return f"{', '.join(retyped)} of another type"
    sortable = [name for name in columns if not pa.types.is_nested(bundled[name].type)]
    # Floats sort last, so that a difference in a last digit does not reorder the rows.
    order = [
        (name, "ascending") for name in sorted(sortable, key=lambda name: pa.types.is_floating(bundled[name].type))
    ]
    sorted_tables = [table.sort_by(order) if order else table for table in (bundled, repeated)]
    differences = []
    for name in columns:
        expected, actual = (table[name].combine_chunks() for table in sorted_tables)
        if pa.types.is_list(expected.type):
            expected, actual = expected.flatten(), actual.flatten()
        if pa.types.is_floating(expected.type) and len(expected) == len(actual):
            expected_values, actual_values = (column.to_numpy(zero_copy_only=False) for column in (expected, actual))
            if (
                differs := ~np.isclose(expected_values, actual_values, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
            ).any():
                largest = pd.Series(abs(expected_values - actual_values)[differs]).fillna(np.inf).max()
                differences.append(f"{name} by up to {largest:.2g}")
        elif expected.to_pylist() != actual.to_pylist():
            differences.append(name)
    return ", ".join(differences) or None
