"""Judging explanations: against the model, and against people's rationales."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from haspi_assets.auditing.explanations.faithfulness import (
    COLUMNS,
    METRICS,
    SIGNED_AREAS,
    SIGNED_METRICS,
    summarise,
    with_areas,
)
from haspi_assets.auditing.explanations.plausibility import plausibility
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.splits.selection import in_units_of
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.answered import where_answered
from haspi_assets.explain.costs import bound_passes, removal_passes
from haspi_assets.explain.explanation import unit_importance
from haspi_assets.explain.registry import explainer_of
from haspi_assets.explain.toward_prediction import has_negative_values, prediction_weights, unit_support
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cost, Need, Step, reads
from haspi_assets.pipeline.steps.corpus import Splits, by_split
from haspi_assets.pipeline.steps.encoder import EncoderSource, RunsModel
from haspi_assets.pipeline.steps.explanations import Explaining, Sample
from haspi_assets.pipeline.steps.groups import Groups
from haspi_assets.pipeline.steps.model import Model, open_model
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.progress import WorkCounter
from haspi_assets.report.figures import basic as figures

if TYPE_CHECKING:
    from haspi_assets.explain.engine import Engine

_NO_PROBABILITY = "no label has a probability: each has one class in train or validation"
_NO_VERDICT = "the model gave no verdict for a text that each document's measure needs"


def _explanations(build: Build, steps: Mapping[str, Explaining]) -> dict[str, pd.DataFrame]:
    """Each explainer's table of explanations. Explainers that were skipped are left out."""
    artefacts = {name: build.read(step) for name, step in steps.items()}
    return {
        name: artefact.table("explanations") for name, artefact in artefacts.items() if artefact.has("explanations")
    }


def _importance(explanations: pd.DataFrame, tokens: Mapping[str, Tokens], unit: str) -> dict[str, np.ndarray]:
    """By document id, the importance of each token, or of each larger unit."""
    if unit == "token":
        return dict(explanations.dropna(subset="importance")[["doc_id", "importance"]].to_numpy())
    sampled = explanations[explanations["doc_id"].isin(list(tokens))].groupby("doc_id")
    return {str(doc_id): unit_importance(rows, tokens[str(doc_id)]) for doc_id, rows in sampled}


class Removing(RunsModel):
    """A step that removes tokens from the sampled documents, and measures how the model's probability moves."""

    model: Need[Model] = reads()
    encoder: EncoderSource | None = reads()
    sample: Sample = reads()
    top_fractions: list[float]

    def _passes(self, n_tokens: int) -> int:
        """The forward passes that a document with this many tokens needs."""
        raise NotImplementedError

    def _requests(self, n_tokens: int) -> int:
        """The inputs that are requested for such a document, with those that are sure to repeat an earlier one."""
        return self._passes(n_tokens)

    def cost(self, planner: Planner) -> Cost:
        texts = readings(self.sample.planned(planner))
        return self.model.step.reader(self.encoder).cost_of(planner, texts, self._passes, folds=len(self.place.folds))

    def _engine_and_tokens(self, build: Build, *, remembers: bool = False) -> tuple["Engine", dict[str, Tokens]]:
        """The model's engine, and the sample's tokens by id. No tokens if the model gives no probabilities."""
        from haspi_assets.explain.engine import Engine, RememberingEngine

        classifier = open_model(build, self.model, self.encoder)
        documents = self.sample.load(build)
        tokenised = in_units_of(documents, classifier.tokeniser, self.sample.unit)
        tokens = dict(zip(documents["doc_id"], tokenised, strict=True))
        total_passes = sum(self._requests(document.n_players) for document in tokens.values())
        engine = RememberingEngine(classifier) if remembers else Engine(classifier)
        engine.advance = WorkCounter(build.progress, total_passes, "forward passes").advance
        return engine, tokens if classifier.card.calibrated else {}


class AopcBounds(Removing):
    """The lowest and highest AOPC that a beam search finds for each sampled document, for normalising."""

    beam: int

    def _passes(self, n_tokens: int) -> int:
        return bound_passes(n_tokens, self.top_fractions, self.beam)

    def build(self, build: Build) -> Result:
        from haspi_assets.explain.bounds import aopc_bounds

        engine, tokens = self._engine_and_tokens(build)
        table = where_answered(
            engine.classifier, tokens, lambda some: aopc_bounds(engine, some, self.top_fractions, self.beam)
        )
        means = table.groupby(["removal", "metric"], as_index=False)[["lowest", "highest"]].mean()
        ranges = (means["highest"] - means["lowest"]).set_axis(means["removal"] + " · " + means["metric"])
        return Result(
            tables={"bounds": table},
            headline={"documents": table["doc_id"].nunique(), "forward passes": engine.forward_passes},
            preview=means,
            figure=figures.bars(ranges, "Mean range of AOPC"),
        )


class Faithfulness(Removing):
    """Sufficiency and comprehensiveness of each explainer's top tokens, by mask and by deletion, beside chance."""

    version = 2
    tables = tables_named("faithfulness", "document_faithfulness")
    explainer: Mapping[str, Explaining] = reads()
    predictions: Need[Predictions] | None = reads()
    """Read only where that step sets the thresholds, so that otherwise a corrected test label runs no model."""
    groups: Groups = reads()
    bounds: AopcBounds | None = reads()

    def _passes(self, n_tokens: int) -> int:
        n_signed = sum(step.has_sign for step in self.explainer.values())
        return removal_passes(len({"random", *self.explainer}) + n_signed, self.top_fractions)

    def _requests(self, n_tokens: int) -> int:
        return (0 if self.predictions else 1) + 2 * removal_passes(len({"random", *self.explainer}), self.top_fractions)

    def _verdicts(self, build: Build, engine: "Engine", tokens: Mapping[str, Tokens]) -> pd.DataFrame:
        """The model's verdicts on the sampled documents, with the columns doc_id, label and predicted."""
        from haspi_assets.explain.removal import verdicts_of

        if not self.predictions:
            return verdicts_of(engine, tokens)
        predictions = build.read(self.predictions).table("predictions")
        return predictions[predictions["doc_id"].isin(list(tokens))]

    def _signed_effects(
        self,
        build: Build,
        engine: "Engine",
        tokens: Mapping[str, Tokens],
        explanations: Mapping[str, pd.DataFrame],
        importance: Mapping[str, Mapping[str, np.ndarray]],
    ) -> pd.DataFrame:
        """The signed measures of the documents that have a verdict. Values without a sign are ranked by size."""
        from haspi_assets.explain.removal import signed_effects

        card = engine.classifier.card
        tokens = {doc_id: document for doc_id, document in tokens.items() if document.n_players}
        weights = prediction_weights(self._verdicts(build, engine, tokens), card)
        support = dict(importance)
        for name, table in explanations.items():
            step, rows = self.explainer[name], table[table["doc_id"].isin(list(weights))]
            if step.has_sign and (explainer_of(name).declares_sign or has_negative_values(rows)):
                support[name] = {
                    str(doc_id): unit_support(of_document, tokens[str(doc_id)], weights[str(doc_id)], card)
                    for doc_id, of_document in rows.groupby("doc_id")
                }
        judged = {doc_id: document for doc_id, document in tokens.items() if doc_id in weights}
        return where_answered(
            engine.classifier, judged, lambda some: signed_effects(engine, some, support, self.top_fractions, weights)
        )

    def build(self, build: Build) -> Result:
        from haspi_assets.explain.random import random_importance
        from haspi_assets.explain.removal import removal_effects

        engine, tokens = self._engine_and_tokens(build, remembers=True)
        documents = self.sample.load(build)
        explanations = _explanations(build, self.explainer)
        importance = {name: _importance(table, tokens, self.sample.unit) for name, table in explanations.items()}
        importance["random"] = {doc_id: random_importance(document) for doc_id, document in tokens.items()}
        explained = {doc_id: tokens[doc_id] for doc_id in tokens if all(doc_id in own for own in importance.values())}
        effects = where_answered(
            engine.classifier, explained, lambda some: removal_effects(engine, some, importance, self.top_fractions)
        )
        if effects.empty:
            reason = "the sampled documents are empty" if tokens else _NO_PROBABILITY
            reason = _NO_VERDICT if any(document.n_players for document in tokens.values()) else reason
            measures = [documents["split"].unique(), list(importance), METRICS + SIGNED_METRICS]
            table = pd.MultiIndex.from_product(measures, names=["split", "explainer", "metric"]).to_frame(index=False)
            table = table.assign(reason=reason).reindex(columns=["split", *COLUMNS])
            return Result({"faithfulness": table}, {"not measured": reason}, table)
        tokens = {doc_id: tokens[doc_id] for doc_id in effects["doc_id"].unique()}
        # A run of their own, since other batches would round the published measures differently.
        if not (signed := self._signed_effects(build, engine, tokens, explanations, importance)).empty:
            effects = pd.concat([effects, signed], ignore_index=True)
        bounds = build.read(self.bounds).table("bounds") if self.bounds else None
        by_document = with_areas(effects, bounds).merge(documents[["doc_id", "split"]], on="doc_id")
        memberships = self.groups.memberships(build)
        table = by_split(
            {
                str(split): summarise(rows, documents, memberships, self.groups.names_in(build, str(split)))
                for split, rows in by_document.groupby("split", sort=False)
            }
        )
        overall = table[table["axis"].isna() & (table["split"] == table["split"].iloc[0])]
        areas = overall[overall["metric"].str.startswith("aopc")].sort_values(["removal", "metric", "explainer"])
        signed_areas = areas[areas["metric"].isin(SIGNED_AREAS)]
        deleted = areas[areas["removal"] == "delete"].to_dict("records")
        return Result(
            tables={"faithfulness": table, "document_faithfulness": by_document},
            headline={f"{row['explainer']} {row['metric']} (delete)": row["value"] for row in deleted},
            preview=areas[
                ["explainer", "removal", "metric", "value", "ci_low", "ci_high", "random_value", "n_documents"]
            ],
            figure=figures.faithfulness_panels(areas if signed_areas.empty else signed_areas),
        )


class Plausibility(Step):
    """How well each explainer's top words agree with the corpus's rationales, by majority and by union."""

    version = 2
    tables = tables_named("plausibility")
    explainer: Mapping[str, Explaining] = reads()
    split: Splits = reads()
    top_words: int | None

    def build(self, build: Build) -> Result:
        rationales = build.read(self.split["test"]).table("rationales")
        tables = [
            plausibility(explanations, rationales, top_words=self.top_words).assign(explainer=name)
            for name, explanations in _explanations(build, self.explainer).items()
        ]
        if not tables:
            return Result(headline={"not measured": "no explainer applies to this arm"})
        table = pd.concat(tables, ignore_index=True).assign(split="test")
        token_f1 = table[table["metric"] == "token_f1"].sort_values("rationale_rule", kind="stable")
        rows = token_f1.to_dict("records")
        return Result(
            tables={"plausibility": table},
            headline={f"{row['explainer']} token_f1 ({row['rationale_rule']})": row["value"] for row in rows},
            preview=token_f1[
                ["explainer", "rationale_rule", "metric", "value", "ci_low", "ci_high", "random_value", "n_documents"]
            ],
            figure=figures.intervals(token_f1, ["rationale_rule", "explainer"], "Token F1, with 95% intervals"),
        )
