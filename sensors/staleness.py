"""A sensor that updates which assets the UI shows as stale. It starts no run."""

from collections.abc import Callable, Iterable

import dagster as dg


def staleness_sensor(show: Callable[[dg.DagsterInstance], Iterable[str]], seconds: int) -> dg.SensorDefinition:
    @dg.sensor(minimum_interval_seconds=seconds, default_status=dg.DefaultSensorStatus.RUNNING)
    def stale_cells(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Sets each asset's check `up_to_date` from the study's file as it is now."""
        return dg.SkipReason("; ".join(show(context.instance)) or "No study has been run in this home.")

    return stale_cells
