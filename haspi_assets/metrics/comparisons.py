"""An arm against its reference on one split, across paired seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.metrics.gaps import GAPS
from haspi_assets.metrics.inference import Change, Linear, average, gap_change, mean_gap_change
from haspi_assets.metrics.linearised import Outputs, Population
from haspi_assets.metrics.verdicts import Margins, decide

Pairs = Sequence[tuple[Outputs, Outputs]]
"""The arm and the reference in each seed. A deterministic arm appears in every pair."""
Row = dict[str, Any]
COMPARED_GAPS = ("dpd", "eod", "tpr_gap", "fpr_gap")
NO_VALUE = "it has no value in both arms, or fewer than two documents or clusters on one side"


def compare(population: Population, pairs: Pairs, margins: Margins) -> pd.DataFrame:
    rows = [*_performance(population, pairs), *_fairness(population, pairs), *_faithfulness(population, pairs)]
    return decide(rows, margins)


def _row(change: Change | None, seeds: int, **measure: Any) -> Row:
    return measure | (asdict(change) | {"n_seeds": seeds} if change else {"reason": NO_VALUE})


def _usable(pairs: Pairs, kind: str, labels: Sequence[str]) -> Pairs:
    """A seed in which either arm has no value is left out of both."""
    return [pair for pair in pairs if all(label in getattr(own, kind) for own in pair for label in labels)]


def _stacks(pairs: Pairs, kind: str, label: str) -> list[np.ndarray]:
    return [np.stack([getattr(own, kind)[label] for own in arm]) for arm in zip(*pairs, strict=True)]


def _difference(both: Sequence[Linear | None]) -> Linear | None:
    return both[0] - both[1] if both and both[0] and both[1] else None


def _performance(population: Population, pairs: Pairs) -> Iterator[Row]:
    def f1_difference(own: Pairs, label: str) -> Linear | None:
        return _difference([population.f1(stack, label) for stack in _stacks(own, "predicted", label)])

    decided = []
    for label, actual in population.actual.items():
        measure = {"label": label, "reliable": population.is_reliable(label)}
        own = _usable(pairs, "scores", [label])
        found = _difference(
            [population.auroc(stack, actual, ~actual, paired=True) for stack in _stacks(own, "scores", label)]
        )
        yield _row(Change.of(found.estimate()) if found else None, len(own), metric="auroc", **measure)
        found = f1_difference(own := _usable(pairs, "predicted", [label]), label)
        yield _row(Change.of(found.estimate()) if found else None, len(own), metric="f1", **measure)
        decided += [label] if found else []
    own = _usable(pairs, "predicted", decided)
    parts = [found for label in decided if (found := f1_difference(own, label))]
    reliable = any(map(population.is_reliable, decided))
    yield _row(Change.of(average(parts)) if parts else None, len(own), metric="macro_f1", reliable=reliable)


def _fairness(population: Population, pairs: Pairs) -> Iterator[Row]:
    summed_up: dict[str, list[tuple[str, tuple[str, str]]]] = {axis: [] for axis, _ in population.groups}
    for label in population.actual:
        stacks = _stacks(own := _usable(pairs, "varying", [label]), "predicted", label)
        for group in population.groups:
            reliable = population.is_reliable(label, group)
            for metric in COMPARED_GAPS:
                gaps = [[population.gap(stack, label, group, rate) for rate in GAPS[metric].rates] for stack in stacks]
                change = gap_change(*gaps) if gaps and all(gaps[0]) else None  # type: ignore[arg-type]
                yield _row(
                    change, len(own), metric=metric, label=label, axis=group[0], group_name=group[1], reliable=reliable
                )
                if metric == "dpd" and change and reliable:
                    summed_up[group[0]].append((label, group))
    for axis, parts in summed_up.items():
        own = _usable(pairs, "varying", [label for label, _ in parts])
        both: Any = [
            tuple(population.gap(stack, label, group, "selection") for stack in _stacks(own, "predicted", label))
            for label, group in parts
        ]
        change = mean_gap_change(both) if parts and own else None
        yield _row(change, len(own), metric="mean_dpd", axis=axis, reliable=bool(parts))


def _paired_difference(arm: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """A head with no exact split is held against the other's exact one: that is the faithfulness it gives up."""
    if any("best_additive" in table.columns.unique("explainer") for table in (arm, reference)):
        arm, reference = (t.rename(columns={"exact": "best_additive"}, level="explainer") for t in (arm, reference))
    return arm - reference


def faithfulness_differences(population: Population, pairs: Pairs) -> Iterator[tuple[Row, np.ndarray]]:
    """For each measure that both arms have: arm − reference as seeds × documents, NaN where not explained."""
    differences = [
        _paired_difference(arm.faithfulness, reference.faithfulness).reindex(population.documents["doc_id"])
        for arm, reference in pairs
        if arm.faithfulness is not None and reference.faithfulness is not None
    ]
    for column in differences[0].dropna(axis=1, how="all") if differences else ():
        metric, explainer, removal, fraction = column
        measure = {"metric": metric, "explainer": explainer, "removal": removal, "top_fraction": fraction or None}
        yield measure | {"reliable": True}, np.stack([table[column].to_numpy() for table in differences])


def _faithfulness(population: Population, pairs: Pairs) -> Iterator[Row]:
    for measure, values in faithfulness_differences(population, pairs):
        side = population.side(~np.isnan(values).any(axis=0), floor=0)
        yield _row(Change.of(Linear.mean(values, side).estimate()) if side.is_usable else None, len(values), **measure)
