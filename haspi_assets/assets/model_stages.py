"""The stages that fit a model and score documents with it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.models.card import Card
from haspi_assets.models.decision import fit_decisions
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

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for places, features in cache.chunks(train.documents["position"].to_numpy()):
            yield features, train.truth.to_numpy()[places]

    fit = fit_mean_head(
        chunks,
        components=settings["components"],
        c=settings["c"],
        d=settings["d"],
        precision=build.planner.placement.precision,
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


def _predictions(build: Build, scores: dict[str, np.ndarray]) -> Result:
    card = Card.load(build.input("model").folder)
    table = by_split(
        {
            name: prediction_rows(split.documents["doc_id"], split.truth, scores[name], card.decisions)
            for name, split in build.splits.items()
        }
    )
    test = table[table["split"] == "test"]
    return Result(
        tables={"predictions": table},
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
    return _predictions(build, scores)


@stage(checks=[model_checks.THRESHOLDS], kinds=["pytorch"])
def checkpoint_predictions(build: Build) -> Result:
    """The checkpoint's score and verdict for every document outside the training split."""
    classifier = build.classifier()
    texts = {name: split.documents["text"].tolist() for name, split in build.splits.items()}
    return _predictions(
        build, {name: classifier.score(classifier.tokeniser(texts[name]), build.progress) for name in texts}
    )
