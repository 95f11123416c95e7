"""The stages that fit a head on a frozen encoder."""

import shutil
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.errors import CellError
from haspi_assets.models.card import Card
from haspi_assets.models.decision import fit_decisions
from haspi_assets.models.interventions import erasure_targets
from haspi_assets.models.own_code import blaming
from haspi_assets.models.predictions import prediction_rows
from haspi_assets.report import curves, figures


def threshold_table(card: Card) -> pd.DataFrame:
    rows = [(decision.label, decision.threshold, decision.reason) for decision in card.decisions]
    return pd.DataFrame(rows, columns=["label", "threshold", "reason"])


def curve_table(losses: list[list[float]], epochs: int) -> pd.DataFrame:
    curve = pd.DataFrame(losses, columns=["task_loss", "pair_loss"], dtype=float)
    return curve.assign(step=curve.index + 1, epoch=curve.index * epochs // len(curve) + 1)


@stage(checks=[model_checks.FOLD_ERROR], kinds=["jax"])
def head(build: Build) -> Result:
    """The mean χ² head, solved in closed form and folded into one linear map. Its threshold is from validation."""
    from haspi_assets.models.mean_head import fit_mean_head

    cache, settings = FeatureCache(build.input("features").folder), build.settings
    train, validation = build.split("train"), build.split("validation")

    erased, intervention = None, settings.get("intervention", "")
    if "leace" in intervention:
        members = build.members("train", chosen_on="train").to_numpy()
        erased = erasure_targets(members, train.truth.to_numpy(), conditional=intervention == "conditional_leace")

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for places, features in cache.chunks(train.documents["position"].to_numpy()):
            yield features, train.truth.to_numpy()[places]

    fit = fit_mean_head(
        chunks,
        components=settings["components"],
        c=settings["c"],
        d=settings["d"],
        precision=build.planner.placement.precision,
        weights=build.training_weights(),
        erased=erased,
        amount=settings.get("amount", 1),
    )
    folded, rows = fit.fold(), validation.documents["position"].to_numpy()
    scores = folded.cached_scores(cache, rows)
    errors = np.max([fit.fold_error(features) for _, features in cache.chunks(rows)], axis=0)
    decisions = fit_decisions(list(train.truth), scores, validation.truth.to_numpy())
    card = Card(decisions, **build.tokenising, layers=settings["layers"])
    folded.save(build.folder)
    card.save(build.folder)
    return Result(
        tables={"thresholds": threshold_table(card)},
        headline={
            "training documents": len(train.documents),
            "components": fit.whitening.projection.shape[1],
        },
        preview=threshold_table(card).assign(fold_error=errors),
        figure=figures.score_histograms(
            prediction_rows(validation.documents["doc_id"], validation.truth, scores, decisions),
            card,
            "validation",
        ),
        checks=[model_checks.check_fold(decisions, errors, ~np.isnan(folded.bias))],
    )


@stage(kinds=["jax"])
def learned_head(build: Build) -> Result:
    """A head trained in JAX on cached token states, with the χ² objective. Its threshold is from validation."""
    from haspi_assets.models.network import OWN_HEAD, Definition
    from haspi_assets.models.network_training import Schedule, fit_network

    cache, settings = StateCache(build.input("features").folder), build.settings
    train, validation = build.split("train"), build.split("validation")
    schedule = Schedule(**{field.name: settings[field.name] for field in fields(Schedule) if field.name in settings})
    file, checksum = build.own_file("code") if "code" in build.cell.node.files else (None, None)
    if file:  # before it is loaded, which checks its checksum
        shutil.copyfile(file, build.folder / OWN_HEAD)
    with blaming(file):
        network, losses = fit_network(
            Definition.of(settings["head"], settings["options"], file, checksum),
            cache,
            train.documents["position"].to_numpy(),
            train.truth.to_numpy(),
            schedule,
            build.cell.seed or 0,
            weights=build.training_weights(),
            progress=build.progress,
        )
        scores = network.cached_scores(cache, rows := validation.documents["position"].to_numpy())
        network.cached_shares(cache, rows[:1])  # so that a fault in a user's `contributions` is told with its line
    if not np.isfinite(scores[:, ~np.isnan(network.base)]).all():
        raise CellError(f"The head {settings['head']} gives scores that are not finite on validation documents.")
    decisions = fit_decisions(list(train.truth), scores, validation.truth.to_numpy())
    name = f"own:{settings['head']}" if file else settings["head"]
    card = Card(decisions, **build.tokenising, layers=settings.get("layers"), head=name, options=settings["options"])
    network.save(build.folder)
    card.save(build.folder)
    curve = curve_table([[loss, 0] for loss in losses], schedule.epochs)
    return Result(
        tables={"thresholds": threshold_table(card), "training_curve": curve},
        headline={
            "training documents": len(train.documents),
            "steps": len(curve),
            "exact": network.definition.is_exact,
        },
        preview=curve.groupby("epoch", as_index=False)["task_loss"].mean(),
        figure=curves.loss_curve(curve, has_pair_loss=False),
    )
