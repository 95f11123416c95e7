"""Scores and verdicts for the documents outside the training split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import readings
from haspi_assets.engine.building import Build, Result
from haspi_assets.engine.checks import Check
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import Cost, reads
from haspi_assets.figures import basic as figures
from haspi_assets.models.card import Card
from haspi_assets.models.interventions import Access, document_thresholds
from haspi_assets.models.predictions import prediction_rows
from haspi_assets.steps import model_checks
from haspi_assets.steps.corpus import Labelled, by_split
from haspi_assets.steps.encoder import Encoder, RunsModel
from haspi_assets.steps.model import Intervened, Model, open_model
from warehouse.tables import MODEL, Table


class Predictions(Intervened):
    """Each kind of arm has its own way to get the scores."""

    tables = (
        Table(
            "predictions",
            f"{MODEL} split doc_id label truth score threshold predicted reason",
            "Scores and verdicts outside the training split.",
        ),
        Table(
            "group_thresholds",
            f"{MODEL} label axis group_name threshold",
            "The thresholds of an arm that has one a group. A NULL group is the documents in none of them.",
        ),
    )
    model: Model = reads()

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.THRESHOLDS]

    def scores(self, build: Build, splits: dict[str, Labelled]) -> dict[str, np.ndarray]:
        """Documents × labels, for each split that can be scored."""
        raise NotImplementedError

    def build(self, build: Build) -> Result:
        splits, card, tables, frames = self.split.load(build), Card.load(build.read(self.model).folder), {}, {}
        scores = self.scores(build, splits)
        cuts = self._thresholds_by_group(build, splits, card, scores)
        for name in scores:
            members = None if cuts.empty else self.members(build, splits, name, chosen_on="validation")
            own = {label: document_thresholds(np.asarray(members), cuts[label]) for label in cuts}
            ids, truth = splits[name].documents["doc_id"], splits[name].truth
            frames[name] = prediction_rows(ids, truth, scores[name], card.decisions, own)
        if self.intervening and not cuts.empty:
            rows = cuts.reset_index().melt("group_name", var_name="label", value_name="threshold")
            tables["group_thresholds"] = rows.assign(axis=self.intervening.axis)
        table, test = by_split(frames), frames["test"]
        return Result(
            tables=tables | {"predictions": table},
            headline={"predictions": len(table), "predicted positive in test": test["predicted"].mean()},
            preview=test.head(100).merge(splits["test"].documents[["doc_id", "text"]]).drop(columns="reason"),
            figure=figures.score_histograms(test, card, "test"),
            checks=[model_checks.check_thresholds(table)],
        )

    def _thresholds_by_group(
        self, build: Build, splits: dict[str, Labelled], card: Card, scores: dict[str, np.ndarray]
    ) -> pd.DataFrame:
        """Groups × labels, from validation. The last row is for the documents in no group."""
        if not (cutting := self.intervention(Access.THRESHOLDS)):
            return pd.DataFrame()
        members, truth = self.members(build, splits, "validation", chosen_on="validation"), splits["validation"].truth
        cuts = {}
        for decision, own in zip(card.decisions, scores["validation"].T, strict=True):
            if decision.threshold is not None:
                known, actual = truth[decision.label].notna().to_numpy(), truth[decision.label].dropna().to_numpy(bool)
                rows = members.to_numpy()[known], own[known], actual
                cuts[decision.label] = cutting.apply(*rows, decision, cutting.parity, cutting.amount)
        return pd.DataFrame(cuts, index=pd.Index([*members, None], name="group_name", dtype="str"))


class EncoderPredictions(RunsModel, Predictions, kind="checkpoint_predictions"):
    """The model's score and verdict for every document outside the training split."""

    encoder: Encoder = reads()

    def cost(self, planner: Planner) -> Cost:
        texts = readings(self.split.planned_documents(planner))
        return self.encoder.cost_of(planner, texts, folds=len(self.place.folds))

    def scores(self, build: Build, splits: dict[str, Labelled]) -> dict[str, np.ndarray]:
        classifier = open_model(build, self.model, self.encoder)
        tokens = {name: classifier.tokeniser(readings(split.documents)) for name, split in splits.items()}
        return {name: classifier.score(own, build.progress) for name, own in tokens.items()}
