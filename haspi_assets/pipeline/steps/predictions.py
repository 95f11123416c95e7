"""Scores and verdicts for the documents outside the training split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from haspi_assets.auditing import score_checks
from haspi_assets.auditing.performance import ranking_metrics
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.corpora.corpus import readings
from haspi_assets.errors import InputError
from haspi_assets.models.decisions.card import TEXTS, Card
from haspi_assets.models.decisions.exclusive import require_a_class, tuned
from haspi_assets.models.decisions.operating import at_operating_point
from haspi_assets.models.decisions.predictions import prediction_rows
from haspi_assets.models.fixes.interventions import Access, document_thresholds
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cost, Step, reads
from haspi_assets.pipeline.steps import model_checks
from haspi_assets.pipeline.steps.corpus import Labelled, by_split
from haspi_assets.pipeline.steps.encoder import EncoderSource, RunsModel
from haspi_assets.pipeline.steps.model import Intervened, Model, open_model, threshold_table
from haspi_assets.report.figures import basic as figures
from haspi_assets.study_file.arms.base import OperatingPoint

_GIVEN = ("scores", "pretrained", TEXTS)


class Predictions(Intervened):
    """Each kind of arm has its own way to get the scores."""

    tables = tables_named("thresholds", "predictions", "group_thresholds")
    model: Model = reads()
    operating_point: OperatingPoint | None = None
    exclusive: bool = False

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.THRESHOLDS, *[model_checks.OPERATING_POINT] * bool(self.operating_point)]

    def scores(self, build: Build, splits: dict[str, Labelled]) -> dict[str, np.ndarray]:
        """Documents × labels, for each split that can be scored."""
        raise NotImplementedError

    def build(self, build: Build) -> Result:
        splits, card, tables, frames = self.split.load(build), Card.load(build.read(self.model).folder), {}, {}
        scores = self.scores(build, splits)
        if self.operating_point or self.exclusive:
            (card := self._decided(card, splits, scores)).save(build.folder)
            tables["thresholds"] = threshold_table(card)
        cuts = self._thresholds_by_group(build, splits, card, scores)
        for name in scores:
            members = None if cuts.empty else self.members(build, splits, name, chosen_on="validation")
            own = {label: document_thresholds(np.asarray(members), cuts[label]) for label in cuts}
            own = card.thresholds(scores[name]) | own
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
            checks=[
                model_checks.check_thresholds(table),
                *[model_checks.check_reached(card)] * bool(self.operating_point),
            ],
        )

    def _decided(self, card: Card, splits: dict[str, Labelled], scores: dict[str, np.ndarray]) -> Card:
        """With the thresholds that are deployed. They are set here, so that changing them trains nothing again."""
        if self.operating_point:
            own, goal = splits["validation"], self.operating_point.goal
            columns = zip(card.decisions, scores["validation"].T, own.targets.T, strict=True)
            return replace(card, decisions=[at_operating_point(*label, own.weights, *goal) for label in columns])
        if lacking := [own for own in card.decisions if own.threshold is None and card.head in _GIVEN]:
            raise InputError(
                f"arms.{self.place.arm}: classes are `exclusive`, and it has no score for {lacking[0].label}."
            )
        for name, split in splits.items() if card.head in _GIVEN else ():
            if name in scores:
                require_a_class(scores[name], split.documents["doc_id"].tolist(), f"arms.{self.place.arm}, document")
        if any(own.slope is not None for own in card.decisions):
            own = splits["validation"]
            card = replace(card, decisions=tuned(card.decisions, scores["validation"], own.targets, own.weights))
        return replace(card, exclusive=True)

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

    encoder: EncoderSource = reads()

    def cost(self, planner: Planner) -> Cost:
        texts = readings(self.split.planned_documents(planner))
        return self.encoder.cost_of(planner, texts, folds=len(self.place.folds))

    def scores(self, build: Build, splits: dict[str, Labelled]) -> dict[str, np.ndarray]:
        classifier = open_model(build, self.model, self.encoder)
        tokens = {name: self.encoder.tokens(build, self.split[name], split.documents) for name, split in splits.items()}
        return {name: classifier.score(own, build.progress) for name, own in tokens.items()}


class ScoreChecks(Step):
    """Whether the given scores look like scores for their labels."""

    predictions: Predictions = reads()

    @property
    def checks(self) -> Sequence[Check]:
        return [score_checks.SCORE_RANGE, score_checks.SCORE_DIRECTION]

    def build(self, build: Build) -> Result:
        rows = build.read(self.predictions).table("predictions").dropna(subset="score")
        rows, scores, aurocs = rows[rows["split"] == "test"], {}, {}
        for label, own in rows.groupby("label", sort=False):
            scores[str(label)], known = own["score"].to_numpy(), own.dropna(subset="truth")
            if len(known):
                ranked = known["score"].to_numpy(), known["truth"].to_numpy(bool), np.ones((1, len(known)))
                aurocs[str(label)] = ranking_metrics(*ranked)[0][0]
        # Among exclusive classes, a rare one may well never reach 0.5.
        results = score_checks.check_scores({} if self.predictions.exclusive else scores, aurocs)
        return Result(preview=pd.DataFrame(results)[["check_name", "passed", "actual"]], checks=results)
