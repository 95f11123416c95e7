"""Everything that the product says about a study, decided once. The terminal, the report and the UI only show it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from haspi_assets.auditing.findings.changes import change_findings
from haspi_assets.auditing.findings.explainers import explainer_findings
from haspi_assets.auditing.findings.groups import group_findings
from haspi_assets.auditing.findings.requirements import requirement_findings
from haspi_assets.auditing.findings.selections import selection_findings
from haspi_assets.auditing.findings.slices import slice_findings
from haspi_assets.auditing.findings.wording import Names
from haspi_assets.auditing.rows import Row, records

Models = Sequence[tuple[str | None, str]]
"""Encoders and arms."""
KINDS = {
    "requirement_broken": "a requirement does not hold, or could not be checked",
    "harmed": "a group, or a confirmed slice, has more false alarms or more misses than the rest",
    "seeds_differ": "the trained models harm a group, but differ too much to say so of their method",
    "less_fair": "an arm widens a gap, and narrows none",
    "mixed": "an arm narrows some gaps and widens others",
    "fairer": "an arm narrows a gap, and widens none",
    "plain_selected": "no strength keeps the budget of `select` and lowers the gap, so the arm is the plain model",
    "worsened": "one measure is worse than the reference's",
    "improved": "one measure is better than the reference's",
    "models_differ": "two models of one seed differ, which shows nothing about their methods",
    "favoured": "a group has fewer false alarms or fewer misses, also without the groups that have more",
    "not_checked": "a gap could not be measured, and more documents would not help",
    "rate_differs": "a group's positive rate differs, and neither the labels nor a shown error explain it",
    "explained_by_labels": "a group's positive rate differs as its true labels do; no claim of harm",
    "requirement_met": "a requirement holds, with the rows that it skipped",
    "selected": "the strength that `select` chose on validation",
    "equivalent": "a change lies within the margin",
    "inconclusive": "no change is shown, and none is ruled out",
    "worse_than_random": "an explainer loses to a random ranking",
    "not_above_random": "an explainer is not shown to beat a random ranking",
    "beats_random": "an explainer beats a random ranking",
    "too_few": "too few documents to test a gap, and how many more are needed",
    "no_evidence": "no harm is shown, and how large a gap could have been missed",
}
"""In the order of how much they matter."""

SOURCES = ("disparities", "comparisons", "random_comparisons", "slices", "slice_searches", "frontier")
"""The tables of results that findings come from."""

_NAMES = ["encoder", "arm", "split", "kind", "label", "axis", "group_name", "metric", "explainer", "reference"]
COLUMNS = {
    **dict.fromkeys([*_NAMES, "sentence"], "str"),
    **dict.fromkeys(["value", "ci_low", "ci_high", "group_value", "rest_value", "detectable"], "float"),
    **dict.fromkeys(["rank", "excess_errors", "needed"], "Int64"),
}


def findings(
    *,
    disparities: pd.DataFrame | None = None,
    comparisons: pd.DataFrame | None = None,
    random_comparisons: pd.DataFrame | None = None,
    requirements: pd.DataFrame | None = None,
    slices: pd.DataFrame | None = None,
    slice_searches: pd.DataFrame | None = None,
    frontier: pd.DataFrame | None = None,
    models: Models = (),
    unbuilt: Models = (),
    splits: Sequence[str] = ("test",),
) -> pd.DataFrame:
    """From the tables of these names, with their columns `encoder`, `arm` and `split`.

    `models` lists the study's encoders and arms and `splits` those with results, so that one without any gap
    is said to have none. `unbuilt` are the arms with results that are missing.
    """
    gaps, changes, explained, required = map(records, (disparities, comparisons, random_comparisons, requirements))
    names = Names([encoder for encoder, _ in models] or [row["encoder"] for row in (*gaps, *changes, *explained)])
    of_groups = list(group_findings(gaps, names))
    rows: list[Row] = [
        *requirement_findings(required, names),
        *_unmeasured([*gaps, *records(slice_searches)], names, models, unbuilt, splits),
        *of_groups,
        *slice_findings(records(slices), records(slice_searches), of_groups, names),
        *change_findings(changes, gaps, explained, names),
        *selection_findings(records(frontier), names),
        *explainer_findings(explained, names),
    ]
    order = list(KINDS)
    rows.sort(key=lambda row: (order.index(row["kind"]), -row.get("weight", 0)))
    rows = [row | {"rank": rank} for rank, row in enumerate(rows, 1)]
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in COLUMNS.items()})


def _unmeasured(gaps: list[Row], names: Names, models: Models, unbuilt: Models, splits: Sequence[str]) -> Iterator[Row]:
    measured = {(row["encoder"], row["arm"], row["split"]) for row in gaps}
    for encoder, arm in models:
        row = {"encoder": encoder, "arm": arm, "split": "test", "kind": "not_checked", "weight": 1}
        if (encoder, arm) in unbuilt:
            lacking = f"{'Some results' if (encoder, arm, 'test') in measured else 'Results'} of {names.subject(row)}"
            yield row | {"sentence": f"{lacking} are not built for this version of the study."}
            continue
        for own in (row | {"split": split} for split in splits if (encoder, arm, split) not in measured):
            yield own | {"sentence": f"No gap of {names.subject(own)} was measured: no document is in a group."}


def with_kind(kind: str, sentence: str) -> str:
    """For a list in a terminal."""
    heading = kind.replace("_", " ").capitalize()
    return sentence if sentence.startswith(heading) else f"{heading}: {sentence}"
