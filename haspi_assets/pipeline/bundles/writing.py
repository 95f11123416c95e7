"""Writing what another person needs to repeat a study, as one zip file."""

import io
import platform
import re
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from haspi_assets.corpora.assembly import user_paths
from haspi_assets.errors import InputError
from haspi_assets.pipeline.bundles.portable import CODE, DATA, MODELS, Portable
from haspi_assets.pipeline.bundles.zip_file import FORMAT, RECORD, STUDY, BundleRecord, require_sizes, swells_too_much
from haspi_assets.pipeline.steps import TABLES
from haspi_assets.report.results import refuse_slices_that_quote
from haspi_assets.study_file.loading import validate
from haspi_assets.tables.shards import files_of, table_checksum
from warehouse.files import replacing, sha256_of
from warehouse.home import Home
from warehouse.query import open_snapshot, query
from warehouse.schema import OWN_TABLES

_HOME_ONLY_TABLES = ("checks", "changes")
"""Tables that are left out, since they tell what happened in one home and quote its rows."""


def package_versions() -> dict[str, str]:
    """Return the versions of Python, of haspi-assets and of its dependencies."""
    dependencies = (
        re.split(r"[^\w.-]", requirement)[0]
        for requirement in metadata.requires("haspi-assets") or ()
        if "extra ==" not in requirement
    )
    return {"python": platform.python_version()} | {
        name: metadata.version(name) for name in ("haspi-assets", *dependencies)
    }


def result_tables(home: Home, study: str, renamed: Mapping[str, str], *, with_data: bool) -> dict[str, pa.Table]:
    """Return the study's rows of each table that has any. In every text, each key of `renamed` becomes its value."""
    tables: dict[str, pa.Table] = {}
    longest_first = sorted(renamed, key=len, reverse=True)
    with open_snapshot(home) as connection:
        for name, table in (OWN_TABLES | TABLES).items():
            if name in _HOME_ONLY_TABLES or (table.is_of_the_data and not with_data):
                continue
            columns, parameters = [], {"study": study}
            for column, (sql_type, _) in table.columns.items():
                expression = f'"{column}"'
                for number, path in enumerate(longest_first if sql_type == "VARCHAR" else []):
                    expression = f"replace({expression}, $old{number}, $new{number})"
                    parameters |= {f"old{number}": path, f"new{number}": renamed[path]}
                columns.append(f'{expression} AS "{column}"')
            rows = connection.sql(f"SELECT {', '.join(columns)} FROM {name} WHERE study = $study", params=parameters)
            tables[name] = rows.to_arrow_table()
    return {name: rows for name, rows in tables.items() if len(rows)}


def _ids_are_texts(home: Home, study: str) -> bool:
    """Whether most document ids of some split are the texts, with or without the split's name before them."""
    share = "avg((trim(text) <> '' AND doc_id IN (trim(text), split || ':' || trim(text)))::INT)"
    with query(home, f"SELECT {share} FROM documents WHERE study = ? GROUP BY split", [study]) as (_, rows):
        return any((split_share or 0) > 0.5 for (split_share,) in rows)


def _require_unchanged(path: str | Path, sha256: str | None) -> Path:
    """Return the file's path, or refuse the file, or shards, if they are gone or no longer have this checksum."""
    if not files_of(Path(path)) or sha256 not in (None, table_checksum(Path(path))):
        raise InputError(f"{path} has changed or is gone since the study ran. Run it again, and then bundle it.")
    return Path(path)


def write_bundle(home: Home, study: str, out: Path, *, with_data: bool = False) -> BundleRecord:
    """Write a bundle of the study's published results to `out`, and return the bundle's record."""
    manifest, run = home.read_record(study, "manifest"), home.read_record(study, "watched")
    if not (manifest and run):
        raise InputError(f"The study {study} has no results in {home.path} yet. Run it first.")
    if partly_built := manifest.get("partly_built"):
        arms = " ".join(f"--arm {arm}" for arm in partly_built)
        raise InputError(
            f"Some arms are only partly built, which nobody could repeat. Run the study with {arms} first."
        )
    if out.exists() and not (zipfile.is_zipfile(out) and zipfile.Path(out, RECORD).exists()):
        raise InputError(f"{out} is there already, and is not a bundle. Choose another --out.")
    settings = run["settings"]
    if served := [name for name, arm in settings["arms"].items() if arm["method"] == "onnx"]:
        raise InputError(
            f"A bundle cannot carry the ONNX model of the arm {served[0]}. Run the study without it first."
        )
    encoders = {cell["encoder"]: cell for cell in manifest["cells"] if "encoder_location" in cell}
    local_models = [name for name, cell in encoders.items() if Path(cell["encoder_location"]).is_absolute()]
    portable = Portable.of(settings, local_models)
    user_files = {name or "corpus": path for name, path in user_paths(validate(settings, study)).items()}
    as_run = run["sources"] | {str(path): manifest["files"][name] for name, path in user_files.items()}
    checksums = {path: as_run[path] for path in portable.files(DATA)}
    for pattern in portable.patterns:  # a run keeps one checksum for all shards, and a bundle needs each one's
        _require_unchanged(pattern, as_run[pattern])
    files = {place: _require_unchanged(path, run["sources"].get(path)) for path, place in portable.files(CODE).items()}
    if with_data:
        files |= {portable.places[path]: _require_unchanged(path, sha256) for path, sha256 in checksums.items()}
        files |= portable.shards
    elif _ids_are_texts(home, study):
        raise InputError("The texts are this study's document ids, so its tables hold them. Pass --with-data.")
    else:
        with open_snapshot(home) as connection:
            refuse_slices_that_quote(connection, manifest)
    tables = result_tables(home, study, portable.places | portable.patterns, with_data=with_data)
    record = BundleRecord(
        format=FORMAT,
        study=study,
        arms=run["arms"],
        precision=next(cell["precision"] for cell in manifest["cells"] if cell["is_model"]),
        encoders={portable.places.get(name, name): cell["encoder_revision"] for name, cell in encoders.items()},
        data={portable.places[path]: sha256 for path, sha256 in checksums.items()}
        | {place: sha256_of(shard) for place, shard in portable.shards.items()},
        source_files={name: sha256 for name, sha256 in manifest["files"].items() if name not in user_files},
        models=list(portable.files(MODELS).values()),
        code=list(portable.files(CODE).values()),
        withheld=portable.withheld,
        with_data=with_data,
        packages=package_versions(),
        tables=list(tables),
    )
    YAML().dump(portable.settings, study_text := io.StringIO())
    contents = {RECORD: record.model_dump_json(indent=1).encode(), STUDY: study_text.getvalue().encode()}
    for name, member in record.table_members.items():
        pq.write_table(tables[name], buffer := io.BytesIO(), compression="zstd")
        contents[member] = buffer.getvalue()
    _write_zip(out, record, contents, files)
    return record


def _write_zip(out: Path, record: BundleRecord, contents: dict[str, bytes], files: dict[str, Path]) -> None:
    """Write the zip file within the limits that `repeat` checks: uncompressed, if it would swell too much."""
    sizes = {name: len(content) for name, content in contents.items()}
    sizes |= {name: path.stat().st_size for name, path in files.items()}
    try:
        require_sizes(sizes, record)
    except ValueError as error:
        raise InputError(f"This study is too large for a bundle: {error}.") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as partial:
        for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
            with zipfile.ZipFile(partial, "w", method, strict_timestamps=False) as zipped:
                for name, content in contents.items():
                    zipped.writestr(name, content)
                for name, path in files.items():
                    zipped.write(path, name)
            if not swells_too_much(sum(sizes.values()), partial.stat().st_size):
                break
