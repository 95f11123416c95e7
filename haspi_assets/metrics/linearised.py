"""One split's metrics in the form that inference.py takes. Arrays of outputs are seeds × documents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from haspi_assets.metrics import confusion
from haspi_assets.metrics.bootstrap import cluster_codes
from haspi_assets.metrics.fairness import Reliability, members_of
from haspi_assets.metrics.inference import Linear, Side

Group = tuple[str, str]


@dataclass(frozen=True)
class Outputs:
    """One model on one split. A label that has no score or no threshold is absent from that mapping."""

    scores: Mapping[str, np.ndarray]
    predicted: Mapping[str, np.ndarray]
    faithfulness: pd.DataFrame | None = None
    """A row a sampled document; a column for each (metric, explainer, removal, top_fraction)."""

    @property
    def varying(self) -> dict[str, np.ndarray]:
        """Without a constant model's verdicts, whose gaps of 0 would rank it as the fairest."""
        return {label: verdicts for label, verdicts in self.predicted.items() if 0 < verdicts.mean() < 1}


@dataclass
class Population:
    """What all models of a split have in common."""

    documents: pd.DataFrame
    truth: pd.DataFrame
    groups: Mapping[Group, np.ndarray]
    reliability: Reliability = field(default_factory=Reliability)

    def __post_init__(self) -> None:
        self.codes = cluster_codes(self.documents["cluster"])
        self.actual = {str(label): column.to_numpy(bool) for label, column in self.truth.items()}
        self._sides: dict[object, Side] = {}

    @classmethod
    def of(
        cls,
        documents: pd.DataFrame,
        truth: pd.DataFrame,
        memberships: pd.DataFrame,
        groups: Sequence[Group],
        reliability: Reliability,
    ) -> "Population":
        return cls(
            documents, truth, dict(zip(groups, members_of(documents, memberships, groups), strict=True)), reliability
        )

    def outputs(self, predictions: pd.DataFrame, faithfulness: pd.DataFrame | None = None) -> Outputs:
        """From this split's rows of the tables `predictions` and `document_faithfulness`."""
        scores, predicted = {}, {}
        for label, rows in predictions.groupby("label", sort=False):
            rows = rows.set_index("doc_id").loc[self.documents["doc_id"]]
            if rows["score"].notna().all():
                scores[str(label)] = rows["score"].to_numpy(float)
            if rows["predicted"].notna().all():
                predicted[str(label)] = rows["predicted"].to_numpy(float)
        if faithfulness is not None:
            measured = faithfulness[faithfulness["explainer"] != "random"].fillna({"top_fraction": 0})
            keys = ["metric", "explainer", "removal", "top_fraction"]
            faithfulness = measured.pivot(index="doc_id", columns=keys, values="value")
        return Outputs(scores, predicted, faithfulness)

    def side(self, inside: np.ndarray, floor: float | None = None) -> Side:
        key = (inside.tobytes(), floor)
        if key not in self._sides:
            self._sides[key] = Side(inside, self.codes, floor)
        return self._sides[key]

    def is_reliable(self, label: str, group: Group | None = None) -> bool:
        counts = confusion.outcomes(self.actual[label], self.actual[label])
        if group is None:
            return self.reliability.label_counts(label, int(self.actual[label].sum()))
        return self.reliability.holds(label, counts[self.groups[group]].sum(0), counts[~self.groups[group]].sum(0))

    def rates(self, predicted: np.ndarray, label: str, group: Group, rate: str) -> tuple[Linear, Linear] | None:
        """The group's rate and the rest's. None where either has fewer than two documents or clusters."""
        among = {"tpr": self.actual[label], "fpr": ~self.actual[label]}.get(rate, True)
        inside, rest = self.side(self.groups[group] & among), self.side(~self.groups[group] & among)
        if not (inside.is_usable and rest.is_usable):
            return None
        return Linear.mean(predicted, inside), Linear.mean(predicted, rest)

    def gap(self, predicted: np.ndarray, label: str, group: Group, rate: str) -> Linear | None:
        rates = self.rates(predicted, label, group, rate)
        return rates and rates[0] - rates[1]

    def f1(self, predicted: np.ndarray, label: str) -> Linear | None:
        actual = self.actual[label]
        if not actual.any() or not (side := self.side(np.ones_like(actual), float(actual.sum()) ** -2)).is_usable:
            return None
        found, size = 2 * predicted * actual, predicted + actual
        mean_size = size.mean(axis=1, keepdims=True)
        value = found.mean(axis=1, keepdims=True) / mean_size
        return Linear.mean(value + (found - value * size) / mean_size, side)

    def auroc(
        self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray, *, paired: bool = False
    ) -> Linear | None:
        """By DeLong's placements: each document's share of the other class that it is ranked rightly against."""
        # Two models' scores differ in every cluster, so a floor of one whole cluster would only swamp the difference.
        high, low = (self.side(own, max(own.sum(), 1) ** -2.0 if paired else None) for own in (positives, negatives))
        if not (high.is_usable and low.is_usable):
            return None
        placements = np.zeros_like(scores)
        for row, own in zip(placements, scores, strict=True):
            row[positives] = _share_below(own[positives], own[negatives])
            row[negatives] = 1 - _share_below(own[negatives], own[positives])
        of_positives = Linear.mean(placements, high)
        return Linear(of_positives.by_seed, of_positives.totals | Linear.mean(placements, low).totals)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    share: np.ndarray = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / len(others) / 2
    return share
