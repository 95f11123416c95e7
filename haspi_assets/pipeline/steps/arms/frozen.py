"""A head on a frozen encoder."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.corpora.corpus import MAIN
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.errors import CellError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.predictions import prediction_rows
from haspi_assets.models.decisions.thresholds import fit_decisions
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.own_code import blaming
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.step import merged, reads
from haspi_assets.pipeline.steps import model_checks
from haspi_assets.pipeline.steps.corpus import Labelled
from haspi_assets.pipeline.steps.encoded import Encoded, Features, PolicyStates, TokenStates
from haspi_assets.pipeline.steps.encoder import Tokenising
from haspi_assets.pipeline.steps.model import Model, curve_table, threshold_table
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.pipeline.steps.training_set import TrainingSet
from haspi_assets.pipeline.steps.wiring import ArmSite, Fitted, wires
from haspi_assets.report.figures import basic as figures
from haspi_assets.report.figures import curves
from haspi_assets.sections import slug
from haspi_assets.study_file.arms.frozen import LEARNED_DEPTH, FrozenArm

if TYPE_CHECKING:
    from haspi_assets.models.classifier import Classifier

_CACHES: dict[str, type[Encoded]] = {step.kind: step for step in (Features, TokenStates, PolicyStates)}


class FrozenHead(Model):
    tools = {"jax"}
    features: Encoded = reads()
    arm: FrozenArm = merged()
    tokenising: Tokenising = merged()
    swapped: Encoded | None = reads(default=None)

    def plain(self) -> Self:
        return replace(super().plain(), swapped=None)

    def _copies(self, build: Build, train: TrainingSet) -> list[tuple[Path, np.ndarray]]:
        """The cache of the swapped copies and their rows in it, if there are any."""
        return [
            (own.folder, pd.Index(own.table("copies")["position"]).get_indexer(train.copies["position"]))
            for own in build.read_all(self.swapped).values()
        ]

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], truth: pd.DataFrame, folder: Path, seed: int
    ) -> np.ndarray:
        """A new head of this kind is fitted on the first documents, which `truth` has, and scores the others."""
        raise NotImplementedError


class MeanHeadFit(FrozenHead, kind="head"):
    """The mean χ² head, solved in closed form and folded into one linear map. Its threshold is from validation."""

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.FOLD_ERROR]

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], truth: pd.DataFrame, folder: Path, seed: int
    ) -> np.ndarray:
        from haspi_assets.encoding.features import encode
        from haspi_assets.models.frozen.mean_head import fit_mean_head

        arm, runtime = self.arm, classifier.runtime
        train, test = np.split(encode(tokens, classifier.backbone, classifier.tokeniser, runtime), [len(truth)])
        chunks, known = [(train, truth.to_numpy(bool, na_value=False))], truth.notna().to_numpy(float)
        fit = fit_mean_head(
            lambda: chunks, components=arm.components, c=arm.c, d=arm.d, precision=runtime.precision, weights=known
        )
        return fit.fold().scores(test)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.frozen.mean_head import fit_mean_head

        cache, splits = FeatureCache(build.read(self.features).folder), self.split.load(build)
        train, validation = self.training_set(build, splits), splits["validation"]
        copies = self._copies(build, train)

        def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for places, features in cache.chunks(train.documents["position"].to_numpy()):
                yield features, train.actual[places]
            for places, features in (chunk for folder, rows in copies for chunk in FeatureCache(folder).chunks(rows)):
                yield features, train.actual[len(train.documents) + places]

        fit = fit_mean_head(
            chunks,
            components=self.arm.components,
            c=self.arm.c,
            d=self.arm.d,
            precision=build.planner.placement.precision,
            weights=train.weights,
            erased=train.erased,
            amount=train.amount,
        )
        folded, rows = fit.fold(), validation.documents["position"].to_numpy()
        scores = folded.cached_scores(cache, rows)
        errors = np.max([fit.fold_error(features) for _, features in cache.chunks(rows)], axis=0)
        decisions = fit_decisions(list(validation.truth), scores, validation.targets)
        card = Card(decisions, **asdict(self.tokenising), layers=self.arm.depth)
        folded.save(build.folder)
        card.save(build.folder)
        scored = prediction_rows(validation.documents["doc_id"], validation.truth, scores, decisions)
        return Result(
            tables={"thresholds": threshold_table(card)},
            headline={"training documents": len(train.documents), "components": fit.whitening.projection.shape[1]},
            preview=threshold_table(card).assign(fold_error=errors),
            figure=figures.score_histograms(scored, card, "validation"),
            checks=[model_checks.check_fold(decisions, errors, ~np.isnan(folded.bias))],
        )


class LearnedHead(FrozenHead):
    """A head trained in JAX on cached token states, with the χ² objective. Its threshold is from validation."""

    tables = tables_named("thresholds", "training_curve")
    code: Path | None = reads()

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], truth: pd.DataFrame, folder: Path, seed: int
    ) -> np.ndarray:
        from haspi_assets.encoding.states import write_token_states
        from haspi_assets.models.frozen.network_training import Schedule, fit_network

        cache = write_token_states(tokens, classifier.backbone, classifier.tokeniser, classifier.runtime, folder)
        schedule = Schedule(**{field.name: getattr(self.arm, field.name) for field in fields(Schedule)})
        (train, test), definition = (
            np.split(np.arange(len(tokens)), [len(truth)]),
            classifier.readout.network.definition,
        )
        actual, known = truth.to_numpy(bool, na_value=False), truth.notna().to_numpy(float)
        network, _ = fit_network(definition, cache, train, actual, schedule, seed, weights=known)
        return network.cached_scores(cache, test)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.frozen.network import OWN_HEAD, Definition
        from haspi_assets.models.frozen.network_training import Schedule, fit_network

        cache, splits, name = StateCache(build.read(self.features).folder), self.split.load(build), self.arm.own_head[1]
        train, validation, options = self.training_set(build, splits), splits["validation"], self.arm.options
        rows = train.documents["position"].to_numpy()
        for folder, further in self._copies(build, train):
            cache, rows = StateCache(cache.folder, folder), np.r_[rows, len(cache.lengths) + further]
        schedule = Schedule(**{field.name: getattr(self.arm, field.name) for field in fields(Schedule)})
        if self.code:  # before it is loaded, which checks its checksum
            shutil.copyfile(self.code, build.folder / OWN_HEAD)
        with blaming(self.code):
            network, losses = fit_network(
                Definition.of(name, options, self.code, build.checksum(self.code) if self.code else None),
                cache,
                rows,
                train.actual,
                schedule,
                build.cell.seed or 0,
                weights=train.weights,
                penalty=train.penalty,
                erased=train.erased,
                amount=train.amount,
                progress=build.progress,
            )
            scores = network.cached_scores(cache, rows := validation.documents["position"].to_numpy())
            network.cached_shares(cache, rows[:1])  # so that a fault in a user's `contributions` is told with its line
        if not np.isfinite(scores[:, ~np.isnan(network.base)]).all():
            raise CellError(f"The head {name} gives scores that are not finite on validation documents.")
        decisions = fit_decisions(list(validation.truth), scores, validation.targets)
        head = f"own:{name}" if self.code else name
        card = Card(decisions, **asdict(self.tokenising), layers=self.arm.depth, head=head, options=options)
        network.save(build.folder)
        card.save(build.folder)
        curve = curve_table(losses, schedule.epochs)
        return Result(
            tables={"thresholds": threshold_table(card), "training_curve": curve},
            headline={
                "training documents": len(train.documents),
                "steps": len(curve),
                "exact": network.definition.is_exact,
            },
            preview=curve.groupby("epoch", as_index=False)["task_loss"].mean(),
            figure=curves.loss_curve(curve, has_pair_loss=bool(train.penalty)),
        )


class CachedPredictions(Predictions, kind="predictions"):
    """The head's score and verdict for every document outside the training split, from cached features."""

    features: Mapping[str, Encoded] = reads()

    def scores(self, build: Build, splits: dict[str, Labelled]) -> dict[str, np.ndarray]:
        scores, model = {}, build.read(self.model).folder
        for name, split in splits.items():
            head, cache = _opened(model, build.read(self.features[split.documents["part"].iloc[0]]).folder)
            scores[name] = head.cached_scores(cache, split.documents["position"].to_numpy())
        return scores


def _opened(model: Path, encoded: Path) -> tuple[Any, Any]:
    if Card.load(model).head == "linear":
        return LinearHead.load(model), FeatureCache(encoded)
    from haspi_assets.models.frozen.network import Network

    return Network.load(model, (cache := StateCache(encoded)).constants), cache


def _encoded(site: ArmSite, arm: FrozenArm, part: str, swaps: list[str] | None = None) -> Encoded:
    usual = LEARNED_DEPTH if _CACHES[arm.reads] is TokenStates else None
    depth = "" if arm.depth == usual else f"{slug(str(arm.depth or 'all'))}_layers"
    return site.shared.encoded(_CACHES[arm.reads], str(site.encoder_name), part, arm.depth, depth, swaps)


@wires(FrozenArm)
def _wire(site: ArmSite, arm: FrozenArm) -> Fitted:
    encoded = {part: _encoded(site, arm, part) for part in (MAIN, *site.study.evaluate)}
    own: dict[str, Any] = {
        "features": encoded[MAIN],
        "swapped": _encoded(site, arm, MAIN, site.swapped_terms) if site.swapped_terms else None,
        "arm": arm,
        "tokenising": site.shared.tokenising,
        **site.fitting(),
    }
    if arm.head == "mean":
        model: Model = site.add(MeanHeadFit(place=site.model_place("head"), **own))
    else:
        model = site.add(LearnedHead(place=site.model_place("head", seeded=True), code=arm.own_head[0], **own))
    predictions = site.add(CachedPredictions(**site.predicting(model), features=encoded))
    if arm.head == "mean":
        return Fitted(model, predictions, own_explainers=["exact"], encoded=encoded)
    # Only running a user's head tells which of the two applies.
    known = {name: ["exact" if head.is_exact else "best_additive"] for name, head in HEADS.items()}
    explainers = known.get(arm.head, ["exact", "best_additive"])
    return Fitted(model, predictions, own_explainers=explainers, states=encoded, encoded=encoded)
