"""One study's results, open for the report's queries."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from haspi_assets.auditing.requirements.records import Requirement
from haspi_assets.auditing.results import LabelCount
from haspi_assets.auditing.rows import Row, Subject, typed
from haspi_assets.report.sentences.names import ModelNames
from haspi_assets.report.stored import StoredFinding
from haspi_assets.text import SHORT_WIDTH
from warehouse.errors import InputError
from warehouse.home import Home
from warehouse.query import open_snapshot
from warehouse.schema import literal

_NAMED = {"model": ("arm", "encoder"), "against": ("reference", "reference_encoder")}
FINDINGS = """
    SELECT f.*, (SELECT any_value(against) FROM disparities d WHERE (d.study, d.arm, d.split, d.axis) =
                 (f.study, f.arm, f.split, f.axis) AND d.encoder IS NOT DISTINCT FROM f.encoder) AS compared_with,
           (SELECT any_value(sampled_for) FROM disparities d WHERE (d.study, d.split) = (f.study, f.split))
             AS sampled_for,
           coalesce(axis = 'slice' AND group_name IN (SELECT slice FROM slices WHERE study = $study), false) AS is_slice
    FROM findings f WHERE study = $study ORDER BY rank"""

_SLICES_THAT_QUOTE = f"""
    SELECT count(*) FROM slices,
        (SELECT DISTINCT unnest(map_values(metadata)) AS kept FROM documents WHERE study = $study)
    WHERE study = $study AND strlen(kept) > {SHORT_WIDTH} AND contains(slice, '“' || kept || '”')"""


def refuse_slices_that_quote(connection: Any, manifest: dict[str, Any]) -> None:
    """For results without texts. The first version of the search named a slice by a kept value of any length."""
    recipes = (cell.get("recipe", {}) for cell in manifest["cells"])
    is_old = any((recipe.get("stage"), recipe.get("code")) == ("slices", 1) for recipe in recipes)
    if is_old and connection.execute(_SLICES_THAT_QUOTE, {"study": manifest["study"]}).fetchone()[0]:
        raise InputError(
            f"A slice of {manifest['study']} is named by a long kept value, as an earlier release did. "
            f"To leave texts out, first run the study again: haspi-assets run {manifest['study']}"
        )


class Results:
    def __init__(self, connection: Any, manifest: dict[str, Any], *, texts: bool = True) -> None:
        """Without `texts`, nothing that is made from these results may quote a document."""
        self.connection, self.manifest, self.study = connection, manifest, str(manifest["study"])
        self.texts = texts and manifest.get("texts", True)
        if not self.texts:
            refuse_slices_that_quote(connection, manifest)
        models = [cell for cell in manifest["cells"] if cell["is_model"] and cell["selected"]]
        models.sort(key=lambda cell: cell["arm"] != manifest["reference"])
        self.names = ModelNames(cell["encoder"] for cell in models)
        self.models = list(dict.fromkeys(self.names.model(cell["arm"], cell["encoder"]) for cell in models))
        """The models' names, with the reference's first."""
        self._seed = next((cell["seed"] for cell in models if cell["seed"] is not None), 0)

    def sql(self, query: str) -> str:
        """The query as a user can run it. `$first_seed` keeps each arm's selected model of the first seed."""
        first = f"selected AND coalesce(seed, {self._seed}) = {self._seed}"
        return textwrap.dedent(query).strip().replace("$first_seed", first).replace("$study", literal(self.study))

    def rows(self, query: str) -> list[Row]:
        """The query's rows. One with an arm gains `model`, and one with a reference `against`: names in the report."""
        result = self.connection.execute(self.sql(query))
        columns = [column[0] for column in result.description]
        rows = [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
        for name, (arm, encoder) in _NAMED.items():
            for row in rows if arm in columns and encoder in columns else ():
                row[name] = row[arm] and self.names.model(row[arm], row[encoder])
        return rows

    def by_model(self, query: str) -> list[Row]:
        """The query's rows in the order of `models`."""
        order = {name: place for place, name in enumerate(self.models)}
        return sorted(self.rows(query), key=lambda row: order.get(row["model"], len(order)))

    def narrowed(self, query: str, row: Row | Subject, *columns: str) -> str:
        """The query, for the rows that share these columns with `row`."""
        return f"SELECT * FROM (\n{textwrap.indent(self.sql(query), '  ')}\n) WHERE {condition(row, *columns)}"

    @cached_property
    def findings(self) -> list[StoredFinding]:
        return typed(StoredFinding, self.rows(FINDINGS))

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The study's, in order. A run of some arms may have left out the results of some."""
        return typed(Requirement, self.manifest.get("require", []))

    @cached_property
    def label_totals(self) -> list[LabelCount]:
        """For each split and label that some documents lack, the counts over all documents."""
        return typed(LabelCount, self.rows("FROM label_counts WHERE study = $study AND axis IS NULL ORDER BY rowid"))

    @cached_property
    def has_labels(self) -> bool:
        if not self.label_totals or any(total.n_labelled for total in self.label_totals):
            return True
        return bool(self.rows("FROM error_rates WHERE study = $study AND n > 0 LIMIT 1"))

    @cached_property
    def has_several_labels(self) -> bool:
        return len(self.rows("SELECT DISTINCT label FROM performance WHERE study = $study AND label NOTNULL")) > 1


def condition(row: Row | Subject, *columns: str) -> str:
    """SQL that is true where these columns have the row's values."""
    values = row.subject_columns if isinstance(row, Subject) else row
    return " AND ".join(
        f"{name} IS NULL" if values[name] is None else f"{name} = {literal(values[name])}" for name in columns
    )


@contextmanager
def open_results(home: Home, study: str, *, texts: bool = True) -> Iterator[Results]:
    manifest = home.read_record(study, "manifest")
    if not any(cell["is_model"] and cell["selected"] for cell in manifest.get("cells", [])):
        raise InputError(f"The study {study} has no results in {home.path} yet. Run it first.")
    if "require" not in manifest:  # an earlier release kept them only with the run's other settings
        manifest["require"] = home.read_record(study, "watched").get("settings", {}).get("require", [])
    with open_snapshot(home) as connection:
        yield Results(connection, manifest, texts=texts)
