"""Faithfulness without masks, for a head on a frozen encoder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.explanations.retraining import RANDOM_DRAWS, retraining_table
from haspi_assets.auditing.population import Population
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.splits.seeded import sample
from haspi_assets.corpora.splits.selection import in_units_of
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.encoding.units import Unit
from haspi_assets.explain.explanation import generator_for
from haspi_assets.explain.options import NotApplicableError, Options
from haspi_assets.explain.registry import explain_named, explainer_of
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cost, Need, reads
from haspi_assets.pipeline.steps.arms.frozen import FrozenHead
from haspi_assets.pipeline.steps.corpus import Splits
from haspi_assets.pipeline.steps.encoder import EncoderSource, RunsModel
from haspi_assets.pipeline.steps.explanations import options_for
from haspi_assets.pipeline.steps.model import open_model
from haspi_assets.progress import WorkCounter
from haspi_assets.report.figures import basic as figures
from haspi_assets.study_file.explain_section import Retrain

_EXPLAINED_AT_ONCE = 200


class Retraining(RunsModel):
    """An explainer's top tokens are deleted in train and test alike, and the head is fitted again."""

    tables = tables_named("retraining")

    model: Need[FrozenHead] = reads()
    encoder: EncoderSource = reads()
    split: Splits = reads()
    code: Path | None = reads()
    explainer: str
    options: dict[str, Any]
    explainer_version: int
    unit: Unit
    retrain: Retrain

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets("words")

    def cost(self, planner: Planner) -> Cost:
        texts = readings(sample(self.split.planned_documents(planner), self.retrain.documents, "retrain"))
        options = Options(**{**self.options, "background": ()})
        explainer = explainer_of(self.explainer)
        n_backgrounds = self.options.get("background") or 1
        n_refits = 2 + RANDOM_DRAWS  # on whole texts, without the top tokens, and once for each random ranking
        return self.encoder.cost_of(
            planner, texts, lambda n_tokens: n_backgrounds * explainer.passes(n_tokens, options) + n_refits
        )

    def build(self, build: Build) -> Result:
        from haspi_assets.explain.engine import Engine
        from haspi_assets.explain.removal import without_top

        splits = self.split.load(build)
        classifier = open_model(build, self.model, self.encoder)
        train, test = (sample(splits[name].documents, self.retrain.documents, "retrain") for name in ("train", "test"))
        ids = [*train["doc_id"], *test["doc_id"]]
        fraction = self.retrain.top_fraction
        tokens = [document for rows in (train, test) for document in in_units_of(rows, classifier.tokeniser, self.unit)]
        options = options_for(
            build, self.explainer, self.options, self.code, splits["train"].documents, classifier.tokeniser
        )
        engine = Engine(classifier)
        counter = WorkCounter(build.progress, len(ids), "documents")
        importance: list[np.ndarray] = []
        key_columns = {"split": "test", "explainer": self.explainer, "top_fraction": fraction}
        try:
            for start in range(0, len(ids), _EXPLAINED_AT_ONCE):
                part = dict(zip(ids[start : start + _EXPLAINED_AT_ONCE], tokens[start:], strict=False))
                explanations = explain_named(self.explainer, self.code, engine, part, options)
                importance += [explanation.importance for explanation in explanations]
                counter.advance(len(part))
        except NotApplicableError as reason:
            return Result(
                {"retraining": pd.DataFrame([key_columns | {"reason": str(reason)}])}, {"skipped": str(reason)}
            )

        def refitted(rankings: Sequence[np.ndarray] | None) -> np.ndarray:
            """The test scores of a head refitted without each document's top tokens; with None, on whole texts."""
            documents: Sequence[Tokens] = tokens
            if rankings is not None:
                filler = classifier.tokeniser.boundary_id
                documents = [
                    without_top(document, ranking, fraction, filler)
                    for document, ranking in zip(tokens, rankings, strict=True)
                ]
            with tempfile.TemporaryDirectory(dir=build.folder) as folder:
                seen = splits["train"].only(train["doc_id"])
                return self.model.step.refitted_scores(classifier, documents, seen, Path(folder), build.cell.seed or 0)

        random_rankings = (
            [generator_for(document, f"retrain {draw}").random(document.n_players) for document in tokens]
            for draw in range(RANDOM_DRAWS)
        )
        population = Population(test, splits["test"].truth.loc[test["doc_id"]], {})
        whole_scores = refitted(None)
        scores_without_top = refitted(importance)
        scores_without_random = np.array([refitted(rankings) for rankings in random_rankings])
        table = retraining_table(population, whole_scores, scores_without_top, scores_without_random)
        return Result(
            tables={"retraining": table.assign(**key_columns)},
            headline=table[["whole_value", "value", "random_value"]].mean().to_dict(),
            preview=table,
            figure=figures.intervals(
                table.assign(value=table["delta"]), ["label"], "AUROC, minus that after random deletion"
            ),
        )
