"""The warning for groups that `group_thresholds` leaves at the common threshold."""

from collections.abc import Sequence

import pandas as pd

from haspi_assets.auditing.rows import records
from haspi_assets.checks import Check, CheckResult, shown
from haspi_assets.models.fixes.interventions import NO_DOCUMENTS
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.step import Step, reads
from haspi_assets.pipeline.steps.predictions import Predictions

GROUP_THRESHOLDS = Check[str](
    "group_thresholds",
    "warn",
    "enough validation documents to give each group its own threshold",
    failure=lambda groups: (
        f"These groups keep the common threshold, so their gaps may remain: {groups}. Label more validation documents "
        "of these groups, merge small groups, or choose another intervention."
    ),
)
_GROUPS_NAMED = 10


def check_group_thresholds(thresholds: pd.DataFrame) -> CheckResult:
    """Name the groups that keep the common threshold, from one model's rows of the table `group_thresholds`."""
    kept = [
        f"{shown(row['group_name']) if row['group_name'] else 'documents in no group'} on {row['label']} "
        f"({row['reason']})"
        for row in records(thresholds)
        # Where every document is in a group, the row for the documents in no group does not matter.
        if row["reason"] and (row["group_name"] or row["reason"] != NO_DOCUMENTS)
    ]
    if not kept:
        return GROUP_THRESHOLDS.passed("each group has its own.")
    more = f"; and {len(kept) - _GROUPS_NAMED:,} more" if len(kept) > _GROUPS_NAMED else ""
    groups = "; ".join(kept[:_GROUPS_NAMED]) + more
    return GROUP_THRESHOLDS.failed(f"{len(kept):,} keep the common one: {groups}.", groups)


class GroupThresholdChecks(Step):
    """Whether each group has enough validation documents for a threshold of its own."""

    predictions: Predictions = reads()

    @property
    def checks(self) -> Sequence[Check]:
        return [GROUP_THRESHOLDS]

    def build(self, build: Build) -> Result:
        # Every amount leaves the same groups at the common threshold, and the plain model has no such table.
        for artefact in build.read_all(self.predictions).values():
            if artefact.has("group_thresholds"):
                table = artefact.table("group_thresholds")
                return Result(preview=table.drop(columns="threshold"), checks=[check_group_thresholds(table)])
        return Result(checks=[GROUP_THRESHOLDS.passed("no label has a threshold.")])
