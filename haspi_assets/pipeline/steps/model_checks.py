"""Checks on models and their explanations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.checks import Check, CheckResult, between
from haspi_assets.explain.explanation import UNSTABLE
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision

FOLD_ERROR = Check(
    "fold_error", "error", "the folded head within 0.001 of the fitted chain, on its scale", between(0, 1e-3)
)
THRESHOLDS = Check(
    "thresholds",
    "warn",
    "a threshold with documents on both sides, in each split and for each label",
    between(1),
)
OPERATING_POINT = Check("operating_point", "warn", "each label to reach the operating point")
REGULARISER_ACTIVITY = Check(
    "regulariser_activity",
    "warn",
    "a pair loss that applies to 10% of the documents or more, and no pair with over 90% of its terms",
    between(0.1),
)
STABILITY = Check(
    "stability",
    "warn",
    f"stable estimates: an error of at most {UNSTABLE}, and a completeness error within 5% or 0.01",
    lambda values: values == "stable",
)
ADDITIVITY = Check(
    "additivity", "error", "attributions that sum to score − base within 1e-4 of their size", between(0, 1e-4)
)


def check_fold(decisions: Sequence[Decision], errors: np.ndarray, fitted: np.ndarray) -> CheckResult:
    """Check that folding the head into one linear map kept its scores. `errors` and `fitted` are by label."""
    labels = np.array([f"label {decision.label}" for decision in decisions])
    return FOLD_ERROR.run(labels[fitted], errors[fitted])


def check_thresholds(predictions: pd.DataFrame) -> CheckResult:
    verdicts = predictions.groupby(["split", "label"], sort=False)["predicted"]
    rarer = np.minimum(verdicts.sum(), verdicts.count() - verdicts.sum()).where(verdicts.count() > 0)
    subjects = [f"documents with the rarer verdict on {label} in {split}" for split, label in rarer.index]
    return THRESHOLDS.run(subjects, rarer.to_numpy(float, na_value=np.nan))


def check_reached(card: Card) -> CheckResult:
    """Check that each fitted label reached the operating point on validation."""
    if missed := [
        f"{decision.label}: {decision.reason}."
        for decision in card.decisions
        if decision.fitted and decision.threshold is None
    ]:
        return OPERATING_POINT.result(False, " ".join(missed))
    return OPERATING_POINT.result(True, "reached on validation.")


def check_additivity(explanations: pd.DataFrame) -> CheckResult:
    subjects = (f"document {doc_id}, label {label}" for doc_id, label in explanations[["doc_id", "label"]].to_numpy())
    sizes = [max(np.abs(values).sum(), 1) for values in explanations["word_values"]]  # rounding grows with it
    return ADDITIVITY.run(subjects, explanations["residual"].abs() / sizes)


def check_activity(pairs: pd.DataFrame, active_share: float) -> CheckResult:
    """Check that the pair loss applied often enough, and that no single pair dominated it.

    `active_share` is the share of training documents with any active pair.
    """
    shares = {"share of documents with an active pair": active_share}
    if len(pairs) > 1 and active_share > 0:
        high, low, busiest_share = pairs.nlargest(1, "active_share")[["high", "low", "active_share"]].iloc[0]
        shares[f"share of the loss's terms left to pairs other than {high}/{low}"] = (
            1 - busiest_share / pairs["active_share"].sum()
        )
    return REGULARISER_ACTIVITY.run(
        shares, shares.values(), " With `match: standalone` every pair counts at every step."
    )


def check_stability(explanations: pd.DataFrame) -> CheckResult:
    documents = explanations.drop_duplicates("doc_id")
    advice = " Set `explain.coalitions: auto`, choose a larger `explain.unit`, or raise `explain.steps`."
    return STABILITY.run("document " + documents["doc_id"], documents["instability"].fillna("stable"), advice)
