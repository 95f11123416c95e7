"""Choosing documents, and explaining their scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check, CheckResult
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.splits import seeded as splits
from haspi_assets.corpora.splits import selection
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.encoding.tokens import Tokeniser, Tokens
from haspi_assets.encoding.units import Unit
from haspi_assets.errors import InputError
from haspi_assets.explain.answered import where_answered
from haspi_assets.explain.explanation import Explanation, explanation_rows
from haspi_assets.explain.options import NotApplicableError, Options, explainer_options, require_own
from haspi_assets.explain.registry import explain_named, explainer_of
from haspi_assets.explain.stored import StoredValues
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.own_code import load_object
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Cost, Need, Step, hint, reads
from haspi_assets.pipeline.steps import model_checks
from haspi_assets.pipeline.steps.corpus import Splits, of_fold
from haspi_assets.pipeline.steps.encoded import Encoded
from haspi_assets.pipeline.steps.encoder import EncoderSource, RunsModel
from haspi_assets.pipeline.steps.groups import Groups
from haspi_assets.pipeline.steps.model import Model, Reader, open_model
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.progress import WorkCounter
from haspi_assets.report.figures import basic as figures
from haspi_assets.report.figures.highlights import highlighted_examples
from haspi_assets.report.figures.terms import strongest_terms
from haspi_assets.study_file.explain_section import OUTCOMES, Where
from haspi_assets.tables.sources import read_table
from warehouse.files import replacing, sha256_of

_SAVED_AFTER_PASSES = 20_000
_SAVED_AFTER_DOCUMENTS = 2000


def stored_values(planner: Planner, reader: Step, path: Path, id_column: str | None) -> StoredValues:
    """A table of another tool's attributions, which is read once for all models."""

    def read() -> StoredValues:
        if not path.is_file():
            raise InputError(f"explain.explainers: {path} is not one file. Save the attributions as one table.")
        checksum, values = planner.checksum(path, reader), StoredValues.read(path, id_column, read_table)
        if sha256_of(path) != checksum:
            raise InputError(f"{path} changed while the study was running. Run it again.")
        return values

    return planner.once((StoredValues, path, id_column), read)


class Sample(Step):
    """The seeded sample of documents that every arm and explainer is explained and judged on."""

    tables = tables_named("explained_documents", "document_units")
    split: Splits = reads()
    groups: Groups | None = reads()
    predictions: Need[Predictions] | None = reads()
    documents: int | None
    where: Where
    unit: Unit = "token"
    stored: Mapping[str, Path] | None = reads(default=None)
    """With `where.stored`, the tables that have to hold a document."""
    id_column: str | None = None

    def outside(self, planner: Planner) -> dict[str, str]:
        if self.unit == "token":
            return {}
        return planner.facets("words", *(f"paragraphs:{need.step.split}" for need in self.split.values()))

    def build(self, build: Build) -> Result:
        where = self.where
        documents = self.split.documents(build)
        if self.groups:
            members = selection.in_group(self.groups.memberships(build), where.axis, where.group)
            documents = documents[documents["doc_id"].isin(members)]
        if where.outcome:
            predictions = pd.concat(
                artefact.table("predictions") for artefact in build.read_all(self.predictions).values()
            )
            with_outcome = selection.with_outcome(predictions, *OUTCOMES[where.outcome], where.label)
            documents = documents[documents["doc_id"].isin(with_outcome)]
        for path in (self.stored or {}).values():
            is_held = documents["doc_id"].isin(stored_values(build.planner, self, path, self.id_column).rows["doc_id"])
            if len(documents) and not is_held.any():
                first_id = documents["doc_id"].iloc[0]
                raise InputError(f"{path} has none of the documents to explain, such as the id {first_id!r}.")
            documents = documents[is_held]
        if documents.empty:
            raise InputError("explain.where: no test document meets all its conditions. Remove or loosen one.")
        chosen = splits.sample(documents.reset_index(drop=True), self.documents, "explain")
        columns = ["split", "doc_id", "text", "cluster", "context", "fold", "paragraphs"]
        tables = {"explained_documents": chosen.filter(columns)}
        if self.unit in ("sentence", "paragraph"):
            tables["document_units"] = selection.unit_table(chosen, self.unit)
        return Result(
            tables=tables,
            headline={"eligible": len(documents), "chosen": len(chosen)},
            preview=chosen[["split", "doc_id", "text"]],
            figure=figures.bars(chosen["split"].value_counts(), "Documents"),
        )

    def load(self, build: Build) -> pd.DataFrame:
        """The sampled documents. With folds, only those that the cell's model is tested on."""
        return of_fold(build.read(self).table("explained_documents"), "test", build)

    def planned(self, planner: Planner) -> pd.DataFrame:
        """The sample if it is built. Otherwise a stand-in of the same size, for estimating costs."""
        if chosen := planner.artefact(Cell(self)):
            return chosen.table("explained_documents")
        # Until it is drawn, `where` is taken to leave enough documents to fill it.
        return splits.sample(self.split.planned_documents(planner), self.documents, "explain")


def options_for(
    build: Build,
    name: str,
    settings: Mapping[str, Any],
    code: Path | None,
    training: pd.DataFrame | None,
    tokeniser: Tokeniser,
) -> Options:
    """The options of the explainer `name`: its settings, its background texts, and the user's function if any."""
    function = load_object(code, name.rpartition(":")[2], build.checksum(code)) if code else None
    return explainer_options({**settings, "own": function}, selection.background(training, settings), tokeniser)


class Explaining(RunsModel):
    """One explainer on one model."""

    tables = tables_named("explanations", "skipped_explainers")
    model: Need[Model] = reads()
    encoder: EncoderSource | None = reads()
    split: Splits = reads()
    explainer: str
    options: dict[str, Any]
    code: Path | None = reads(default=None)
    explainer_version: int = 1

    @property
    def description(self) -> str:
        return explainer_of(self.explainer).description

    @property
    def has_sign(self) -> bool:
        """Whether the explainer's values can say which way a unit moves the score."""
        return explainer_of(self.explainer).has_sign and self.options.get("gradient") != "norm"

    @property
    def reader(self) -> Reader:
        return self.model.step.reader(self.encoder)

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets("words")

    def _documents(self, build: Build) -> pd.DataFrame:
        return self.split.documents(build)

    def _run_checks(self, explanations: pd.DataFrame) -> list[CheckResult]:
        return []

    def build(self, build: Build) -> Result:
        documents = self._documents(build)
        card = Card.load(build.read(self.model).folder)
        try:
            if not card.scored:
                raise NotApplicableError("no label could be fitted")
            if documents.empty:
                raise NotApplicableError("no sampled document is in this fold")
            if not (parts := [part for part in self._parts(build, documents, card) if len(part)]):
                raise NotApplicableError("the model gave no verdict for a text that each explanation needs")
            table = pd.concat(parts, ignore_index=True)
        except NotApplicableError as reason:
            skipped = pd.DataFrame({"explainer": [self.explainer], "reason": [str(reason)]})
            checks = self._run_checks(explanation_rows([], []))
            return Result({"skipped_explainers": skipped}, {"skipped": str(reason)}, skipped, checks=checks)
        table = table.merge(documents[["doc_id", "split"]], on="doc_id").assign(explainer=self.explainer)
        terms = strongest_terms(table, documents)
        return Result(
            tables={"explanations": table},
            headline={
                "explanations": len(table),
                "evaluations": table.drop_duplicates("doc_id")["evaluations"].sum(),
                "largest residual": table["residual"].abs().max(),
                **({"median error": table["error"].median()} if table["error"].count() else {}),
            },
            preview=terms,
            figure=figures.bars(terms.set_index("term")["mean_value"], "Mean attribution"),
            examples=highlighted_examples(table, documents),
            checks=self._run_checks(table),
        )

    def _parts(self, build: Build, documents: pd.DataFrame, card: Card) -> Iterator[pd.DataFrame]:
        """Explain the documents in parts. Each part is saved at once, so that a resumed run can skip it."""
        from haspi_assets.explain.engine import Engine

        classifier = open_model(build, self.model, self.encoder)
        engine = Engine(classifier)
        training = self.split.documents(build) if self.options.get("background") else None
        options = options_for(build, self.explainer, self.options, self.code, training, classifier.tokeniser)
        tokens = selection.in_units_of(documents, classifier.tokeniser, options.unit)
        passes = [explainer_of(self.explainer).passes(document.n_players, options) for document in tokens]
        counter = WorkCounter(build.progress, sum(passes), "forward passes")
        engine.advance = counter.advance
        part_size = min(max(1, _SAVED_AFTER_PASSES // max(passes)), _SAVED_AFTER_DOCUMENTS)
        build.scratch.mkdir(exist_ok=True)

        def rows_of(some: Mapping[str, Tokens]) -> pd.DataFrame:
            explained = explain_named(self.explainer, self.code, engine, some, options) if some else []
            return explanation_rows(zip(some, explained, strict=True), card.labels)

        for start in range(0, len(tokens), part_size):
            if not (path := build.scratch / f"{start}.parquet").exists():
                ids = documents["doc_id"].iloc[start : start + part_size].tolist()
                tokens_by_id = dict(zip(ids, tokens[start : start + part_size], strict=True))
                rows = where_answered(classifier, tokens_by_id, rows_of)
                with replacing(path) as partial:
                    rows.to_parquet(partial)
            counter.done = sum(passes[: start + part_size])
            yield pd.read_parquet(path)


class SurrogateAttributions(Explaining):
    """An explainer that comes with the head, on every test document. The residual is the score that it misses."""

    features: Mapping[str, Encoded] = reads()
    applies: bool = hint()
    """Whether the arm's head comes with this explainer. If not, the cell only stores why it was skipped."""

    @property
    def runs_model(self) -> bool:
        return self.applies and not self.features

    def cost(self, planner: Planner) -> Cost:
        texts = readings(self.split.planned_documents(planner)) if self.runs_model else []
        return self.reader.cost_of(planner, texts, folds=len(self.place.folds))

    def _parts(self, build: Build, documents: pd.DataFrame, card: Card) -> Iterator[pd.DataFrame]:
        if self.features:
            return self._cached_parts(build, card)
        if not self.applies:
            require_own(self.explainer, None)
        return super()._parts(build, documents, card)

    def _cached_parts(self, build: Build, card: Card) -> Iterator[pd.DataFrame]:
        """Explain with a learned head's token shares. No encoder runs, since the token states are cached."""
        from haspi_assets.models.frozen.network import Network

        for name, need in self.split.items():
            documents = Splits({name: need}).documents(build)
            cache = StateCache(build.read(self.features[documents["part"].iloc[0]]).folder)
            network = Network.load(build.read(self.model).folder, cache.constants)
            require_own(self.explainer, network.definition.explainer)
            rows = documents["position"].to_numpy()
            tokenised = self.reader.tokeniser(build.planner)(readings(documents))
            token_shares = network.cached_shares(cache, rows)
            scores = network.cached_scores(cache, rows)
            explained = []
            for tokens, shares, score in zip(tokenised, token_shares, scores, strict=True):
                values = np.pad(shares, ((len(tokens) - len(shares), 0), (0, 0)))  # a context has no share
                explained.append(Explanation(tokens, values, score, network.base, evaluations=1))
            yield explanation_rows(zip(documents["doc_id"], explained, strict=True), card.labels)


class Attributions(SurrogateAttributions):
    """The head's exact attributions, on every test document. They add up to the score minus its base value."""

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.ADDITIVITY]

    def _run_checks(self, explanations: pd.DataFrame) -> list[CheckResult]:
        return [model_checks.check_additivity(explanations)]


class EstimatedAttributions(Explaining):
    """Word attributions for the sample of documents. It reads the training split only for a background."""

    sample: Sample = reads()

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.STABILITY]

    def _documents(self, build: Build) -> pd.DataFrame:
        return self.sample.load(build)

    def _run_checks(self, explanations: pd.DataFrame) -> list[CheckResult]:
        return [model_checks.check_stability(explanations)]

    def cost(self, planner: Planner) -> Cost:
        background = selection.background(self.split.planned_documents(planner), self.options)
        options = explainer_options(self.options, background, self.reader.tokeniser(planner))
        explainer = explainer_of(self.explainer)
        planned = self.sample.planned(planner)
        measured = selection.in_units_of(planned.head(20), self.reader.tokeniser(planner), options.unit)
        n_units = sum(tokens.n_players for tokens in measured)
        units_per_token = n_units / max(sum(len(tokens.content) for tokens in measured), 1)
        n_gradients = 1 if options.gradient == "norm" else planner.corpus.labels["label"].nunique()
        n_backward_passes = n_gradients if "gradient" in explainer.options else 0
        return self.reader.cost_of(
            planner,
            readings(planned),
            lambda n_tokens: explainer.passes(max(round(n_tokens * units_per_token), 1), options),
            weight=1 + n_backward_passes,
            folds=len(self.place.folds),
        )
