"""Running another person's bundle in this home, and holding the results against theirs."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from haspi_assets.corpora.assembly import CorpusFiles
from haspi_assets.errors import InputError
from haspi_assets.report import bundle
from haspi_assets.spec.loading import Settings, load_study, overlay
from haspi_assets.spec.registry import Request
from resources.bundle import Resources
from resources.encoders import Encoder
from warehouse.files import replacing, sha256_of
from warehouse.home import Home

TOLERANCE = 1e-6
_NOT_RESULTS = ["seconds", "fingerprint"]


def _unpack(path: Path, home: Home) -> tuple[Path, dict[str, Any]]:
    try:
        with zipfile.ZipFile(path) as zipped:
            if (record := json.loads(zipped.read(bundle.RECORD)))["format"] > bundle.FORMAT:
                raise InputError(
                    f"{path} has format {record['format']}, and this release reads up to {bundle.FORMAT}. "
                    "Upgrade haspi-assets."
                )
            for name in map(PurePosixPath, [*record["data"], *record["models"], *zipped.namelist()]):
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError(f"it names {name}, which lies outside it")
            for table in record["tables"]:
                zipped.getinfo(f"{bundle.TABLE_FOLDER}/{table}.parquet")
            # Where its study file stays, for the UI and for later runs.
            zipped.extractall(folder := home.path / "bundles" / sha256_of(path)[:16])
    except InputError:
        raise
    except (FileNotFoundError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole bundle, as `haspi-assets bundle` writes them: {error}") from None
    return folder, record


def _other_data(path: Path, wanted: str) -> InputError:
    return InputError(
        f"{path} is not the data that the bundle was made from: its SHA-256 begins {sha256_of(path)[:12]}, and the "
        f"bundle's {wanted[:12]}. Other data gives other tables, so nothing was run."
    )


def _find_data(name: str, sha256: str, target: Path, data_dir: Path | None) -> None:
    """By content, so a renamed file will do."""
    if target.is_file() and sha256_of(target) == sha256:
        return
    named = (data_dir or Path()) / PurePosixPath(name).name
    alike = (own for own in sorted(named.parent.glob(f"*{named.suffix}")) if data_dir)
    if not (found := next((own for own in (named, *alike) if own.is_file() and sha256_of(own) == sha256), None)):
        if named.is_file():
            raise _other_data(named, sha256)
        raise InputError(f"The bundle needs {named.name} (SHA-256 {sha256[:12]}…). Pass its folder as --data-dir.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as partial:
        shutil.copyfile(found, partial)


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
    record: dict[str, Any]

    @classmethod
    def of(cls, path: Path, home: Home, data_dir: Path | None, overrides: Settings, *, trust_code: bool) -> "Repeat":
        folder, record = _unpack(path, home)
        if lacking := [key for key in record["withheld"] if not _is_set(overrides, key)]:
            raise InputError(f"The bundle leaves out what may be secret. Give it with --set: {', '.join(lacking)}.")
        overrides = overlay({"precision": record["precision"]}, overrides)
        if record["source_files"] and data_dir:
            overrides = overlay(overrides, {"corpus": {"data_dir": str(data_dir.resolve())}})
        study = load_study(file := folder / bundle.STUDY, overrides)
        runs_code = any(study.explain.files.values()) or any(arm.acts_for_its_author for arm in study.arms.values())
        if runs_code and not trust_code:
            raise InputError(
                f"The study runs its author's code or calls an endpoint. Read {folder}, and pass --trust-code."
            )
        if home.read_record(study.name, "study").get("origin", str(file)) != str(file):
            raise InputError(
                f"{home.path} has a study {study.name} already, which this would replace. Pass another --home."
            )
        for name, sha256 in record["data"].items():
            _find_data(name, sha256, folder / name, data_dir)
        for name in record["models"]:
            _find_model(name, folder, record["encoders"].get(name), data_dir, home)
        for name, own in CorpusFiles.locate(study, home.downloads).upstream.items():
            if sha256_of(own) != (wanted := record["source_files"].get(name, "")):
                raise _other_data(own, wanted)
        hub = {name: own for name, own in record["encoders"].items() if name not in record["models"]}
        encoders = {name: Encoder(name.partition("@")[0], revision) for name, revision in hub.items()}
        return cls(Request(study, str(file), overrides), encoders, folder, record)

    @property
    def other_packages(self) -> list[str]:
        ours = bundle.package_versions()
        return [
            f"{name} {ours.get(name)} for {own}"
            for name, own in self.record["packages"].items()
            if ours.get(name) != own
        ]

    def differences(self, home: Home) -> dict[str, str | None]:
        """For each of the bundle's tables, how this home's differs, if it does."""
        ours = bundle.result_tables(home, self.request.study.name, {f"{self.folder}/": ""}, with_data=True)
        stored = (self.folder / bundle.TABLE_FOLDER / f"{name}.parquet" for name in self.record["tables"])
        return {path.stem: _difference(pq.read_table(path), ours.get(path.stem)) for path in stored}


def _difference(theirs: pa.Table, ours: pa.Table | None) -> str | None:
    if ours is None or len(ours) != len(theirs):
        return f"{0 if ours is None else len(ours):,} rows for {len(theirs):,}"
    columns = [name for name in theirs.column_names if name in ours.column_names and name not in _NOT_RESULTS]
    flat = [name for name in columns if not pa.types.is_nested(theirs[name].type)]
    # Names first, so that a last digit does not reorder the rows.
    order = [(name, "ascending") for name in sorted(flat, key=lambda name: pa.types.is_floating(theirs[name].type))]
    both, found = [own.sort_by(order) for own in (theirs, ours)], []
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
