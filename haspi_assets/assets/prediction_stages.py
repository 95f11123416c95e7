"""The stages that score documents with a model."""

from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.corpora.corpus import readings
from haspi_assets.encoding.feature_cache import FeatureCache
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.models.card import Card
from haspi_assets.models.interventions import document_thresholds, group_thresholds
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.predictions import prediction_rows
from haspi_assets.report import figures


def _thresholds_by_group(build: Build, card: Card, scores: np.ndarray) -> pd.DataFrame:
    """Groups × labels, from validation. The last row is for the documents in no group."""
    members, truth = build.members("validation", chosen_on="validation"), build.splits["validation"].truth
    parity, amount = build.settings["parity"], build.settings["amount"]
    cuts = {
        decision.label: group_thresholds(
            members.to_numpy(), own, truth[decision.label].to_numpy(), decision, parity, amount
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
    for name in scores:
        split = build.splits[name]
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


def head_and_cache(build: Build, part: str) -> tuple[Any, Any]:
    model, encoded = build.input("model").folder, build.input(f"features:{part}").folder
    if Card.load(model).head == "linear":
        return LinearHead.load(model), FeatureCache(encoded)
    from haspi_assets.models.network import Network

    return Network.load(model, (cache := StateCache(encoded)).constants), cache


@stage(checks=[model_checks.THRESHOLDS])
def predictions(build: Build) -> Result:
    """The head's score and verdict for every document outside the training split, from cached features."""
    scores = {}
    for name, split in build.splits.items():
        fitted, cache = head_and_cache(build, split.documents["part"].iloc[0])
        scores[name] = fitted.cached_scores(cache, split.documents["position"].to_numpy())
    return prediction_result(build, scores)


@stage(checks=[model_checks.THRESHOLDS], kinds=["pytorch"])
def checkpoint_predictions(build: Build) -> Result:
    """The model's score and verdict for every document outside the training split."""
    classifier = build.classifier()
    texts = {name: readings(split.documents) for name, split in build.splits.items()}
    return prediction_result(
        build, {name: classifier.score(classifier.tokeniser(texts[name]), build.progress) for name in texts}
    )


@stage(checks=[model_checks.THRESHOLDS])
def given_predictions(build: Build) -> Result:
    """The given scores, with their verdicts. Validation is covered where the file has all its documents."""
    table = build.input("model").table("given_scores").pivot(index="doc_id", columns="label", values="score")
    table = table.reindex(columns=Card.load(build.input("model").folder).labels)
    ids = {name: split.documents["doc_id"] for name, split in build.splits.items()}
    return prediction_result(
        build, {name: table.loc[own].to_numpy() for name, own in ids.items() if own.isin(table.index).all()}
    )
