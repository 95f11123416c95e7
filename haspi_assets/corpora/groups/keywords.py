"""Who belongs to which group. Groups may overlap, and a document may be in none.

A membership with a null name says that the document's group on that axis is unknown.
"""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from haspi_assets.encoding.words import keyword_matches, keyword_pattern, normalise
from haspi_assets.errors import InputError
from haspi_assets.limits import GROUPS as MAX_GROUPS

COLUMNS = ["doc_id", "axis", "group_name"]


def membership_table(rows: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=COLUMNS, dtype="str")


def keyword_memberships(documents: pd.DataFrame, axis: str, groups: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Put a document in each group whose keywords occur in its full text, whatever an encoder later truncates."""
    patterns = {name: keyword_pattern(words) for name, words in groups.items()}
    return membership_table(
        (doc_id, axis, name)
        for doc_id, text in zip(documents["doc_id"], map(normalise, documents["text"]), strict=True)
        for name, pattern in patterns.items()
        if any(keyword_matches(pattern, text))
    )


def intersections(memberships: pd.DataFrame, axis: str, parts: Sequence[str]) -> pd.DataFrame:
    """Make a group of each combination of groups, one from each of the axes `parts`, that some document is in.

    A document whose group is unknown on one of those axes is unknown in the intersection.
    """
    unknown = memberships[memberships["axis"].isin(parts) & memberships["group_name"].isna()].drop_duplicates("doc_id")
    memberships = memberships.dropna(subset="group_name")
    combined, *others = (memberships.loc[memberships["axis"] == part, ["doc_id", "group_name"]] for part in parts)
    for other in others:
        both = combined.merge(other, on="doc_id")
        combined = both[["doc_id"]].assign(group_name=both["group_name_x"] + " & " + both["group_name_y"])
    if (count := combined["group_name"].nunique()) > MAX_GROUPS:
        raise InputError(f"groups.{axis}: the intersection has {count:,} groups, and an axis takes {MAX_GROUPS}.")
    return pd.concat([combined, unknown]).assign(axis=axis)[COLUMNS]


def group_counts(
    documents: pd.DataFrame, memberships: pd.DataFrame, declared: Iterable[tuple[str, str]]
) -> pd.DataFrame:
    """Each group's size in each split of one file, zeros included."""
    members = memberships.merge(documents[["doc_id", "split"]], on="doc_id")
    sizes = members.groupby(["split", "axis", "group_name"]).size().to_dict()
    groups = sorted({*declared, *((axis, name) for _, axis, name in sizes)})
    unknown = members[members["group_name"].isna()].groupby(["split", "axis"]).size().to_dict()
    rows = []
    for split, total in documents["split"].value_counts(sort=False).items():
        for axis, name in groups:
            n_group = sizes.get((split, axis, name), 0)
            n_rest = total - n_group - unknown.get((split, axis), 0)
            rows.append((split, axis, name, n_group, n_rest))
    return pd.DataFrame(rows, columns=["split", "axis", "group_name", "n_group", "n_rest"])


def groups_in(counts: pd.DataFrame, split: str) -> list[tuple[str, str]]:
    """The (axis, group name) pairs that apply to a split, from the table `group_counts`."""
    return [(axis, name) for axis, name in counts.loc[counts["split"] == split, ["axis", "group_name"]].to_numpy()]
