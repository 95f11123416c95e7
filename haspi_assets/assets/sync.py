"""Showing in the UI what the planner knows: which cells are stale, and why."""

from typing import Any

import dagster as dg

from haspi_assets.assets.metadata import table_metadata
from haspi_assets.assets.outputs import OUTPUTS, with_outputs
from haspi_assets.engine.planner import Planner, Stale
from haspi_assets.engine.step import Observed
from haspi_assets.sections import slug
from haspi_assets.text import printable

UP_TO_DATE = "up_to_date"


def plan_key(study: str) -> dg.AssetKey:
    return dg.AssetKey([slug(study), "plan"])


def up_to_date_spec(key: dg.AssetKey) -> dg.AssetCheckSpec:
    description = f"Whether `haspi-assets plan` finds it fresh. Materialize {key.path[0]}/plan to build what is stale."
    return dg.AssetCheckSpec(UP_TO_DATE, asset=key, description=description)


def stale_by_asset(planner: Planner) -> dict[dg.AssetKey, list[Stale]]:
    """The asset `plan` has them all."""
    name = planner.study.name
    stale = with_outputs(planner, [Stale(str(cell), why, cell) for cell, why in planner.stale().items()])
    keys = [dg.AssetKey(step.place.key) for step in planner.steps if not isinstance(step, Observed)]
    by_asset: dict[dg.AssetKey, list[Stale]] = {key: [] for key in (*keys, *(output.key(name) for output in OUTPUTS))}
    for item in stale:
        by_asset[dg.AssetKey(item.cell.step.place.key if item.cell else item.name.split("/"))].append(item)
    return by_asset | {plan_key(name): stale}


def state_fields(stale: list[Stale], study: str) -> dict[str, Any]:
    """For an AssetCheckResult or an AssetCheckEvaluation."""
    rows = [{"why": item.why, "cell": item.name} for item in stale]
    metadata: dict[str, Any] = {"stale cells": len(rows)} | ({"which, and why": table_metadata(rows)} if rows else {})
    advice = f"Stale. Materialize {slug(study)}/plan to build exactly the stale cells."
    return {
        "check_name": UP_TO_DATE,
        "passed": not rows,
        "severity": dg.AssetCheckSeverity.WARN,
        "description": advice if rows else "Up to date.",
        "metadata": metadata | ({"why": printable(rows[0]["why"])} if rows else {}),
    }


def show_plan(planner: Planner, instance: dg.DagsterInstance, *, only_stale: bool = False) -> int:
    """Bring each asset's check, and the list on the asset `plan`, in line. Returns how many cells are stale.

    `only_stale` leaves it to the sensor to say so of fresh assets that were never checked.
    """
    by_asset = stale_by_asset(planner)
    _show(instance, by_asset, planner.study.name, only_stale)
    return len(by_asset[plan_key(planner.study.name)])


def show_failure(instance: dg.DagsterInstance, study: str, error: Exception) -> None:
    """For a study that cannot be planned, of which nothing is known to be fresh."""
    _show(instance, {plan_key(study): [Stale("the whole study", str(error))]}, study, False)


def _show(instance: dg.DagsterInstance, by_asset: dict[dg.AssetKey, list[Stale]], study: str, only_stale: bool) -> None:
    checks = {key: dg.AssetCheckKey(key, UP_TO_DATE) for key in by_asset}
    latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(checks.values()))
    for key, stale in by_asset.items():
        now = dg.AssetCheckEvaluation(key, **state_fields(stale, study))
        last = record.evaluation if (record := latest.get(checks[key])) else None
        if getattr(last, "metadata", None) == now.metadata or (only_stale and not last and not stale):
            continue
        instance.report_runless_asset_event(now)
        if key == plan_key(study):
            instance.report_runless_asset_event(dg.AssetObservation(key, now.description, now.metadata))
