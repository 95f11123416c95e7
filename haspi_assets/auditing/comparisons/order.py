"""The order in which narrower gaps are tested, at a one-sided 2.5% in all: a few tests first, and then the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from haspi_assets.auditing.gaps.registry import COMPARED_MEANS, RMS_GAPS, parts_of
from haspi_assets.auditing.population import Population
from haspi_assets.auditing.rows import Row
from haspi_assets.errors import InputError, suggestion
from haspi_assets.stats.multiple_tests import holm


@dataclass(frozen=True)
class Primary:
    """The improvement that a user declares beforehand, with the keys of a study's `primary`."""

    metric: str
    label: str | None = None
    axis: str | None = None
    group: str | None = None

    @property
    def metrics(self) -> list[str]:
        """Those of `comparisons` that stand for it. Without a group, a gap means its test over all groups."""
        if self.group is not None:
            return [RMS_GAPS.get(self.metric, self.metric)]
        if self.metric in RMS_GAPS or self.metric in COMPARED_MEANS:
            return [self.metric]
        parts = parts_of(self.metric)
        return [name for name, part in RMS_GAPS.items() if part in parts] or [
            name for name, part in COMPARED_MEANS.items() if part in parts
        ]

    def covers(self, row: Row) -> bool:
        wanted = {"label": self.label if row.get("label") else None, "axis": self.axis, "group_name": self.group}
        return row["metric"] in self.metrics and all(
            name is None or name.casefold() == str(row.get(column)).casefold() for column, name in wanted.items()
        )


def adjust_gap_tests(tests: Sequence[Row], primary: Primary | None) -> None:
    """Give each row with a normal score `z` its `p_adjusted`, `n_tests` and `tested_first`.

    A wider gap is tested in Holm's family of all single gaps and their means, or among the overall tests. A narrower
    one is tested first if it is `primary`, or else if it is an overall test. Each first test has an equal share of the
    level, and hands it on to all other tests if it succeeds (parallel gatekeeping; Dmitrienko et al. 2003).
    """
    p_values = 2 * special.ndtr(-np.abs([test["z"] for test in tests]))
    is_narrower = np.array([test["z"] < 0 for test in tests], bool)
    is_overall = np.array([test["metric"] in RMS_GAPS for test in tests], bool)
    is_first = np.array([primary is not None and primary.covers(test) for test in tests], bool)
    is_first = is_first if is_first.any() else is_overall

    if_wider, if_narrower = p_values * is_overall.sum(), p_values * is_first.sum()
    if_wider[~is_overall] = holm(p_values[~is_overall])
    later = holm(p_values[~is_first])
    if is_first.any():
        gates = np.sort(np.where(is_narrower, if_narrower, 1)[is_first])
        passed_shares = np.arange(1, len(gates) + 1) / len(gates)
        later = np.maximum(gates, later[:, None] / passed_shares).min(axis=1)
    if_narrower[~is_first] = later
    for test, p_value, first in zip(tests, np.where(is_narrower, if_narrower, if_wider), is_first, strict=True):
        n_tests = is_first.sum() if first else is_overall.sum() if test["metric"] in RMS_GAPS else (~is_overall).sum()
        test |= {"p_adjusted": min(p_value, 1), "tested_first": bool(first), "n_tests": int(n_tests)}


def refuse_unknown_primary(primary: Primary, population: Population) -> None:
    """Raise an InputError if the test split has no such label, axis or group."""
    on_axis = [group for group in population.groups if (primary.axis or group[0]).casefold() == group[0].casefold()]
    known = {
        "label": (primary.label, list(population.actual)),
        "axis": (primary.axis, [axis for axis, _ in population.groups]),
        "group": (primary.group, [name for _, name in on_axis]),
    }
    for key, (name, names) in known.items():
        if name is not None and name.casefold() not in map(str.casefold, names):
            raise InputError(
                f"primary: there is no {key} {name!r} to compare. {suggestion(name, dict.fromkeys(names))}"
            )
