"""An arm against its reference on one split, across paired seeds; and its explainers against a random ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing import linearised
from haspi_assets.auditing.comparisons.verdicts import Margins, decide
from haspi_assets.auditing.gaps.registry import COMPARED_GAPS, COMPARED_MEANS, GAPS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats.inference import Change, Linear, Side, average, gap_change, mean_gap_change

Pairs = Sequence[tuple[Outputs, Outputs]]
"""The arm and the reference in each seed. A deterministic arm appears in every pair."""
Row = dict[str, Any]
NO_VALUE = "it has no value in both arms, or fewer than two documents or clusters on one side"
FEWEST_UNITS = 10
"""Of documents or clusters behind each rate or mean. With fewer, the normal approximation gives false verdicts."""


def compare(
    population: Population, pairs: Pairs, margins: Margins, *, trained: bool = False, seeds: int | None = None
) -> pd.DataFrame:
    """`trained` says that a model depends on its seed. Where the pairs are folds too, `seeds` is their number."""
    return decide(paired_changes(population, pairs), margins, trained=trained, seeds=seeds)


def paired_changes(population: Population, pairs: Pairs) -> list[Row]:
    """Each measure with the fields of its Change, or a reason."""
    rows = [*_performance(population, pairs), *_fairness(population, pairs)]
    return rows + list(_faithfulness(population, faithfulness_differences(population, pairs)))


def against_random(
    population: Population, models: Sequence[Outputs], margins: Margins, removal: str = "delete"
) -> pd.DataFrame:
    """Each explainer's AOPC minus a random ranking's, paired by document."""
    tables = [
        model.faithfulness.reindex(population.documents["doc_id"]) for model in models if model.faithfulness is not None
    ]
    columns = (
        [column for column in tables[0] if column[0].startswith("aopc") and column[2] == removal] if tables else []
    )
    differences = (
        (_measure(column), np.stack([own[column] - own[column[0], "random", *column[2:]] for own in tables]))
        for column in columns
        if column[1] != "random"
    )
    return decide(_faithfulness(population, differences), margins)


def _row(change: Change | None, seeds: int, **measure: Any) -> Row:
    if change is None:
        return measure | {"reason": NO_VALUE}
    most = np.inf if measure.get("explainer") else 1  # faithfulness is on the score's scale, if that is no probability
    bounds = {"ci_low": max(change.ci_low, -most), "ci_high": min(change.ci_high, most)}
    return measure | asdict(change) | bounds | {"n_seeds": seeds}


def _usable(pairs: Pairs, kind: str, labels: Sequence[str]) -> Pairs:
    """A seed in which either arm has no value is left out of both."""
    return [pair for pair in pairs if all(label in getattr(own, kind) for own in pair for label in labels)]


def _stacks(pairs: Pairs, kind: str, label: str) -> list[np.ndarray]:
    return [np.stack([getattr(own, kind)[label] for own in arm]) for arm in zip(*pairs, strict=True)]


def _difference(both: Sequence[Linear | None]) -> Linear | None:
    return both[0] - both[1] if both and both[0] and both[1] else None


def _is_large(parts: Sequence[Linear | None]) -> bool:
    return all(part and min(side.count for side in part.totals) >= FEWEST_UNITS for part in parts)


def _performance(population: Population, pairs: Pairs) -> Iterator[Row]:
    def f1_difference(own: Pairs, label: str) -> Linear | None:
        return _difference([linearised.f1(population, stack, label) for stack in _stacks(own, "predicted", label)])

    def row(found: Linear | None, own: Pairs, metric: str, label: str) -> Row:
        reliable = population.is_reliable(label) and (found is None or _is_large([found]))
        change = Change.of(found.estimate()) if found else None
        return _row(change, len(own), metric=metric, label=label, reliable=reliable)

    decided: dict[str, bool] = {}
    for label, actual in population.actual.items():
        own, negatives = _usable(pairs, "scores", [label]), population.labelled[label] & ~actual
        areas = [linearised.auroc(population, s, actual, negatives, paired=True) for s in _stacks(own, "scores", label)]
        yield row(_difference(areas), own, "auroc", label)
        found = f1_difference(own := _usable(pairs, "predicted", [label]), label)
        yield (of_f1 := row(found, own, "f1", label))
        decided |= {label: of_f1["reliable"]} if found else {}
    own = _usable(pairs, "predicted", list(decided))
    parts = [found for label in decided if (found := f1_difference(own, label))]
    change = Change.of(average(parts)) if parts else None
    yield _row(change, len(own), metric="macro_f1", reliable=any(decided.values()))


def _varying(population: Population, pairs: Pairs, labels: Sequence[str]) -> Pairs:
    labelled = population.labelled
    return [pair for pair in pairs if not any(own.objection(name, labelled[name]) for own in pair for name in labels)]


def _fairness(population: Population, pairs: Pairs) -> Iterator[Row]:
    axes = dict.fromkeys(axis for axis, _ in population.groups)
    summed_up: dict[tuple[str, str], list[Any]] = {
        (axis, part): [] for axis in axes for part in COMPARED_MEANS.values()
    }
    rates = dict.fromkeys(rate for metric in COMPARED_GAPS for rate in GAPS[metric].rates)
    for label in population.actual:
        stacks = _stacks(own := _varying(population, pairs, [label]), "predicted", label)
        for group in population.groups:
            names = {"axis": group[0], "group_name": group[1]}
            known = [
                {rate: linearised.gap(population, stack, label, group, rate) for rate in rates} for stack in stacks
            ]
            for metric in COMPARED_GAPS:
                gaps: Any = [[arm[rate] for rate in GAPS[metric].rates] for arm in known]
                change = gap_change(*gaps) if gaps and all(map(all, gaps)) else None
                reliable = population.is_reliable(label, group, GAPS[metric].rates)
                counts = reliable and (change is None or _is_large(gaps[0]))
                yield _row(change, len(own), metric=metric, label=label, **names, reliable=counts)
                if change and reliable and (group[0], metric) in summed_up:
                    summed_up[group[0], metric].append((label, group, len(own), (gaps[0][0], gaps[1][0])))
    for name, part in COMPARED_MEANS.items():
        for axis in axes:
            parts, [rate] = summed_up[axis, part], GAPS[part].rates
            own = _varying(population, pairs, [label for label, *_ in parts])
            both: Any = [
                gaps
                if seeds == len(own)
                else [linearised.gap(population, s, label, group, rate) for s in _stacks(own, "predicted", label)]
                for label, group, seeds, gaps in parts
            ]
            change = mean_gap_change(both) if parts and own else None
            yield _row(change, len(own), metric=name, axis=axis, reliable=any(map(_is_large, both)))


def _paired_difference(arm: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """A head with no exact split is held against the other's exact one: that is the faithfulness it gives up."""
    if any("best_additive" in table.columns.unique("explainer") for table in (arm, reference)):
        arm, reference = (t.rename(columns={"exact": "best_additive"}, level="explainer") for t in (arm, reference))
    return arm - reference


def _measure(column: Any) -> Row:
    metric, explainer, removal, fraction = column
    return {"metric": metric, "explainer": explainer, "removal": removal, "top_fraction": fraction or None}


def faithfulness_differences(population: Population, pairs: Pairs) -> Iterator[tuple[Row, np.ndarray]]:
    """For each measure that both arms have: arm − reference as seeds × documents, NaN where not explained."""
    differences = [
        _paired_difference(arm.faithfulness, reference.faithfulness).reindex(population.documents["doc_id"])
        for arm, reference in pairs
        if arm.faithfulness is not None and reference.faithfulness is not None
    ]
    for column in differences[0].dropna(axis=1, how="all") if differences else ():
        if column[1] != "random":
            yield _measure(column), np.stack([table[column].to_numpy() for table in differences])


def is_enough(population: Population, explained: np.ndarray) -> bool:
    clusters = len(np.unique(population.codes[explained]))
    return bool(explained.sum() >= population.reliability.min_group and clusters >= FEWEST_UNITS)


def _faithfulness(population: Population, differences: Iterator[tuple[Row, np.ndarray]]) -> Iterator[Row]:
    for measure, values in differences:
        side = Side(explained := ~np.isnan(values).any(axis=0), population.codes, floor=0)
        change = Change.of(Linear.mean(values, side).estimate()) if side.is_usable else None
        yield _row(change, len(values), **measure, reliable=is_enough(population, explained))
