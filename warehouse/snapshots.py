"""Publishing: each change builds a new numbered DuckDB file, and a symlink is swung over to it.

No published file is ever written again, so a reader never blocks a run and never sees half a result.
"""

from pathlib import Path

from filelock import FileLock

from warehouse import files
from warehouse.columns import COLUMNS
from warehouse.home import Home
from warehouse.loading import Contents, write_database
from warehouse.schema import OWN_TABLES, VIEWS
from warehouse.tables import Tables

KEPT_SNAPSHOTS = 3


def _contents(home: Home) -> Contents:
    names = home.study_names()
    manifests = [record for name in names if (record := home.read_record(name, "manifest"))]
    failures = [record for name in names if (record := home.read_record(name, "failure"))]
    spans = [span for name in names for span in home.read_record(name, "history").get("spans", [])]
    published = {cell["fingerprint"] for manifest in manifests for cell in manifest["cells"] if cell["tables"]}
    return Contents(manifests, failures, spans, sorted(name for name in published if not home.store.find(name)))


def _digest(contents: Contents, tables: Tables) -> str:
    return files.digest_of([vars(contents), repr((sorted(tables.items()), OWN_TABLES, VIEWS, COLUMNS))])[:12]


def _holds(home: Home, digest: str) -> bool:
    """Whether the current snapshot was built from the contents with this digest, and is intact.

    A snapshot's name ends in the digest of what went in, and the checksum of what came out.
    """
    snapshot = home.database.resolve()
    return snapshot.exists() and snapshot.stem.endswith(f"{digest}_{files.checksum(snapshot, home.checksums)[:12]}")


def is_current(home: Home, tables: Tables) -> bool:
    return _holds(home, _digest(_contents(home), tables))


def _remove_unfinished(home: Home) -> None:
    for leftover in home.snapshots.glob("unfinished*"):
        if not leftover.is_dir():
            leftover.unlink()


def publish(home: Home, tables: Tables) -> Path:
    """Bring HOME/warehouse.duckdb in line with the manifests, and return the snapshot that it points to."""
    home.snapshots.mkdir(parents=True, exist_ok=True)
    with FileLock(home.snapshots / "publish.lock"):
        contents = _contents(home)
        digest = _digest(contents, tables)
        if not _holds(home, digest):
            earlier = sorted(home.snapshots.glob("snapshot_*.duckdb"))
            number = int(earlier[-1].stem.split("_")[1]) + 1 if earlier else 1
            _remove_unfinished(home)
            unfinished = home.snapshots / "unfinished"
            try:
                write_database(unfinished, home, contents, tables)
            except BaseException:
                _remove_unfinished(home)  # on a full disk, this makes room to record the failure
                raise
            name = f"snapshot_{number:06d}_{digest}_{files.sha256_of(unfinished)[:12]}.duckdb"
            link = home.snapshots / "unfinished-link"
            link.symlink_to(unfinished.rename(home.snapshots / name).relative_to(home.path))
            link.replace(home.database)
            for old in earlier[: 1 - KEPT_SNAPSHOTS]:  # a process that has one open goes on reading it
                old.unlink()
                old.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        return home.database.resolve()
