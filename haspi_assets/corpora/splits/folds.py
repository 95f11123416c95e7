"""Cross-validation. Fold k's model is tested on fold k, tuned on the next one, and trained on the others."""

import numpy as np
import pandas as pd

from haspi_assets.corpora.splits.seeded import lots, units_of
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import cell_text


def seeded_folds(documents: pd.DataFrame, labels: pd.DataFrame, count: int) -> pd.Series:
    """Each document's fold, stratified by labels. A cluster stays whole, in the fold with least of its labels."""
    unit = units_of(documents)
    _, stratum = np.unique((labels == "1").to_numpy(), axis=0, return_inverse=True)
    members = pd.Series(stratum, unit.to_numpy()).groupby(level=0).agg(list)
    if len(members) < count:
        raise InputError(
            f"folds: {count} folds need as many documents or clusters, and there are {len(members)}. Use fewer folds."
        )
    shuffled = members[lots(members.index.to_series(), "fold").sort_values().index]
    shares = np.zeros((count, stratum.max() + 1))  # of each stratum's documents, in each fold
    totals = np.bincount(stratum)
    fold_of = {}
    for name, strata in sorted(shuffled.items(), key=lambda item: -len(item[1])):
        # The small second term breaks ties in favour of the emptiest fold.
        fold_of[name] = fold = int((shares[:, strata].sum(axis=1) + 1e-9 * shares.sum(axis=1)).argmin())
        np.add.at(shares[fold], strata, 1 / totals[strata])
    return unit.map(fold_of)


def given_folds(documents: pd.DataFrame, cells: pd.Series, count: int) -> pd.Series:
    """Each document's fold as a column gives it, numbered from 0 in the order of the column's values."""
    names = cells.map(lambda cell: cell_text(cell).strip().casefold())
    if (names == "").any():
        raise InputError(
            f"{documents['origin'][(names == '').idxmax()]}: the fold in column {cells.name!r} is empty. "
            "Give every row a fold."
        )
    numbers = pd.to_numeric(names, errors="coerce")
    folds, values = pd.factorize(names if numbers.isna().any() else numbers, sort=True)
    if len(values) != count:
        raise InputError(
            f"folds: `count` is {count}, but column {cells.name!r} has {len(values):,} different values. "
            "Set `count` to that number."
        )
    return pd.Series(folds, documents.index)


def in_fold(documents: pd.DataFrame, split: str, fold: int, count: int) -> pd.DataFrame:
    """The documents in `split` for this fold's model, and those of further test files, which have no fold."""
    role = documents["fold"].map({fold: "test", (fold + 1) % count: "validation"}).fillna("train")
    return documents[documents["fold"].isna() | (role == split)]
