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
from haspi_assets.pipeline.engine.planner import Planner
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

_CACHE_STEPS: dict[str, type[Encoded]] = {step.kind: step for step in (Features, TokenStates, PolicyStates)}


class FrozenHead(Model):
    """A head that is fitted on the cached outputs of an encoder, whose weights do not change."""

    tools = {"jax"}
    features: Encoded = reads()
    arm: FrozenArm = merged()
    tokenising: Tokenising = merged()
    swapped: Encoded | None = reads(default=None)

    def plain(self) -> Self:
        return replace(super().plain(), swapped=None)

    @property
    def trains_on_votes(self) -> bool:
        return self.arm.trains_on_votes

    def _cached_copies(self, build: Build, train: TrainingSet) -> list[tuple[Path, np.ndarray]]:
        """The folder that caches the term-swapped copies, and the training copies' rows in it. Empty without swaps."""
        return [
            (cache.folder, pd.Index(cache.table("copies")["position"]).get_indexer(train.copies["position"]))
            for cache in build.read_all(self.swapped).values()
        ]

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], train: Labelled, folder: Path, seed: int
    ) -> np.ndarray:
        """Fit a new head of this kind on `train`, whose `tokens` come first, and return its scores for the others."""
        raise NotImplementedError


class MeanHeadFit(FrozenHead, kind="head"):
    """The mean χ² head, solved in closed form and folded into one linear map. Its threshold is set on validation."""

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.FOLD_ERROR]

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], train: Labelled, folder: Path, seed: int
    ) -> np.ndarray:
        from haspi_assets.encoding.features import encode
        from haspi_assets.models.frozen.mean_head import fit_mean_head

        arm, runtime = self.arm, classifier.runtime
        features = encode(tokens, classifier.backbone, classifier.tokeniser, runtime)
        seen, test = np.split(features, [len(train.truth)])
        chunks, known = [(seen, train.actual)], train.known.astype(float)
        fit = fit_mean_head(
            lambda: chunks, components=arm.components, c=arm.c, d=arm.d, precision=runtime.precision, weights=known
        )
        return fit.fold().scores(test)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.frozen.mean_head import fit_mean_head

        cache = FeatureCache(build.read(self.features).folder)
        splits = self.split.load(build)
        train = self.training_set(build, splits)
        validation = splits["validation"]
        copies = self._cached_copies(build, train)

        def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for indices, features in cache.chunks(train.documents["position"].to_numpy()):
                yield features, train.actual[indices]
            for folder, copy_rows in copies:
                for indices, features in FeatureCache(folder).chunks(copy_rows):
                    yield features, train.actual[len(train.documents) + indices]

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
        folded = fit.fold()
        validation_rows = validation.documents["position"].to_numpy()
        scores = folded.cached_scores(cache, validation_rows)
        fold_errors = np.max([fit.fold_error(features) for _, features in cache.chunks(validation_rows)], axis=0)
        decisions = fit_decisions(list(validation.truth), scores, validation.targets)
        card = Card(decisions, **asdict(self.tokenising), layers=self.arm.depth)
        folded.save(build.folder)
        card.save(build.folder)
        scored = prediction_rows(validation.documents["doc_id"], validation.truth, scores, decisions)
        return Result(
            tables={"thresholds": threshold_table(card)},
            headline={"training documents": len(train.documents), "components": fit.whitening.projection.shape[1]},
            preview=threshold_table(card).assign(fold_error=fold_errors),
            figure=figures.score_histograms(scored, card, "validation"),
            checks=[model_checks.check_fold(decisions, fold_errors, ~np.isnan(folded.bias))],
        )


class LearnedHead(FrozenHead):
    """A head trained in JAX on cached token states, with the χ² objective. Its threshold is from validation."""

    tables = tables_named("thresholds", "training_curve")
    code: Path | None = reads()

    def outside(self, planner: Planner) -> dict[str, str]:
        version = HEADS[self.arm.head].version if self.arm.head in HEADS else 1
        return super().outside(planner) | ({"the head's code": str(version)} if version > 1 else {})

    def refitted_scores(
        self, classifier: "Classifier", tokens: Sequence[Tokens], train: Labelled, folder: Path, seed: int
    ) -> np.ndarray:
        from haspi_assets.encoding.states import write_token_states
        from haspi_assets.models.frozen.network_training import Schedule, fit_network

        cache = write_token_states(tokens, classifier.backbone, classifier.tokeniser, classifier.runtime, folder)
        schedule = Schedule(**{field.name: getattr(self.arm, field.name) for field in fields(Schedule)})
        seen, test = np.split(np.arange(len(tokens)), [len(train.truth)])
        definition = classifier.readout.network.definition
        known, shares = train.known.astype(float), train.vote_shares if self.trains_on_votes else None
        network, _ = fit_network(
            definition, cache, seen, train.actual, schedule, seed, weights=known, vote_shares=shares
        )
        return network.cached_scores(cache, test)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.frozen.network import OWN_HEAD, Definition
        from haspi_assets.models.frozen.network_training import Schedule, fit_network

        cache = StateCache(build.read(self.features).folder)
        splits = self.split.load(build)
        name, options = self.arm.own_head[1], self.arm.options
        train = self.training_set(build, splits)
        validation = splits["validation"]
        train_rows = train.documents["position"].to_numpy()
        for folder, copy_rows in self._cached_copies(build, train):
            # In the joined cache, the copies follow the documents.
            train_rows = np.r_[train_rows, len(cache.lengths) + copy_rows]
            cache = StateCache(cache.folder, folder)
        schedule = Schedule(**{field.name: getattr(self.arm, field.name) for field in fields(Schedule)})
        if self.code:  # copied first, so that the checksum that loading verifies also holds for the copy
            shutil.copyfile(self.code, build.folder / OWN_HEAD)
        with blaming(self.code):
            network, losses = fit_network(
                Definition.of(name, options, self.code, build.checksum(self.code) if self.code else None),
                cache,
                train_rows,
                train.actual,
                schedule,
                build.cell.seed or 0,
                weights=train.weights,
                vote_shares=train.vote_shares,
                penalty=train.penalty,
                erased=train.erased,
                amount=train.amount,
                progress=build.progress,
            )
            validation_rows = validation.documents["position"].to_numpy()
            scores = network.cached_scores(cache, validation_rows)
            # Called here so that an error in a user's `contributions` is reported with its line.
            network.cached_shares(cache, validation_rows[:1])
        if not np.isfinite(scores[:, ~np.isnan(network.base)]).all():
            raise CellError(
                f"The head {name} gives scores that are not finite on validation documents. "
                "Lower the arm's `learning_rate`, or check the head's code."
            )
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
        model_folder = build.read(self.model).folder
        scores = {}
        for name, split in splits.items():
            part = split.documents["part"].iloc[0]
            head, cache = _open_head_and_cache(model_folder, build.read(self.features[part]).folder)
            scores[name] = head.cached_scores(cache, split.documents["position"].to_numpy())
        return scores


def _open_head_and_cache(model_folder: Path, cache_folder: Path) -> tuple[Any, Any]:
    if Card.load(model_folder).head == "linear":
        return LinearHead.load(model_folder), FeatureCache(cache_folder)
    from haspi_assets.models.frozen.network import Network

    cache = StateCache(cache_folder)
    return Network.load(model_folder, cache.constants), cache


def _encoded(site: ArmSite, arm: FrozenArm, part: str, swaps: list[str] | None = None) -> Encoded:
    """The step that caches what this arm's head reads of one file. A depth other than the default is in its name."""
    default_depth = LEARNED_DEPTH if _CACHE_STEPS[arm.reads] is TokenStates else None
    depth_name = "" if arm.depth == default_depth else f"{slug(str(arm.depth or 'all'))}_layers"
    return site.shared.encoded(_CACHE_STEPS[arm.reads], str(site.encoder_name), part, arm.depth, depth_name, swaps)


@wires(FrozenArm)
def _wire(site: ArmSite, arm: FrozenArm) -> Fitted:
    encoded = {part: _encoded(site, arm, part) for part in (MAIN, *site.study.evaluate)}
    head_fields: dict[str, Any] = {
        "features": encoded[MAIN],
        "swapped": _encoded(site, arm, MAIN, site.swapped_terms) if site.swapped_terms else None,
        "arm": arm,
        "tokenising": site.shared.tokenising,
        **site.fitting(),
    }
    if arm.head == "mean":
        model: Model = site.add(MeanHeadFit(place=site.model_place("head"), **head_fields))
    else:
        model = site.add(LearnedHead(place=site.model_place("head", seeded=True), code=arm.own_head[0], **head_fields))
    predictions = site.add(CachedPredictions(**site.predicting(model), features=encoded))
    if arm.head == "mean":
        return Fitted(model, predictions, head_explainers=["exact"], encoded=encoded)
    # A user's head gets both explainers, since only running it shows whether it is exactly additive.
    explainers_by_head = {name: ["exact" if head.is_exact else "best_additive"] for name, head in HEADS.items()}
    explainers = explainers_by_head.get(arm.head, ["exact", "best_additive"])
    return Fitted(model, predictions, head_explainers=explainers, states=encoded, encoded=encoded)
