"""The stages that fine-tune an encoder and choose among its λ."""

from collections import defaultdict
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.head_stages import curve_table, threshold_table
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.groups import groups_in
from haspi_assets.models.own_code import load_object
from haspi_assets.models.pairs import choose_pairs
from haspi_assets.report import curves

if TYPE_CHECKING:
    from haspi_assets.models.own_loss import OwnLoss


def _own_loss(build: Build) -> "OwnLoss":
    from haspi_assets.metrics.fairness import members_of
    from haspi_assets.models.own_loss import OwnLoss

    (path, checksum), groups = build.own_file("code"), build.input("groups")
    names, memberships = groups_in(groups.table("group_counts"), "train"), defaultdict(dict)  # type: ignore[var-annotated]
    inside = members_of(build.splits["train"].documents, groups.table("memberships"), names)
    for (axis, name), members in zip(names, inside, strict=True):
        memberships[axis][name] = members
    return OwnLoss(load_object(path, build.settings["loss"], checksum), path, build.settings["options"], memberships)


@stage(kinds=["pytorch"])
def checkpoint(build: Build) -> Result:
    """The encoder fine-tuned with a linear head, at the epoch with the best validation macro-F1."""
    from haspi_assets.models.finetune import Examples, finetune, load_for_training, untrained_classifier
    from haspi_assets.models.pair_loss import PairLoss
    from haspi_assets.models.trainer import Recipe

    settings, seed, runtime, encoder = build.settings, build.cell.seed or 0, build.runtime, build.encoder_folder()
    recipe = Recipe(**{field.name: settings[field.name] for field in fields(Recipe)})
    tokeniser = build.tokeniser()
    train, validation = (
        Examples(tokeniser(readings(build.splits[name].documents)), build.splits[name].truth.to_numpy())
        for name in ("train", "validation")
    )
    pair_loss = None
    if settings["pairs"]:
        pairs = choose_pairs(settings["pairs"], seed, tokeniser.backend)
        options = {
            "margin": settings["margin"],
            "instance_weighting": settings["instance_weighting"],
            "device": runtime.device,
        }
        pair_loss = PairLoss(
            pairs,
            settings["match"],
            tokeniser,
            build.splits["train"].documents["text"].tolist(),
            train.documents,
            **options,
        )
    backbone, labels = load_for_training(encoder, recipe, runtime), list(build.splits["train"].truth)
    trained = finetune(
        untrained_classifier(backbone, tokeniser, labels, recipe, seed, runtime),
        replace(train, weights=build.training_weights()),
        validation,
        recipe,
        seed,
        build.folder,
        build.scratch,
        pair_loss=pair_loss,
        own_loss=_own_loss(build) if settings["loss"] else None,
        strength=build.cell.strength or 0.0,
        compiled=build.cell.node.hints["compile"],
        sweep_size=len(build.cell.node.cells()),
        progress=build.progress,
    )
    history = trained.history
    curve = curve_table(history.losses, recipe.epochs)
    epochs = curve.groupby("epoch")[["task_loss", "pair_loss"]].mean().assign(validation_macro_f1=history.validation)
    tables = {"thresholds": threshold_table(trained.card), "training_curve": curve}
    best = history.validation[history.best_epoch - 1]
    facts = {"macro_f1": None if np.isnan(best) else best}
    if pair_loss:
        tables["pairs"] = trained.activity
        facts["active_share"] = float(pair_loss.active.any(axis=1).mean())
    return Result(
        tables=tables,
        headline={
            "validation macro_f1": best,
            "best epoch": history.best_epoch,
            "steps": len(curve),
            "device": runtime.device,
        },
        preview=epochs.reset_index(),
        figure=curves.loss_curve(curve, has_pair_loss=build.cell.strength is not None),
        facts=facts,
    )


@stage(checks=[model_checks.REGULARISER_ACTIVITY])
def regulariser_activity(build: Build) -> Result:
    """How often each pair's loss applied in training, and the pairs' cosine before and after it."""
    model = build.input("model")
    pairs = model.table("pairs")
    summary = {"active_share": model.record["facts"]["active_share"], **pairs[["cosine_before", "cosine_after"]].mean()}
    busiest = pairs.sort_values("active_share", ascending=False, kind="stable")
    return Result(
        tables={"regulariser_activity": pairs, "regulariser_summary": pd.DataFrame([summary])},
        headline=summary,
        preview=busiest,
        figure=curves.pair_cosines(busiest),
        checks=[model_checks.check_activity(pairs, summary["active_share"])],
    )


@stage()
def selection(build: Build) -> Result:
    """This seed's best λ by validation macro-F1. The smallest wins a tie."""
    rows = [(cell.strength, artefact.record["facts"]["macro_f1"]) for cell, artefact in build.inputs["models"].items()]
    table = pd.DataFrame(rows, columns=["strength", "macro_f1"], dtype=float).sort_values("strength", ignore_index=True)
    best = table.iloc[table["macro_f1"].fillna(0).argmax()]
    return Result(
        headline={"selected λ": best["strength"], "validation macro_f1": best["macro_f1"]},
        preview=table,
        figure=curves.strength_curve(table, best["strength"]),
        facts={"strength": float(best["strength"])},
    )
