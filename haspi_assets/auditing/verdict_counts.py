"""Which documents a model left without a verdict, or saw only in part, and whether that falls on some groups more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.counts import GroupCounts
from haspi_assets.auditing.gaps.disparities import gap_rows
from haspi_assets.auditing.population import Outputs, Population, Reliability
from haspi_assets.auditing.rows import Row, table_of
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA

_MEASURED = ("group_value", "rest_value", "signed_gap", "ci_low", "ci_high")
_COLUMNS = {
    **dict.fromkeys(["label", "axis", "group_name"], "str"),
    **dict.fromkeys(["n", "n_no_verdict", "n_cut"], "Int64"),
    **dict.fromkeys([*_MEASURED, "p_adjusted"], "float"),
    "found": "bool",
}


def verdict_counts(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    """Rows of the table `verdict_counts`. There are none where every document was judged whole."""
    nothing = np.zeros(len(population.codes), bool)
    is_cut = np.any([nothing, *(model.is_cut for model in models if model.is_cut is not None)], axis=0)
    if not (is_cut.any() or any(model.no_verdict for model in models)):
        return table_of([], _COLUMNS)
    by_label: dict[str | None, np.ndarray] = {
        label: np.any([model.no_verdict.get(label, nothing) for model in models], axis=0)
        for label in dict.fromkeys(label for model in models for label in model.predicted)
    }
    first = next(iter(by_label.values()), nothing)
    if all(np.array_equal(first, lacking) for lacking in by_label.values()):
        by_label = {None: first}
    rows: list[Row] = [
        row | {"label": label} for label, lacking in by_label.items() for row in _rows(population, lacking, is_cut)
    ]
    tested = [row for row in rows if "p" in row]
    for row, p_value in zip(tested, holm(np.array([row["p"] for row in tested])), strict=True):
        row["p_adjusted"] = p_value
    return table_of(
        [row | {"found": row.get("p_adjusted", 1) < ALPHA and row["signed_gap"] > 0} for row in rows], _COLUMNS
    )


def _rows(population: Population, lacking: np.ndarray, is_cut: np.ndarray) -> Iterator[Row]:
    def counts(inside: np.ndarray) -> Row:
        return {"n": inside.sum(), "n_no_verdict": (lacking & inside).sum(), "n_cut": (is_cut & inside).sum()}

    yield counts(np.ones(len(lacking), bool))
    # A missing verdict is tested as a false alarm is among documents that are all negative, with their clusters.
    documents = population.documents if population.strata is None else population.documents[["cluster"]]
    negatives = replace(
        population,
        documents=documents,
        unjudged={},
        truth=pd.DataFrame({"": np.zeros(len(lacking), bool)}),
        reliability=Reliability(min_group=1),
    )
    outputs = Outputs({}, {"": lacking.astype(float)})
    for gap in gap_rows(negatives, "", "fpr_gap", GroupCounts(negatives, "", [outputs])):
        tested = {key: gap[key] for key in (*_MEASURED, "p")} if gap["reason"] is None else {}
        axis, name = gap["axis"], gap["group_name"]
        yield {"axis": axis, "group_name": name} | counts(population.groups[axis, name]) | tested
