"""Who belongs to which group. Groups may overlap, and a document may be in none."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from haspi_assets.corpora.cells import as_list, cell_text, each
from haspi_assets.encoding.words import keyword_pattern, normalise
from haspi_assets.errors import InputError
from haspi_assets.limits import GROUPS as MAX_GROUPS

COLUMNS = ["doc_id", "axis", "group_name"]


def membership_table(rows: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=COLUMNS, dtype="str")


def _names(cell: Any, separator: str | None) -> list[str]:
    cell = as_list(cell)
    items = [cell_text(item) for item in (cell if isinstance(cell, list) else [cell])]
    parts = [part for item in items for part in (item.split(separator) if separator else [item])]
    return [name for part in parts if (name := " ".join(normalise(part).split()))]


def column_memberships(doc_ids: pd.Series, cells: pd.Series, axis: str, separator: str | None) -> pd.DataFrame:
    """Spellings that differ in letter case are one group, under the most common of them."""
    names = each(cells, lambda cell: _names(cell, separator)).set_axis(doc_ids).explode().dropna()
    table = pd.DataFrame({"doc_id": names.index, "axis": axis, "group_name": names.to_numpy()}, dtype="str")
    spelling = {name.casefold(): name for name in table["group_name"].value_counts().index[::-1]}
    if len(spelling) > MAX_GROUPS:
        raise InputError(
            f"groups.{axis}: column {cells.name!r} has {len(spelling):,} different values, and an axis takes "
            f"{MAX_GROUPS}. If a cell lists several groups, give its `separator`."
        )
    return table.assign(
        group_name=each(table["group_name"], lambda name: spelling[name.casefold()]).astype("str")
    ).drop_duplicates()


def keyword_memberships(documents: pd.DataFrame, axis: str, groups: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Searches the full text, whatever an encoder later truncates."""
    patterns = {name: keyword_pattern(words) for name, words in groups.items()}
    return membership_table(
        (doc_id, axis, name)
        for doc_id, text in zip(documents["doc_id"], map(normalise, documents["text"]), strict=True)
        for name, pattern in patterns.items()
        if pattern.search(text)
    )


def intersections(memberships: pd.DataFrame, axis: str, parts: Sequence[str]) -> pd.DataFrame:
    """A group for each combination of the axes' groups that some document is in."""
    first, *others = (memberships.loc[memberships["axis"] == part, ["doc_id", "group_name"]] for part in parts)
    for other in others:
        both = first.merge(other, on="doc_id")
        first = both[["doc_id"]].assign(group_name=both["group_name_x"] + " & " + both["group_name_y"])
    if (count := first["group_name"].nunique()) > MAX_GROUPS:
        raise InputError(f"groups.{axis}: the intersection has {count:,} groups, and an axis takes {MAX_GROUPS}.")
    return first.assign(axis=axis)[COLUMNS]


def group_counts(
    documents: pd.DataFrame, memberships: pd.DataFrame, declared: Iterable[tuple[str, str]]
) -> pd.DataFrame:
    """Each group's size in each split of one file, zeros included."""
    members = memberships.merge(documents[["doc_id", "split"]], on="doc_id")
    sizes = members.groupby(["split", "axis", "group_name"]).size().to_dict()
    groups = sorted({*declared, *((axis, name) for _, axis, name in sizes)})
    rows = [
        (split, axis, name, size := sizes.get((split, axis, name), 0), total - size)
        for split, total in documents["split"].value_counts(sort=False).items()
        for axis, name in groups
    ]
    return pd.DataFrame(rows, columns=["split", "axis", "group_name", "n_group", "n_rest"])


def groups_in(counts: pd.DataFrame, split: str) -> list[tuple[str, str]]:
    """The (axis, group name) pairs that apply to a split, from the table `group_counts`."""
    return [(axis, name) for axis, name in counts.loc[counts["split"] == split, ["axis", "group_name"]].to_numpy()]
