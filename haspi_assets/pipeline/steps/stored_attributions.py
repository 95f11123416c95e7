"""Attributions that another tool stored, taken in as those of an explainer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.checks import Check, CheckResult
from haspi_assets.corpora.splits.selection import in_units_of
from haspi_assets.explain.explanation import explanation_rows
from haspi_assets.explain.options import NotApplicableError
from haspi_assets.explain.stored import StoredValues
from haspi_assets.models.decisions.card import Card
from haspi_assets.pipeline.engine.building import Build
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, reads
from haspi_assets.pipeline.steps.encoder import is_stale
from haspi_assets.pipeline.steps.explanations import EstimatedAttributions, stored_values
from haspi_assets.pipeline.steps.model import open_model


class StoredAttributions(EstimatedAttributions):
    """Another tool's values for the sample of documents, aligned with the words that the model reads."""

    stored: Path = reads()
    id_column: str | None
    model_names: dict[str, str]
    """The arm's name and its encoder's. They choose the file's rows, and so belong in the fingerprint."""

    @property
    def checks(self) -> Sequence[Check]:
        return []

    def _run_checks(self, explanations: pd.DataFrame) -> list[CheckResult]:
        return []

    def _values(self, planner: Planner, cell: Cell) -> StoredValues:
        study = planner.study
        model = self.model_names | {"seed": cell.seed, "strength": cell.strength}
        choices: dict[str, Sequence[Any]] = {
            "arm": [name for name, arm in study.arms.items() if arm.reads_texts],
            "encoder": study.encoders_of(self.model_names["arm"]),
            "seed": self.place.seeds,
            "strength": self.place.strengths,
        }
        known = {column: own for column, own in model.items() if own is not None}
        return stored_values(planner, self, self.stored, self.id_column).of_model(known, choices)

    def preflight(self, planner: Planner) -> None:
        if is_stale(planner, lambda step: step is self):
            for cell in self.cells():
                with suppress(NotApplicableError):
                    self._values(planner, cell)

    def _parts(self, build: Build, documents: pd.DataFrame, card: Card) -> Iterator[pd.DataFrame]:
        from haspi_assets.explain.coalitions import no_coalitions, play
        from haspi_assets.explain.engine import Engine

        values = self._values(build.planner, build.cell)
        classifier = open_model(build, self.model, self.encoder)
        tokens = in_units_of(documents, classifier.tokeniser, self.sample.unit)
        games = dict(zip(documents["doc_id"], play(Engine(classifier), tokens, no_coalitions), strict=True))
        explained = values.explanations(games, card.labels, card.scored)
        yield explanation_rows(zip(games, explained, strict=True), card.labels)
