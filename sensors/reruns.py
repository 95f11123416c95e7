"""A sensor and a schedule that start one job for each study whose encoder or corpus has changed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import dagster as dg

from resources.instance import release_dead_runs

ATTEMPTS = 3
STUDY_TAG, CHANGE_TAG, STARTED_BY_TAG = "haspi/study", "haspi/change", "haspi/started_by"
_UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


@dataclass(frozen=True)
class ChangeCheck:
    """The result of checking one study for changes."""

    study: str
    reason: str
    change: str | None = None
    """Names this one change, so that its attempts can be counted. None if there is nothing to start."""


Look = Callable[[], Iterable[ChangeCheck]]


def _objection(instance: dg.DagsterInstance, check: ChangeCheck) -> str | None:
    """Why no run should start for this check, or None if one should."""
    if check.change is None:
        return check.reason
    if instance.get_runs_count(dg.RunsFilter(tags={STUDY_TAG: check.study}, statuses=_UNDER_WAY)):
        return "a run is under way"
    earlier = instance.get_runs(dg.RunsFilter(tags={CHANGE_TAG: check.change}))
    if any(run.status == dg.DagsterRunStatus.CANCELED for run in earlier):
        return "its re-run was cancelled, and waits for another change or a run by hand"
    if len(earlier) >= ATTEMPTS:
        return f"its re-run failed {ATTEMPTS} times, and waits for another change or a run by hand"
    return None


def _requests(instance: dg.DagsterInstance, look: Look, started_by: str) -> Iterator[dg.RunRequest | dg.SkipReason]:
    release_dead_runs(instance)
    skipped = []
    started = False
    for check in look():
        if objection := _objection(instance, check):
            skipped.append(f"{check.study}: {objection}")
        else:
            started = True
            # No run key: Dagster would take the second A of A → B → A for a repeat.
            tags = {STUDY_TAG: check.study, CHANGE_TAG: str(check.change), STARTED_BY_TAG: started_by}
            yield dg.RunRequest(tags=tags | {"haspi/reason": check.reason})
    if not started:
        yield dg.SkipReason("; ".join(skipped) or "No study has been run in this home.")


def rerun_sensor(job: dg.JobDefinition, look: Look, seconds: int) -> dg.SensorDefinition:
    @dg.sensor(job=job, minimum_interval_seconds=seconds, default_status=dg.DefaultSensorStatus.RUNNING)
    def changed_sources(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Rebuilds what depends on an encoder or a corpus file that has changed since a study was last run."""
        yield from _requests(context.instance, look, "the sensor")

    return changed_sources


def nightly_schedule(job: dg.JobDefinition, look: Look) -> dg.ScheduleDefinition:
    @dg.schedule(job=job, cron_schedule="0 3 * * *", default_status=dg.DefaultScheduleStatus.RUNNING)
    def nightly(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Rebuilds what depends on a changed source, at 03:00 UTC. Stop the sensor to have re-runs at night only."""
        yield from _requests(context.instance, look, "the schedule")

    return nightly
