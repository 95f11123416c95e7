"""Checks on models and their explanations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.engine.checks import Check, CheckResult, between
from haspi_assets.metrics.performance import ranking_metrics
from haspi_assets.models.decision import Decision

FOLD_ERROR = Check(
    "fold_error", "error", "the folded head within 0.001 of the fitted chain, on its scale", between(0, 1e-3)
)
THRESHOLDS = Check(
    "thresholds",
    "warn",
    "a threshold with documents on both sides, in each split and for each label",
    between(1),
)
REGULARISER_ACTIVITY = Check(
    "regulariser_activity",
    "warn",
    "a pair loss that applies to 10% of the documents or more, and no pair with over 90% of its terms",
    between(0.1),
)
STABILITY = Check(
    "stability",
    "warn",
    "stable estimates: 4 coalitions a token (2 for partition_shap), and a completeness error within 5% or 0.01",
    lambda values: values == "stable",
)
SCORE_RANGE = Check("score_range", "warn", "scores from 0 to 1 on both sides of 0.5", lambda values: values == "both")
SCORE_DIRECTION = Check(
    "score_direction", "warn", "positives to score higher, or at least an AUROC of 0.45", between(0.45)
)
ADDITIVITY = Check(
    "additivity", "error", "attributions that sum to score − base within 1e-4 of their size", between(0, 1e-4)
)


def check_fold(decisions: Sequence[Decision], errors: np.ndarray, fitted: np.ndarray) -> CheckResult:
    labels = np.array([f"label {decision.label}" for decision in decisions])
    return FOLD_ERROR.run(labels[fitted], errors[fitted])


def check_thresholds(predictions: pd.DataFrame) -> CheckResult:
    verdicts = predictions.groupby(["split", "label"], sort=False)["predicted"]
    rarer = np.minimum(verdicts.sum(), verdicts.count() - verdicts.sum()).where(verdicts.count() > 0)
    subjects = [f"documents with the rarer verdict on {label} in {split}" for split, label in rarer.index]
    return THRESHOLDS.run(subjects, rarer.to_numpy(float, na_value=np.nan))


def check_scores(predictions: pd.DataFrame) -> list[CheckResult]:
    sides, areas = {}, {}
    for label, rows in predictions.groupby("label", sort=False):
        low, high = rows["score"].min(), rows["score"].max()
        one_side = (
            "no score is below 0.5"
            if low >= 0.5 and high <= 1
            else "no score reaches 0.5"
            if low >= 0 and high < 0.5
            else None
        )
        sides[f"label {label}"], known = one_side or "both", rows.dropna(subset="truth")
        if known["truth"].nunique() == 2:
            ranked = known["score"].to_numpy(), known["truth"].to_numpy(bool), np.ones((1, len(known)))
            areas[f"AUROC for {label}"] = ranking_metrics(*ranked)[0][0]
    return [
        SCORE_RANGE.run(
            sides, sides.values(), " The confidence of a winning class is no score: name that class's column too."
        ),
        SCORE_DIRECTION.run(areas, areas.values(), " The column may be the score of the other class."),
    ]


def check_additivity(explanations: pd.DataFrame) -> CheckResult:
    subjects = (f"document {doc_id}, label {label}" for doc_id, label in explanations[["doc_id", "label"]].to_numpy())
    sizes = [max(np.abs(values).sum(), 1) for values in explanations["word_values"]]  # what rounding grows with
    return ADDITIVITY.run(subjects, explanations["residual"].abs() / sizes)


def check_activity(pairs: pd.DataFrame, active_share: float) -> CheckResult:
    """`active_share` is the share of training documents with any active pair."""
    shares = {"share of documents with an active pair": active_share}
    if len(pairs) > 1 and active_share > 0:
        high, low, busiest = pairs.nlargest(1, "active_share")[["high", "low", "active_share"]].iloc[0]
        shares[f"share of the loss's terms left to pairs other than {high}/{low}"] = (
            1 - busiest / pairs["active_share"].sum()
        )
    return REGULARISER_ACTIVITY.run(
        shares, shares.values(), " With `match: standalone` every pair counts at every step."
    )


def check_stability(explanations: pd.DataFrame) -> CheckResult:
    documents = explanations.drop_duplicates("doc_id")
    advice = " Raise `explain.coalitions` or `explain.steps`."
    return STABILITY.run("document " + documents["doc_id"], documents["instability"].fillna("stable"), advice)
