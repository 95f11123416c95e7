"""Publishing: each change builds a new numbered DuckDB file, and a symlink is swung over to it.

No published file is ever written again, so a reader never blocks a run and never sees half a result.
"""

import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from filelock import FileLock

from warehouse import files
from warehouse.columns import COLUMNS
from warehouse.home import Home
from warehouse.schema import TABLES, VIEWS, create_schema, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

KEPT_SNAPSHOTS = 3
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
Rows = list[dict[str, Any]]


def _contents(home: Home) -> tuple[Rows, Rows, str]:
    """The manifests, the failures, and a digest of all that a snapshot is made from."""
    names = home.study_names()
    manifests = [record for name in names if (record := home.read_record(name, "manifest"))]
    failures = [record for name in names if (record := home.read_record(name, "failure"))]
    return manifests, failures, files.digest_of([manifests, failures, repr((TABLES, VIEWS, COLUMNS))])[:12]


def _holds(home: Home, digest: str) -> bool:
    return home.database.exists() and home.database.resolve().stem.endswith(digest)


def is_current(home: Home) -> bool:
    return _holds(home, _contents(home)[2])


def publish(home: Home) -> Path:
    """Bring HOME/warehouse.duckdb in line with the manifests, and return the snapshot that it points to."""
    home.snapshots.mkdir(parents=True, exist_ok=True)
    with FileLock(home.snapshots / "publish.lock"):
        manifests, failures, digest = _contents(home)
        if not _holds(home, digest):
            earlier = sorted(home.snapshots.glob("snapshot_*.duckdb"))
            number = int(earlier[-1].stem.split("_")[1]) + 1 if earlier else 1
            for leftover in home.snapshots.glob("unfinished*"):
                if not leftover.is_dir():
                    leftover.unlink()
            _write(home.snapshots / "unfinished", home, manifests, failures)
            snapshot = (home.snapshots / "unfinished").rename(home.snapshots / f"snapshot_{number:06d}_{digest}.duckdb")
            link = home.snapshots / "unfinished-link"
            link.symlink_to(snapshot.relative_to(home.path))
            link.replace(home.database)
            for old in earlier[: 1 - KEPT_SNAPSHOTS]:  # a process that has one open goes on reading it
                old.unlink()
                old.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        return home.database.resolve()


def _write(path: Path, home: Home, manifests: Rows, failures: Rows) -> None:
    import duckdb

    with duckdb.connect(config=OFFLINE) as connection:
        # The oldest storage version, so that DuckDB 1.x clients and the tools built on them can open it.
        connection.execute(f"ATTACH {literal(str(path))} AS snapshot (TYPE duckdb, STORAGE_VERSION 'v1.0.0')")
        connection.execute("USE snapshot; BEGIN")
        create_schema(connection)
        cells = [cell | {"study": manifest["study"]} for manifest in manifests for cell in manifest["cells"]]
        for table in TABLES:
            _insert_files(connection, table, home, [cell for cell in cells if table in cell["tables"]])
        _insert_rows(connection, "studies", manifests)
        _insert_rows(connection, "models", [cell for cell in cells if cell["is_model"]])
        failed = {(cell["study"], cell["asset"], cell["partition_key"]) for cell in failures}
        checked = [cell for cell in cells if (cell["study"], cell["asset"], cell["partition_key"]) not in failed]
        _insert_rows(connection, "checks", [cell | check for cell in checked + failures for check in cell["checks"]])
        connection.execute("COMMIT; CHECKPOINT snapshot")


def _register(connection: "DuckDBPyConnection", rows: Rows, columns: list[str]) -> None:
    connection.register("given", pa.table({column: [row.get(column) for row in rows] for column in columns}))


def _insert_rows(connection: "DuckDBPyConnection", table: str, rows: Rows) -> None:
    if rows:
        _register(connection, rows, TABLES[table].columns.split())
        connection.execute(f"INSERT INTO {table} BY NAME FROM given")


def _insert_files(connection: "DuckDBPyConnection", table: str, home: Home, cells: Rows) -> None:
    """Artefacts hold no names, since studies share them. The manifest's are joined on here."""
    if not cells:
        return
    names = [column for column in TABLES[table].columns.split() if column in cells[0]]
    _register(connection, cells, [*names, "fingerprint"])
    fingerprints = dict.fromkeys(cell["fingerprint"] for cell in cells)
    paths = [glob.escape(str(home.store.root / fingerprint / f"{table}.parquet")) for fingerprint in fingerprints]
    columns = ", ".join(f'"{column}"' for column in TABLES[table].columns.split())
    connection.execute(
        f"INSERT INTO {table} SELECT {columns} "
        "FROM read_parquet(?, filename = true, union_by_name = true, hive_partitioning = false) "
        "JOIN given ON given.fingerprint = parse_path(filename)[-2]",
        [paths],
    )
