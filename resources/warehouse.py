"""A home, as a Dagster resource."""

from pathlib import Path
from typing import Any

import dagster as dg
from filelock import FileLock

from warehouse import history, snapshots
from warehouse.home import Home
from warehouse.tables import Tables


class Warehouse(dg.ConfigurableResource):
    """The artefact store of one home, and the DuckDB snapshots that are published from it."""

    home_dir: str

    @property
    def home(self) -> Home:
        return Home.at(self.home_dir)

    def is_published(self, manifest: dict[str, Any], tables: Tables) -> bool:
        home, study = self.home, manifest["study"]
        unchanged = home.read_record(study, "manifest") == manifest and not home.read_record(study, "failure")
        return unchanged and snapshots.is_current(home, tables)

    def publish(
        self, manifest: dict[str, Any], run_id: str, tables: Tables, judge: history.Judge | None = None
    ) -> Path:
        with FileLock(self.home.path / "locks" / "manifests"):
            # The history comes first: until the manifest is written too, the next run repeats this step.
            history.advance(self.home, manifest, run_id, tables, judge)
            self.home.write_record(manifest["study"], "manifest", manifest)
            self.home.remove_record(manifest["study"], "failure")
        return snapshots.publish(self.home, tables)

    def publish_failure(self, failure: dict[str, Any], tables: Tables) -> None:
        """Add a stopped cell's checks. The study's last complete results stay as they are."""
        self.home.write_record(failure["study"], "failure", failure)
        snapshots.publish(self.home, tables)
