"""Seeded splits and samples. Each goes by a hash of the id, so one edited row moves few others."""

import hashlib
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

HELD_OUT_SHARE = 0.15


def lots(keys: pd.Series, purpose: str) -> pd.Series:
    """A fixed pseudo-random sort key for each of `keys`. Each `purpose` gives a different order."""
    return keys.map(lambda key: hashlib.blake2b(f"{purpose}:{key}".encode(), digest_size=8).hexdigest())


def assign_splits(documents: pd.DataFrame, labels: pd.DataFrame, wanted: Collection[str]) -> pd.Series:
    """Each document's split: 70/15/15 if none is given, and validation taken from train if only that is missing.

    If nothing is trained, every document that validation does not take is for testing.
    """
    splits = documents["split"].astype("str")
    if splits.isna().all():
        if set(wanted) == {"test"}:
            return splits.fillna("test")
        if "train" in wanted:
            return _stratified(documents, labels, ["test", "validation"])
        return _stratified(documents, labels, [name for name in wanted if name != "test"]).replace("train", "test")
    if "validation" in wanted and "validation" not in splits.to_numpy():
        train = splits == "train"
        splits[train] = _stratified(documents[train], labels[train], ["validation"])
    return splits


def units_of(documents: pd.DataFrame) -> pd.Series:
    """For each document, the unit that no split may divide: its cluster, or else the document itself."""
    return ("cluster " + documents["cluster"].astype("str")).fillna("document " + documents["doc_id"])


def _stratified(documents: pd.DataFrame, labels: pd.DataFrame, held_out: list[str]) -> pd.Series:
    return divided(documents, labels, dict.fromkeys(held_out, HELD_OUT_SHARE))


def divided(
    documents: pd.DataFrame, labels: pd.DataFrame, held_out: Mapping[str, float], purpose: str = "split"
) -> pd.Series:
    """Each document's split, stratified by labels: the `held_out` splits get their shares, and train the rest."""
    unit = units_of(documents)
    has_positive = (labels == "1").groupby(unit).any()
    stratum = pd.Series([row.tobytes().hex() for row in has_positive.to_numpy()], has_positive.index, dtype="str")
    # A combination of labels too rare to reach every split is shared out with the other rare ones.
    stratum[stratum.map(stratum.value_counts()) <= len(held_out)] = "rare"
    split_of: dict[str, str] = {}
    for _, members in stratum.groupby(stratum):
        units = lots(members.index.to_series(), purpose).sort_values().index
        can_fill_every_split = len(units) > len(held_out)
        sizes = [max(1, round(share * len(units))) if can_fill_every_split else 0 for share in held_out.values()]
        names = np.repeat([*held_out, "train"], [*sizes, len(units)])[: len(units)]
        split_of |= dict(zip(units, names.tolist(), strict=True))
    return unit.map(split_of).astype("str")


def sample(documents: pd.DataFrame, size: int | None, purpose: str) -> pd.DataFrame:
    """At most `size` documents of each split, in their given order. A larger sample contains a smaller."""
    if size is None or documents.empty:
        return documents
    order = lots(documents["doc_id"], purpose).sort_values().index
    ranked = documents.loc[order]
    if "fold" in ranked:  # draw evenly from the folds, so that every fold's model has documents
        ranked = ranked.iloc[np.argsort(ranked.groupby("fold", dropna=False).cumcount(), kind="stable")]
    return documents[ranked.groupby("split").cumcount().reindex(documents.index) < size]
