"""Checks on models and their explanations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haspi_assets.checks import Check, CheckResult, Failures, between, counted
from haspi_assets.explain.explanation import UNSTABLE
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision

_ALL_PAIRS = "all pairs"


def _describe_verdicts(subject: tuple[str, str], n_rarer: float) -> str:
    split, label = subject
    verdicts = "no verdicts" if np.isnan(n_rarer) else "the same verdict for every document"
    return f"{verdicts} (label {label}, {split})"


def _reasons(missed: Sequence[Decision]) -> str:
    return " ".join(f"{decision.label}: {decision.reason}." for decision in missed)


def _describe_activity(pair: str, share: float) -> str:
    if pair == _ALL_PAIRS:
        return f"it applies to only {share:.1%} of the training documents"
    return f"{1 - share:.1%} of its terms come from the pair {pair}"


FOLD_ERROR = Check[Failures](
    "fold_error",
    "error",
    "the folded head within 0.001 of the fitted chain, on its scale",
    between(0, 1e-3),
    failure=lambda failures: (
        f"Folding the head into one linear map changed its scores by over 0.001 of their size ({failures.examples()}), "
        "so the saved head is not the one that was fitted. Try fewer `components`, or `precision: fp32`."
    ),
)
THRESHOLDS = Check[Failures](
    "thresholds",
    "warn",
    "a threshold with documents on both sides, in each split and for each label",
    between(1),
    failure=lambda failures: (
        f"The model gives {failures.examples(_describe_verdicts)}, so error rates and their gaps say little there. "
        "Check the threshold, and that the label has both classes in every split."
    ),
)
OPERATING_POINT = Check[Sequence[Decision]](
    "operating_point",
    "warn",
    "each label to reach the operating point",
    failure=lambda missed: (
        f"The operating point is not reached for {counted(len(missed), 'label', 'labels')}, leaving no verdicts there. "
        f"{_reasons(missed)} Loosen `operating_point`, or add validation documents."
    ),
)
REGULARISER_ACTIVITY = Check[Failures](
    "regulariser_activity",
    "warn",
    "a pair loss that applies to 10% of the documents or more, and no pair with over 90% of its terms",
    between(0.1),
    failure=lambda failures: (
        f"The pair loss is little used ({failures.examples(_describe_activity)}), "
        "so this arm says little about the effect of its pairs."
    ),
    advice="With `match: standalone` every pair counts at every step.",
)
STABILITY = Check[Failures](
    "stability",
    "warn",
    f"stable estimates: an error of at most {UNSTABLE}, and a completeness error within 5% or 0.01",
    lambda values: values == "stable",
    failure=lambda failures: (
        f"The explanation is unstable for {failures.share()} documents "
        f"({failures.examples(lambda document, instability: f'{document}, {instability}')}), "
        "so the ranking of words there is unreliable."
    ),
    advice="Set `explain.coalitions: auto`, choose a larger `explain.unit`, or raise `explain.steps`.",
)
ADDITIVITY = Check[Failures](
    "additivity",
    "error",
    "attributions that sum to score − base within 1e-4 of their size",
    between(0, 1e-4),
    failure=lambda failures: (
        f"The attributions do not add up to the score in {failures.share()} explanations "
        f"(relative error for {failures.examples()}), so they are not exact. "
        "If you wrote the head, correct its `contributions`. Otherwise report this as a bug."
    ),
)


def check_fold(decisions: Sequence[Decision], errors: np.ndarray, fitted: np.ndarray) -> CheckResult:
    """Check that folding the head into one linear map kept its scores. `errors` and `fitted` are by label."""
    labels = np.array([f"label {decision.label}" for decision in decisions])
    return FOLD_ERROR.run(labels[fitted], errors[fitted])


def check_thresholds(predictions: pd.DataFrame) -> CheckResult:
    verdicts = predictions.groupby(["split", "label"], sort=False)["predicted"]
    rarer = np.minimum(verdicts.sum(), verdicts.count() - verdicts.sum()).where(verdicts.count() > 0)
    return THRESHOLDS.run(
        rarer.index,
        rarer.to_numpy(float, na_value=np.nan),
        lambda split_and_label: "documents with the rarer verdict on {1} in {0}".format(*split_and_label),
    )


def check_reached(card: Card) -> CheckResult:
    """Check that each fitted label reached the operating point on validation."""
    if missed := [decision for decision in card.decisions if decision.fitted and decision.threshold is None]:
        return OPERATING_POINT.failed(_reasons(missed), missed)
    return OPERATING_POINT.passed("reached on validation.")


def check_additivity(explanations: pd.DataFrame) -> CheckResult:
    subjects = (f"document {doc_id}, label {label}" for doc_id, label in explanations[["doc_id", "label"]].to_numpy())
    sizes = [max(np.abs(values).sum(), 1) for values in explanations["word_values"]]  # rounding grows with it
    return ADDITIVITY.run(subjects, explanations["residual"].abs() / sizes)


def check_activity(pairs: pd.DataFrame, active_share: float) -> CheckResult:
    """Check that the pair loss applied often enough, and that no single pair dominated it.

    `active_share` is the share of training documents with any active pair.
    """
    # The busiest pair's value is the share that it leaves to the others.
    shares = {_ALL_PAIRS: active_share}
    if len(pairs) > 1 and active_share > 0:
        high, low, busiest_share = pairs.nlargest(1, "active_share")[["high", "low", "active_share"]].iloc[0]
        shares[f"{high}/{low}"] = 1 - busiest_share / pairs["active_share"].sum()

    def name_of(pair: str) -> str:
        if pair == _ALL_PAIRS:
            return "share of documents with an active pair"
        return f"share of the loss's terms left to pairs other than {pair}"

    return REGULARISER_ACTIVITY.run(shares, shares.values(), name_of)


def check_stability(explanations: pd.DataFrame) -> CheckResult:
    documents = explanations.drop_duplicates("doc_id")
    return STABILITY.run("document " + documents["doc_id"], documents["instability"].fillna("stable"))
