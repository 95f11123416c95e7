"""The registry of interventions. `members` is documents × groups, and groups may overlap."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.corpora.groups.swaps import swapped_copies
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.fixes.score_penalty import class_contrasts
from warehouse.files import digest_of

_FEWEST_FOR_A_THRESHOLD = 10
_FEWEST_ON_EACH_SIDE = 5
NO_DOCUMENTS = "no labelled validation documents"


def erasure_targets(members: np.ndarray, truth: np.ndarray, *, conditional: bool) -> np.ndarray:
    """What LEACE (Belrose et al. 2023) makes the score uncorrelated with: labels × documents × groups.

    Conditional on the label, the target is only the part of membership that the label does not explain.
    """
    targets = np.repeat(members[None].astype(np.float32), truth.shape[1], axis=0)
    for label_targets, actual in zip(targets, truth.T, strict=True):
        for stratum in (actual, ~actual) if conditional else (np.ones_like(actual),):
            if stratum.any():
                label_targets[stratum] -= label_targets[stratum].mean(axis=0)
    return targets


def balancing_weights(members: np.ndarray, truth: np.ndarray, amount: float = 1) -> np.ndarray:
    """P(y) / P(y | groups) for each document and label, under which no group has the label more often than another.

    Kamiran and Calders 2012, with a logistic model in place of counts, since most combinations of groups are rare.
    """
    from sklearn.linear_model import LogisticRegression

    weights = np.ones(truth.shape)
    for column, actual in enumerate(truth.T):
        if 0 < actual.mean() < 1:
            expected = LogisticRegression(max_iter=1000).fit(members, actual).predict_proba(members)[:, 1]
            ratios = np.where(actual, actual.mean() / expected, (1 - actual.mean()) / (1 - expected))
            weights[:, column] = ratios / np.where(actual, ratios[actual].mean(), ratios[~actual].mean())
    return 1 + amount * (weights - 1)


def group_thresholds(
    members: np.ndarray,
    scores: np.ndarray,
    truth: np.ndarray,
    decision: Decision,
    parity: str,
    amount: float = 1,
    min_group: int = _FEWEST_FOR_A_THRESHOLD,
) -> pd.DataFrame:
    """The threshold that gives each group the whole split's rate. The last row is for the documents in no group.

    `n_documents` counts the group's documents of the class that matters. A group whose threshold would rest on too
    few documents keeps the common threshold, and has a `reason`.
    """
    assert decision.threshold is not None
    common, fewest = decision.threshold, max(min_group, _FEWEST_FOR_A_THRESHOLD)
    counted = {"dpd": np.ones_like(truth), "tpr_gap": truth, "fpr_gap": ~truth}[parity]
    rate = (scores[counted] >= common).sum() / max(counted.sum(), 1)
    rows = []
    for inside in (*members.T, ~members.any(axis=1)):
        class_name, n_documents = _class_that_matters(truth[inside], parity)
        threshold, reason = common, None
        if not inside.any():
            reason = NO_DOCUMENTS
        elif n_documents < fewest:
            reason = f"{class_name} validation documents: {n_documents:,} of the {fewest:,} needed"
        else:
            group_scores = scores[inside & counted]
            cut = _cut_for(group_scores, rate)
            # At a rate near 0 or 1, or among tied scores, a few documents place the cut however large the group is.
            beyond = min((group_scores >= cut).sum(), (group_scores < cut).sum())
            if beyond < _FEWEST_ON_EACH_SIDE:
                reason = f"validation documents beyond its own cut: {beyond} of the {_FEWEST_ON_EACH_SIDE} needed"
            else:
                threshold = amount * cut + (1 - amount) * common
        rows.append((threshold, n_documents, reason))
    table = pd.DataFrame(rows, columns=["threshold", "n_documents", "reason"])
    return table.astype({"threshold": float, "reason": "str"})


def _class_that_matters(truth: np.ndarray, parity: str) -> tuple[str, int]:
    """The class of a group's documents that its threshold rests on, and how many the group has.

    Evening out the share flagged trades misses for false alarms, so `dpd` needs both classes, and the rarer counts.
    """
    counts = {"positive": int(truth.sum()), "negative": int((~truth).sum())}
    name = {"tpr_gap": "positive", "fpr_gap": "negative"}.get(parity) or min(counts, key=counts.__getitem__)
    return name, counts[name]


def _cut_for(scores: np.ndarray, rate: float) -> float:
    """The cut whose share of positives is nearest to `rate`. It lies between scores, as tied ones go together."""
    values, counts = np.unique(scores, return_counts=True)
    cuts = np.concatenate([values[:1], (values[:-1] + values[1:]) / 2, np.nextafter(values[-1:], np.inf)])
    shares = 1 - np.append(0, counts.cumsum()) / len(scores)
    return float(cuts[np.abs(shares - rate).argmin()])


def document_thresholds(members: np.ndarray, thresholds: Sequence[float] | np.ndarray) -> np.ndarray:
    """Each document's threshold. A document in several groups gets the mean of their thresholds."""
    inside = np.column_stack([members, ~members.any(axis=1)])
    by_document: np.ndarray = inside @ np.asarray(thresholds) / inside.sum(axis=1)
    return by_document


class Access(Enum):
    """What an intervention changes, with the message for an arm that does not offer it."""

    FEATURES = "erases from a frozen encoder's states: it needs `method: frozen`"
    WEIGHTS = "changes training, and this arm is not trained here"
    LOSS = "adds to a loss: it needs `method: finetune`, or a learned head such as `attention`"
    TEXTS = "adds training texts, and this arm is not trained here"
    THRESHOLDS = "sets thresholds, and this arm has none"


@dataclass(frozen=True)
class Intervention:
    access: Access
    apply: Callable[..., Any]
    """Its arguments depend on `access`. In the order of Access, they are those of erasure_targets,
    balancing_weights, class_contrasts, swapped_copies and group_thresholds."""
    version: int | None = None
    """Raise it when the same inputs would give another result. Without one, any edit of the function counts."""

    @property
    def fingerprint(self) -> str | None:
        """What the fingerprints of its models gain. None for version 1, which they stand for already."""
        if self.version is not None:
            return None if self.version == 1 else str(self.version)
        bound = self.apply if isinstance(self.apply, partial) else partial(self.apply)
        return digest_of([self.access.name, inspect.getsource(bound.func), repr(bound.args), repr(bound.keywords)])


INTERVENTIONS = {
    "leace": Intervention(Access.FEATURES, partial(erasure_targets, conditional=False), version=1),
    "conditional_leace": Intervention(Access.FEATURES, partial(erasure_targets, conditional=True), version=1),
    "reweighting": Intervention(Access.WEIGHTS, balancing_weights, version=1),
    "score_penalty": Intervention(Access.LOSS, class_contrasts, version=1),
    "counterfactual_training": Intervention(Access.TEXTS, swapped_copies, version=1),
    "group_thresholds": Intervention(Access.THRESHOLDS, group_thresholds, version=2),
}
