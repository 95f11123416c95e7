"""The stages that fit a model and score documents with it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.models.card import Card
from haspi_assets.models.decision import fit_decisions
from haspi_assets.models.interventions import document_thresholds, erasure_targets, group_thresholds
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.predictions import prediction_rows
from haspi_assets.report import figures


def threshold_table(card: Card) -> pd.DataFrame:
    rows = [(decision.label, decision.threshold, decision.reason) for decision in card.decisions]
    return pd.DataFrame(rows, columns=["label", "threshold", "reason"])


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
    )
    folded, rows = fit.fold(), validation.documents["position"].to_numpy()
    scores = folded.cached_scores(cache, rows)
    errors = np.max([fit.fold_error(features) for _, features in cache.chunks(rows)], axis=0)
    decisions = fit_decisions(list(train.truth), scores, validation.truth.to_numpy())
    card = Card(decisions, settings["max_length"], settings["truncation"])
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


def _thresholds_by_group(build: Build, card: Card, scores: np.ndarray) -> pd.DataFrame:
    """Groups × labels, from validation. The last row is for the documents in no group."""
    members, truth = build.members("validation", chosen_on="validation"), build.splits["validation"].truth
    cuts = {
        decision.label: group_thresholds(
            members.to_numpy(), own, truth[decision.label].to_numpy(), decision, build.settings["parity"]
        )
        for decision, own in zip(card.decisions, scores.T, strict=True)
        if decision.threshold is not None
    }
    return pd.DataFrame(cuts, index=pd.Index([*members, None], name="group_name", dtype="str"))


def prediction_result(build: Build, scores: dict[str, np.ndarray]) -> Result:
    card, tables, frames = Card.load(build.input("model").folder), {}, {}
    cuts = (
        _thresholds_by_group(build, card, scores["validation"]) if "intervention" in build.settings else pd.DataFrame()
    )
    for name, split in build.splits.items():
        own = {
            label: document_thresholds(build.members(name, chosen_on="validation").to_numpy(), cuts[label])
            for label in cuts
        }
        frames[name] = prediction_rows(split.documents["doc_id"], split.truth, scores[name], card.decisions, own)
    if not cuts.empty:
        rows = cuts.reset_index().melt("group_name", var_name="label", value_name="threshold")
        tables["group_thresholds"] = rows.assign(axis=build.settings["axis"])
    table = by_split(frames)
    test = table[table["split"] == "test"]
    return Result(
        tables=tables | {"predictions": table},
        headline={"predictions": len(table), "predicted positive in test": test["predicted"].mean()},
        preview=test.merge(build.splits["test"].documents[["doc_id", "text"]]).drop(columns=["split", "reason"]),
        figure=figures.score_histograms(test, card, "test"),
        checks=[model_checks.check_thresholds(table)],
    )


@stage(checks=[model_checks.THRESHOLDS])
def predictions(build: Build) -> Result:
    """The head's score and verdict for every document outside the training split, from cached features."""
    fitted, scores = LinearHead.load(build.input("model").folder), {}
    for name, split in build.splits.items():
        cache = FeatureCache(build.input(f"features:{split.documents['part'].iloc[0]}").folder)
        scores[name] = fitted.cached_scores(cache, split.documents["position"].to_numpy())
    return prediction_result(build, scores)


@stage(checks=[model_checks.THRESHOLDS], kinds=["pytorch"])
def checkpoint_predictions(build: Build) -> Result:
    """The checkpoint's score and verdict for every document outside the training split."""
    classifier = build.classifier()
    texts = {name: split.documents["text"].tolist() for name, split in build.splits.items()}
    return prediction_result(
        build, {name: classifier.score(classifier.tokeniser(texts[name]), build.progress) for name in texts}
    )
