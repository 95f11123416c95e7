"""Columns of yes and no need no threshold. Only the file shows which they are, and a study's splits depend on it."""

from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from haspi_assets.corpora.user_files.scores import holds_only_yes_and_no
from haspi_assets.errors import InputError
from haspi_assets.study_file.arms.scores import ScoresArm
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.sources import TableSource

_known: dict[Hashable, bool] = {}
"""The sensors load every study twice a minute, and should not read its tables each time."""


def with_verdict_rules(study: Study) -> Study:
    """The study, with `negative: [0]` for each column of yes and no whose threshold would be tuned on validation."""
    settings, has_changed = study.model_dump(exclude_unset=True), False
    for name, arm in study.arms.items():
        if isinstance(arm, ScoresArm) and not arm.retunes:
            for label, rule in arm.scores.items():
                is_tuned = arm.thresholds[label] is None and not rule.confidence
                if is_tuned and _holds_verdicts(arm.table_beside(study.corpus), rule.column):
                    settings["arms"][name]["scores"][label]["negative"], has_changed = [0], True
    study = Study.model_validate(settings) if has_changed else study
    if study.is_of_a_log and (tuned := [name for name, arm in study.arms.items() if arm.fitted_on]):
        raise InputError(f"arms.{tuned[0]}: a log has no validation split to tune on. Give the arm's `threshold`.")
    return study


def _holds_verdicts(source: TableSource, column: str) -> bool:
    with suppress(InputError, OSError):  # the run will name what is wrong with the file
        key = (repr(source), column, *((status.st_size, status.st_ctime_ns) for status in map(Path.stat, source.files)))
        if key not in _known:
            _known[key] = holds_only_yes_and_no(source.read([column])[0][column])
        return _known[key]
    return False
