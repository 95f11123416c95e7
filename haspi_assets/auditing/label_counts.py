"""How many of each group's documents have a label, and what became of those that were drawn for one."""

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import Population
from haspi_assets.auditing.rows import Row, records, table_of
from haspi_assets.checks import Check, CheckResult, Failures, between
from haspi_assets.corpora.samples import UNDRAWN

_COLUMNS = dict.fromkeys(["label", "axis", "group_name"], "str")
_COLUMNS |= dict.fromkeys(["n_rows", "n_labelled", "n_drawn", "n_skipped", "n_tied"], "Int64")
_MOST_SKIPPED, _FEWEST_SKIPPED = 0.05, 3

SKIPPED_ROWS = Check[Failures](
    "skipped_rows",
    "warn",
    f"labels for all but {_MOST_SKIPPED:.0%} of the rows that were drawn in each group",
    between(0, _MOST_SKIPPED),
    failure=lambda failures: (
        f"The raters skipped or tied on some of the drawn rows: {failures.examples(lambda where, _: where)}. Those are "
        "taken to be like the labelled ones beside them, so if they were the harder ones, the rates are biased."
    ),
    advice="Have them labelled, and join every round's file.",
)


def label_counts(population: Population) -> pd.DataFrame:
    """Rows of the table `label_counts`, for the labels that some document lacks."""
    rows: list[Row] = []
    for label, truth in population.truth.items():
        masks = {"n_labelled": truth.notna().to_numpy()}
        if population.strata is not None:
            is_drawn = population.strata != UNDRAWN
            masks |= {"n_drawn": is_drawn, "n_skipped": is_drawn & ~masks["n_labelled"]}
        elif masks["n_labelled"].all():
            continue
        if votes := population.votes.get(str(label)):
            masks["n_tied"] = votes.is_tied & ~masks["n_labelled"]
        for (axis, name), inside in [((None, None), np.ones(len(truth), bool)), *population.groups.items()]:
            counts = {column: np.count_nonzero(mask & inside) for column, mask in masks.items()}
            rows.append({"label": label, "axis": axis, "group_name": name, "n_rows": np.count_nonzero(inside)} | counts)
    return table_of(rows, _COLUMNS)


def check_skipped(counts: pd.DataFrame) -> CheckResult:
    shares = {}
    for row in sorted(
        records(counts.dropna(subset="n_drawn")), key=lambda row: -row["n_skipped"] / (row["n_drawn"] or 1)
    ):
        where = "in all" if row["axis"] is None else f"of “{row['group_name']}” ({row['axis']})"
        share = row["n_skipped"] / row["n_drawn"] if row["n_skipped"] >= _FEWEST_SKIPPED else 0
        shares[f"{row['n_skipped']:,} of {row['n_drawn']:,} {where}"] = share
    return SKIPPED_ROWS.run(shares, shares.values())
