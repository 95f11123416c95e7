"""An arm against its reference on one split, across paired seeds; and its explainers against a random ranking."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing import linearised
from haspi_assets.auditing.comparisons.errors import ErrorComparison, Pairs, compare_errors
from haspi_assets.auditing.comparisons.order import Primary
from haspi_assets.auditing.comparisons.verdicts import FEWEST_UNITS, NO_VALUE, Margins, decide
from haspi_assets.auditing.gaps.registry import COMPARED_GAPS, COMPARED_MEANS, GAPS
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.auditing.rows import Row
from haspi_assets.stats.inference import Change, Linear, Side, average, gap_change, mean_gap_change


def compare(
    population: Population,
    pairs: Pairs,
    margins: Margins,
    *,
    trained: bool = False,
    seeds: int | None = None,
    primary: Primary | None = None,
    errors: ErrorComparison | None = None,
) -> pd.DataFrame:
    """Rows of the table `comparisons`, with verdicts.

    `trained` says that a model depends on its seed. Where the pairs are folds too, `seeds` is the number of seeds.
    `errors` is the result of `compare_errors`, for a caller that has it already.
    """
    errors, rows = errors or compare_errors(population, pairs), paired_changes(population, pairs)
    for row in rows:
        row |= errors.causes.get((row["metric"], *(row.get(key, "") for key in ("label", "axis", "group_name"))), {})
    n_labelled = {label: int(np.count_nonzero(labelled)) for label, labelled in population.labelled.items()}
    if population.units:  # each has two rows
        n_labelled = {label: count // 2 for label, count in n_labelled.items()}
    rows = [
        row
        if row.get("explainer")
        else row | {"n_labelled": n_labelled.get(row.get("label", ""), max(n_labelled.values()))}
        for row in (*rows, *errors.rms_changes)
    ]
    return decide(rows, margins, trained=trained, seeds=seeds, primary=primary)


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
        (_measure(column), np.stack([table[column] - table[column[0], "random", *column[2:]] for table in tables]))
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


def _stacks(outputs: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """From each seed's pair of arrays to the arm's and the reference's, as seeds × documents. Empty without a seed."""
    return [np.stack(arm) for arm in zip(*outputs, strict=True)]


def _difference(both: Sequence[Linear | None]) -> Linear | None:
    return both[0] - both[1] if both and both[0] and both[1] else None


def _has_enough_units(parts: Sequence[Linear | None]) -> bool:
    return all(part and min(side.count for side in part.influences) >= FEWEST_UNITS for part in parts)


def _performance(population: Population, pairs: Pairs) -> Iterator[Row]:
    """A seed in which either model lacks scores or verdicts is left out of both."""

    def with_verdicts(labels: Sequence[str]) -> Pairs:
        return [pair for pair in pairs if all(label in model.predicted for model in pair for label in labels)]

    def f1_difference(seeds: Pairs, label: str) -> Linear | None:
        stacks = _stacks([(arm.predicted[label], reference.predicted[label]) for arm, reference in seeds])
        return _difference([linearised.f1(population, stack, label) for stack in stacks])

    def row(difference: Linear | None, n_seeds: int, metric: str, label: str) -> Row:
        reliable = population.is_reliable(label) and (difference is None or _has_enough_units([difference]))
        change = Change.of(difference.estimate()) if difference else None
        return _row(change, n_seeds, metric=metric, label=label, reliable=reliable)

    f1_differences: dict[str, tuple[Linear, bool]] = {}
    for label in population.actual:
        scores = [
            (arm.scores[label], other.scores[label])
            for arm, other in pairs
            if label in arm.scores and label in other.scores
        ]
        areas = [linearised.paired_auroc(population, stack, label) for stack in _stacks(scores)]
        yield row(_difference(areas), len(scores), "auroc", label)
        seeds = with_verdicts([label])
        difference = f1_difference(seeds, label)
        f1_row = row(difference, len(seeds), "f1", label)
        yield f1_row
        if difference:
            f1_differences[label] = difference, f1_row["reliable"]
    seeds = with_verdicts(list(f1_differences))
    parts = [
        difference if len(difference.by_seed) == len(seeds) else f1_difference(seeds, label)
        for label, (difference, _) in f1_differences.items()
    ]
    change = Change.of(average(list(filter(None, parts)))) if any(parts) else None
    yield _row(change, len(seeds), metric="macro_f1", reliable=any(reliable for _, reliable in f1_differences.values()))


def _fairness(population: Population, pairs: Pairs) -> Iterator[Row]:
    """A seed in which either model is constant, or lacks verdicts, is left out of both."""
    seeds_of = {
        label: [
            seed for seed, pair in enumerate(pairs) if not any(model.why_no_gaps(label, labelled) for model in pair)
        ]
        for label, labelled in population.labelled.items()
    }
    verdicts = [model.predicted[label] for label in seeds_of for seed in seeds_of[label] for model in pairs[seed]]
    patterns, kept_rows = linearised.by_pattern(population, verdicts)

    def stacks_of(label: str, seeds: Sequence[int]) -> list[np.ndarray]:
        chosen = (pairs[seed] for seed in seeds)
        return _stacks([(arm.predicted[label][kept_rows], other.predicted[label][kept_rows]) for arm, other in chosen])

    rates = dict.fromkeys(rate for metric in COMPARED_GAPS for rate in GAPS[metric].rates)
    in_mean: dict[tuple[str, str], list[tuple[str, Group]]] = defaultdict(list)
    fold_effects: dict[str, float | None] = {}

    def gap(verdicts: np.ndarray, label: str, group: Group, rate: str) -> Linear | None:
        return linearised.gap(patterns, verdicts, label, group, rate, fold_effects[label])

    for label, seeds in seeds_of.items():
        if stacks := stacks_of(label, seeds):
            fold_effects[label] = linearised.pooled_fold_effect(patterns, stacks[0], stacks[1], label)
        for group in population.groups:
            names = {"axis": group[0], "group_name": group[1], "against": population.against.get(group[0])}
            by_rate = [{rate: gap(stack, label, group, rate) for rate in rates} for stack in stacks]
            for metric in COMPARED_GAPS:
                gaps: Any = [[arm[rate] for rate in GAPS[metric].rates] for arm in by_rate]
                change = gap_change(*gaps) if gaps and all(map(all, gaps)) else None
                is_reliable = population.is_reliable(label, group, GAPS[metric].rates)
                is_tested = is_reliable and (change is None or _has_enough_units(gaps[0]))
                yield _row(change, len(seeds), metric=metric, label=label, **names, reliable=is_tested)
                if change and is_reliable:
                    in_mean[group[0], metric].append((label, group))
    for name, part in COMPARED_MEANS.items():
        for axis in dict.fromkeys(axis for axis, _ in population.groups):
            cells, [rate] = in_mean[axis, part], GAPS[part].rates
            seeds = [seed for seed in range(len(pairs)) if all(seed in seeds_of[label] for label, _ in cells)]
            stacks_by_label = {label: stacks_of(label, seeds) for label in {label for label, _ in cells}}
            both: Any = [[gap(stack, label, group, rate) for stack in stacks_by_label[label]] for label, group in cells]
            change = mean_gap_change(both) if cells and seeds else None
            is_tested = any(map(_has_enough_units, both))
            yield _row(
                change, len(seeds), metric=name, axis=axis, against=population.against.get(axis), reliable=is_tested
            )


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
