"""Both errors before and after, for everyone and each group; the overall test of their gaps; and why a gap narrowed."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from scipy import special

from haspi_assets.auditing import linearised
from haspi_assets.auditing.comparisons.matched import at_same_false_alarms, trades_errors
from haspi_assets.auditing.comparisons.verdicts import FEWEST_UNITS, NO_VALUE
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS, RMS_GAPS
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.auditing.results import NarrowingCause
from haspi_assets.auditing.rows import Row, grouped_by
from haspi_assets.stats.inference import Change, Linear, Side, gap_change
from haspi_assets.stats.proportions import rounded_estimate, whole_count
from haspi_assets.stats.squared_gaps import AFTER, BEFORE, MeanSquares, PairedGaps

Pairs = Sequence[tuple[Outputs, Outputs]]
"""The arm and the reference in each seed. A deterministic arm appears in every pair."""
ERROR_CHANGE_COLUMNS = {
    **dict.fromkeys(["label", "axis", "group_name", "against", "error"], "str"),
    **dict.fromkeys(["before", "after", "delta", "ci_low", "ci_high", "rest_before", "rest_after"], "float"),
    **dict.fromkeys(["n", "documents", "n_seeds"], "Int64"),
}
_LEAST_SHARE_AT_MATCHED_RATE = 0.25
"""If less of a narrowing than this remains at the same rate of false alarms, it is a moved threshold's doing."""


@dataclass
class ErrorComparison:
    error_changes: list[Row] = field(default_factory=list)
    rms_changes: list[Row] = field(default_factory=list)
    """Rows for `comparisons`, still without verdicts."""
    causes: dict[tuple[str, str, str, str], Row] = field(default_factory=dict)
    """By metric, label, axis and group: the columns that a single group's row of `comparisons` gains."""


@dataclass(frozen=True)
class _TrueClass:
    """The documents of one label's true class, among which one error can be made."""

    population: Population
    members: np.ndarray
    fold_effect: float | None

    def side(self, documents: np.ndarray) -> Side:
        return linearised.side_of(self.population, documents & self.members, fold_effect=self.fold_effect)

    def count(self, side: Side) -> int:
        if self.population.units:
            return whole_count(self.mass(side))
        frequencies = self.population.frequencies
        return len(side.rows) if frequencies is None else int(frequencies[side.rows].sum())

    def mass(self, side: Side) -> float:
        factors = [
            values[side.rows] for values in (self.population.frequencies, self.population.weights) if values is not None
        ]
        return float(np.prod(factors, axis=0).sum()) if factors else len(side.rows)


def compare_errors(population: Population, pairs: Pairs) -> ErrorComparison:
    """A group whose rest is empty, as a reference group's is, gets its rates and no gap."""
    found = ErrorComparison()
    for label, labelled in population.labelled.items():
        if not (with_verdicts := [pair for pair in pairs if all(label in model.predicted for model in pair)]):
            continue
        # (Before, after) × seeds × documents. A constant model has errors, and no gaps.
        verdicts = np.array([[model.predicted[label] > 0 for model in pair[::-1]] for pair in with_verdicts]).swapaxes(
            0, 1
        )
        varying = [not any(model.why_no_gaps(label, labelled) for model in pair) for pair in with_verdicts]
        matched = _matched(
            population, [pair for pair, varies in zip(with_verdicts, varying, strict=True) if varies], label
        )
        may_be_threshold = matched is None and any(trades_errors(population, *pair, label) for pair in with_verdicts)
        stacks = [verdicts] if matched is None else [verdicts, matched]
        patterns, kept = linearised.by_pattern(population, [row for stack in stacks for row in np.concatenate(stack)])
        before, after = verdicts[..., kept]
        fold_effect = linearised.pooled_fold_effect(patterns, after, before, label)
        for metric, error in ERRORS.items():
            members = patterns.labelled[label] & (patterns.actual[label] == error.is_complement)
            true_class = _TrueClass(patterns, members, fold_effect)
            errors, *matched_errors = ((stack[..., kept] != error.is_complement).astype(float) for stack in stacks)
            names = {"label": label, "error": error.key, "n_seeds": len(with_verdicts)}
            found.error_changes += [names | row for row in _error_changes(true_class, errors, label)]
            for axis, groups in grouped_by(patterns.groups, lambda group: group[0]).items():
                gaps = _AxisGaps(
                    true_class, label, groups, errors[:, varying], next(iter(matched_errors), None), may_be_threshold
                )
                found.rms_changes.append(gaps.rms_change(population, metric) | {"label": label, "axis": axis})
                found.causes |= {(metric, label, *group): columns for group, columns in gaps.causes_by_group()}
    return found


def _matched(population: Population, pairs: Pairs, label: str) -> np.ndarray | None:
    """(Before, after) × seeds × documents: the verdicts at the same rate of false alarms."""
    by_seed = [at_same_false_alarms(population, *pair, label) for pair in pairs] if population.groups else []
    if not by_seed or any(verdicts is None for verdicts in by_seed):
        return None
    return np.array(by_seed).swapaxes(0, 1)[::-1]


def _rates(errors: np.ndarray, side: Side) -> list[float]:
    """Before and after, as means over seeds. NaN for a side with no documents."""
    return list(side.mean(errors[..., side.rows]).mean(axis=1).round(12)) if len(side.rows) else [np.nan, np.nan]


def _error_changes(true_class: _TrueClass, errors: np.ndarray, label: str) -> Iterator[Row]:
    population, changes = true_class.population, errors[AFTER] - errors[BEFORE]

    def row_of(side: Side) -> Row:
        before, after = _rates(errors, side)
        row: Row = {"n": true_class.count(side), "before": before, "after": after, "delta": after - before}
        if side.is_usable:
            row["ci_low"], row["ci_high"] = Linear.mean(changes, side).estimate().bounds.clip(-1, 1)
        in_whole_numbers = rounded_estimate if population.units else whole_count
        return row | {
            "documents": in_whole_numbers((after - before) * true_class.mass(side)) if len(side.rows) else None
        }

    yield row_of(true_class.side(true_class.members))
    for axis, name in population.groups:
        inside, rest = map(true_class.side, population.sides(label, (axis, name)))
        rest_before, rest_after = _rates(errors, rest)
        names = {"axis": axis, "group_name": name, "against": population.against.get(axis)}
        yield names | row_of(inside) | {"rest_before": rest_before, "rest_after": rest_after}


class _AxisGaps:
    """One error's gaps between an axis's groups and their rests, before and after."""

    def __init__(
        self,
        true_class: _TrueClass,
        label: str,
        groups: Sequence[Group],
        errors: np.ndarray,
        matched_errors: np.ndarray | None,
        may_be_threshold: bool,
    ) -> None:
        """`errors` is (before, after) × seeds × documents, like `matched_errors`, at equal false alarms.

        `may_be_threshold` says that the arm trades one error for the other, and that no threshold could be matched.
        """
        self._may_be_threshold = may_be_threshold
        self._class, self._label, self._errors, self._matched_errors = true_class, label, errors, matched_errors
        self._axis = groups[0][0]
        sides = {group: [*map(true_class.side, true_class.population.sides(label, group))] for group in groups}
        has_seeds = errors.shape[1] > 0
        self._sides = {
            group: pair for group, pair in sides.items() if has_seeds and all(side.is_usable for side in pair)
        }
        self._masses = {group: np.array([*map(true_class.mass, pair)]) for group, pair in self._sides.items()}
        self._weights = np.array([masses.prod() / masses.sum() for masses in self._masses.values()])

    def rms_change(self, documents: Population, metric: str) -> Row:
        """`documents` is the population with a row for each document."""
        [name] = (name for name, part in RMS_GAPS.items() if part == metric)
        row: Row = {"metric": name, "against": documents.against.get(self._axis)}
        if not self._sides:
            return row | {"reliable": False, "reason": NO_VALUE}
        squares = self._mean_squares(self._errors)
        change = squares.change()
        matched = None if self._matched_errors is None else self._mean_squares(self._matched_errors).change()
        row |= asdict(change) | {"ci_low": max(change.ci_low, -1), "ci_high": min(change.ci_high, 1)}
        row |= {"before": squares.roots[BEFORE], "after": squares.roots[AFTER]}
        row |= {"reliable": self._is_reliable(documents, metric), "n_seeds": self._errors.shape[1]}
        return row | self._cause(dict(zip(self._sides, self._weights, strict=True)), change, matched)

    def causes_by_group(self) -> Iterator[tuple[Group, Row]]:
        for group, sides in self._sides.items():
            if (change := _gap_change(self._errors, *sides)).delta:
                matched = None if self._matched_errors is None else _gap_change(self._matched_errors, *sides)
                yield group, self._cause({group: 1}, change, matched)

    def _is_reliable(self, documents: Population, metric: str) -> bool:
        """The groups together need the documents that one group needs for a test of its own."""
        sizes = np.array([documents.sizes(self._label, group) for group in self._sides])
        is_large = sizes.sum(axis=0).min() >= documents.reliability.min_group
        units = [min(side.count for side in pair) for pair in self._sides.values()]
        has_units = max(units) >= FEWEST_UNITS or sum(units) >= 2 * FEWEST_UNITS
        has_positives = not documents.missing_positives(self._label, GAPS[metric].rates)
        return bool(is_large and has_units and has_positives and documents.is_listed(self._label))

    def _mean_squares(self, errors: np.ndarray) -> MeanSquares:
        population, sides = self._class.population, self._sides.values()
        values = np.zeros((*errors.shape[:2], len(sides)))
        influences = np.zeros((*values.shape, population.codes.max() + 1))
        for place, (inside, rest) in enumerate(sides):
            for side, sign in ((inside, 1), (rest, -1)):
                side_errors = errors[..., side.rows]
                values[..., place] += sign * side.mean(side_errors)
                for model in np.ndindex(errors.shape[:2]):
                    influences[(*model, place)] += sign * side.influences(side_errors[model])
        whole_class = self._class.side(self._class.members)
        by_fold = whole_class.by_fold(influences, whole_class.folds) if whole_class.folds else None
        units = sum(min(side.effective_n for side in pair) for pair in sides)
        degrees_of_freedom = max(min(units, whole_class.effective_n) - 1, 1)
        floors = np.array([inside.floor + rest.floor for inside, rest in sides])
        return MeanSquares(
            PairedGaps(values, influences, self._weights, floors, degrees_of_freedom, by_fold, whole_class.folds)
        )

    def _gap(self, group: Group) -> np.ndarray:
        """The group's rate of the error minus its rest's, before and after."""
        inside, rest = self._sides[group]
        return np.array(_rates(self._errors, inside)) - _rates(self._errors, rest)

    def _cause(self, weights: dict[Group, float], change: Change, matched: Change | None) -> Row:
        """Split the change in these groups' gaps into that of the sides with more errors, and that of the others."""
        gaps = {group: self._gap(group) for group in weights}
        sums = {group: gap.sum() for group, gap in gaps.items()}
        # Where groups are part of each other's rests, the gaps of one sign only mirror those of the other.
        changes_by_sign = {1: 0.0, -1: 0.0}
        for group, (before, after) in gaps.items():
            changes_by_sign[1 if sums[group] > 0 else -1] += weights[group] * (after**2 - before**2)
        sign = max(changes_by_sign, key=lambda sign: changes_by_sign[sign] * np.sign(change.delta))
        # A gap's square changes by its own change times the sum of the gaps before and after.
        shares = {group: weight * sign * sums[group] for group, weight in weights.items() if sign * sums[group] > 0}
        row: Row = {"matched_delta": matched and matched.delta}
        if not (total := sum(shares.values())):
            return row
        changes, better_off_share = self._errors[AFTER] - self._errors[BEFORE], 0.0
        of_worse_off: list[Linear] = []
        of_better_off: list[Linear] = []
        for group, share in shares.items():
            better = int(sums[group] > 0)
            of_worse_off.append(Linear.mean(changes, self._sides[group][1 - better]) * (share / total))
            of_better_off.append(Linear.mean(changes, self._sides[group][better]) * (share / total))
            better_off_share += share / total * self._masses[group][better] / self._masses[group].sum()
        worse_off, better_off = (
            Change.of(sum(parts[1:], parts[0]).estimate(len(parts) ** -2)) for parts in (of_worse_off, of_better_off)
        )
        cause = _why_narrower(change, worse_off, better_off, matched) if change.delta < 0 else None
        if cause == "fewer_errors" and self._may_be_threshold and self._looks_like_a_threshold(shares):
            cause = "unclear"
        return row | {
            "worse_off_change": worse_off.delta,
            "better_off_change": better_off.delta,
            "better_off_ci_low": better_off.ci_low,
            "better_off_share": better_off_share,
            "z_of_cause": max(worse_off.z, matched.z if matched else -np.inf),
            "cause": cause,
        }

    def _looks_like_a_threshold(self, shares: dict[Group, float]) -> bool:
        """A moved threshold changes a gap in points, and hardly in probits. A fix narrows it in both."""
        rates = np.array([[_rates(self._errors, side) for side in self._sides[group]] for group in shares])
        weights = np.array(list(shares.values()))
        (points_before, points_after), (probits_before, probits_after) = (
            abs(weights @ (values[:, 0] - values[:, 1]))
            for values in (rates, special.ndtri(rates.clip(1e-4, 1 - 1e-4)))
        )
        return bool(
            (probits_before - probits_after) * points_before < (points_before - points_after) * probits_before / 2
        )


def _gap_change(errors: np.ndarray, inside: Side, rest: Side) -> Change:
    before, after = (Linear.mean(of_model, inside) - Linear.mean(of_model, rest) for of_model in errors)
    return gap_change([after], [before])


def _why_narrower(change: Change, worse_off: Change, better_off: Change, matched: Change | None) -> NarrowingCause:
    if better_off.delta > -worse_off.delta:
        return "levelled_down"
    if matched:
        remaining_share, is_shown = matched.delta / change.delta, matched.ci_high < 0
        if remaining_share < _LEAST_SHARE_AT_MATCHED_RATE or (remaining_share < 0.5 and not is_shown):
            return "moved_threshold"
        if not is_shown:
            return "unclear"
    return "fewer_errors" if worse_off.ci_high < 0 else "unclear"
