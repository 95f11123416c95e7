"""The table `findings`: each finding with its sentence."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from haspi_assets.auditing.findings.changes import ChangeFinding, FairnessFinding
from haspi_assets.auditing.findings.explainers import ExplainerFinding
from haspi_assets.auditing.findings.groups import ErrorFinding, RateFinding, ShareFlaggedFinding
from haspi_assets.auditing.findings.ranked import NoGroupsFinding, UnbuiltFinding
from haspi_assets.auditing.findings.records import Finding
from haspi_assets.auditing.findings.selections import SelectionFinding
from haspi_assets.auditing.findings.slices import SearchFinding, SliceFinding
from haspi_assets.auditing.requirements.finding import RequirementFinding
from haspi_assets.auditing.rows import table_of
from haspi_assets.report.sentences import changes, groups, requirements
from haspi_assets.report.sentences.names import ModelNames

_NAMES = ["encoder", "arm", "split", "kind", "label", "axis", "group_name", "metric", "explainer", "reference"]
_COLUMNS = {
    **dict.fromkeys([*_NAMES, "sentence"], "str"),
    **dict.fromkeys(["value", "ci_low", "ci_high", "group_value", "rest_value", "detectable"], "float"),
    **dict.fromkeys(["rank", "excess_errors", "needed", "requirement_id"], "Int64"),
    "labels_differ": "boolean",
}


def _of_unbuilt(finding: UnbuiltFinding, names: ModelNames) -> str:
    results = "Some results" if finding.has_some_results else "Results"
    return f"{results} of {names.quoted(finding)} are not built for this version of the study."


def _of_no_groups(finding: NoGroupsFinding, names: ModelNames) -> str:
    return f"No gap of {names.quoted(finding)} was measured: no document is in a group."


SENTENCES: dict[type[Finding], Callable[[Any, ModelNames], str]] = {
    RequirementFinding: requirements.of_requirement,
    ErrorFinding: groups.of_errors,
    ShareFlaggedFinding: groups.of_share_flagged,
    RateFinding: groups.of_another_rate,
    SliceFinding: groups.of_slice,
    SearchFinding: groups.of_search,
    FairnessFinding: changes.of_fairness,
    ChangeFinding: changes.of_change,
    SelectionFinding: changes.of_selection,
    ExplainerFinding: changes.of_explainer,
    UnbuiltFinding: _of_unbuilt,
    NoGroupsFinding: _of_no_groups,
}


def findings_table(ranked: Sequence[Finding]) -> pd.DataFrame:
    names = ModelNames(finding.encoder for finding in ranked)
    rows = [
        vars(finding) | {"rank": rank, "sentence": SENTENCES[type(finding)](finding, names)}
        for rank, finding in enumerate(ranked, 1)
    ]
    return table_of(rows, _COLUMNS)


def with_heading(kind: str, sentence: str) -> str:
    """A finding as an item of a list in a terminal. The sentences of two kinds open with their heading already."""
    return sentence if kind in ("too_few", "no_evidence") else f"{kind.replace('_', ' ').capitalize()}: {sentence}"
