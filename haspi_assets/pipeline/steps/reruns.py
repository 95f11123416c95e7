"""Verdicts on what a re-run changed, from the artefacts of the last results and of the new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from haspi_assets.auditing.comparisons import reruns
from haspi_assets.auditing.population import Population
from haspi_assets.corpora.corpus import truth_matrix
from haspi_assets.corpora.groups.keywords import groups_in
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.predictions import with_probabilities
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.joins import among
from warehouse.history import Span
from warehouse.home import Home
from warehouse.store import Artefact


class _GoneError(Exception):
    """The artefact on which a stored value was measured is no longer in the home."""


@dataclass
class _Results:
    """The stored artefacts behind one manifest's `cells`."""

    home: Home
    study: Study
    cells: list[dict[str, Any]]
    _cache: dict[tuple[str, str], reruns.Measured] = field(default_factory=dict)

    def _artefacts(self, table: str, model_id: str | None = None) -> list[Artefact]:
        cells = (cell for cell in self.cells if table in cell["tables"] and cell.get("model_id") == model_id)
        return [artefact for cell in cells if (artefact := self.home.store.find(cell["fingerprint"]))]

    def _rows(self, table: str, model_id: str | None = None) -> pd.DataFrame:
        if not (artefacts := self._artefacts(table, model_id)):
            raise _GoneError
        return pd.concat(artefact.table(table) for artefact in artefacts)

    def rows_of(self, span: Span) -> pd.DataFrame:
        is_listed = any(cell["fingerprint"] == span["fingerprint"] for cell in self.cells)
        if not (artefact := is_listed and self.home.store.find(span["fingerprint"])):
            raise _GoneError
        return artefact.table(span["table"])

    def measured(self, model_id: str, split: str) -> reruns.Measured:
        if (model_id, split) not in self._cache:
            self._cache[model_id, split] = self._measured(model_id, split)
        return self._cache[model_id, split]

    def _measured(self, model_id: str, split: str) -> reruns.Measured:
        predictions = self._rows("predictions", model_id).loc[lambda rows: rows["split"] == split]
        model = next(cell for cell in self.cells if cell["is_model"] and cell["model_id"] == model_id)
        if not (stored := self.home.store.find(model["fingerprint"])):
            raise _GoneError
        documents = self._rows("documents").loc[lambda rows: among(rows["doc_id"], predictions["doc_id"])]
        documents = documents.filter(["doc_id", "text", "cluster", "weight", "stratum", "sampled_for"]).sort_values(
            "doc_id", ignore_index=True
        )
        counts = self._rows("group_counts")
        unknown = self._artefacts("unknown_groups")
        population = Population.of(
            documents,
            truth_matrix(documents, predictions),
            self._rows("memberships"),
            groups_in(counts, split if split in set(counts["split"]) else "test"),
            self.study.fairness.reliability,
            unknown[0].table("unknown_groups") if unknown else None,
        )
        for artefact in self._artefacts("fairness", model_id):
            gaps = artefact.table("fairness").reindex(columns=["split", "axis", "against"]).dropna()
            reference_groups = dict(gaps.loc[gaps["split"] == split, ["axis", "against"]].to_numpy())
            population = population.with_reference_groups(reference_groups)
        explained = [
            artefact.table("document_faithfulness") for artefact in self._artefacts("document_faithfulness", model_id)
        ]
        faithfulness = explained[0][explained[0]["split"] == split] if explained else None
        outputs = population.outputs(with_probabilities(predictions, Card.load(stored.folder)), faithfulness)
        return reruns.Measured(population.judged_by([outputs]), outputs)


def judge_changes(
    home: Home, study: Study, earlier: dict[str, Any], manifest: dict[str, Any], pairs: Sequence[tuple[Span, Span]]
) -> list[pd.DataFrame]:
    """For each old span and the new one that replaces it, the intervals and verdicts of its changes."""
    before = _Results(home, study, earlier.get("cells", []))
    after = _Results(home, study, manifest.get("cells", []))

    def changes(old: Span, new: Span) -> list[dict[str, Any]]:
        if "model_id" not in new["names"]:  # comparisons and disparities have no `value`
            return []
        old_table = before.rows_of(old)
        rows = []
        for split, new_rows in after.rows_of(new).groupby("split"):
            old_rows = old_table[old_table["split"] == split]
            if len(old_rows) and old_rows["value"].dropna().tolist() != new_rows["value"].dropna().tolist():
                old_model = before.measured(old["names"]["model_id"], str(split))
                new_model = after.measured(new["names"]["model_id"], str(split))
                rows += reruns.changes_of(new["table"], old_rows, new_rows, old_model, new_model)
        return rows

    parts = []
    for pair in pairs:
        try:
            parts.append(changes(*pair))
        except _GoneError:
            parts.append([])
    return reruns.judged(parts, study.margins.margins)
