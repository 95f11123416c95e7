"""The checks that tell the state of a whole study: what is stale, and the further checks of its asset `plan`."""

from collections.abc import Hashable
from typing import Any

import dagster as dg

from haspi_assets.pipeline.assets.failures import LAST_RUN
from haspi_assets.pipeline.assets.metadata import RESULTS_STAY, table_metadata
from haspi_assets.pipeline.assets.outputs import OUTPUTS, with_outputs
from haspi_assets.pipeline.engine.planner import Planner, Stale
from haspi_assets.pipeline.engine.step import Observed
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.report.headline import broken_requirements
from haspi_assets.sections import slug
from haspi_assets.study_file.schema import Study
from haspi_assets.text import printable
from warehouse.home import Home

UP_TO_DATE, REQUIREMENTS_HOLD, FOLLOWS_FILE = "up_to_date", "requirements_hold", "follows_study_file"
RELOAD = "Choose Reload definitions on the page Lineage or Deployment."
Fields = dict[str, Any]
"""For an AssetCheckResult or an AssetCheckEvaluation."""


def plan_key(study: str) -> dg.AssetKey:
    return dg.AssetKey([slug(study), "plan"])


def asset_keys(study: Study) -> list[dg.AssetKey]:
    """Of all that can be materialized."""
    built = [dg.AssetKey(step.place.key) for step in steps_of(study) if not isinstance(step, Observed)]
    return [*built, *(output.key(study.name) for output in OUTPUTS), plan_key(study.name)]


def check_specs(study: Study) -> list[dg.AssetCheckSpec]:
    plan = plan_key(study.name)
    freshness = f"Whether `haspi-assets plan` finds it fresh. Materialize {plan.path[0]}/plan to build what is stale."
    of_plan = {
        LAST_RUN.name: "Whether the study's last run finished.",
        REQUIREMENTS_HOLD: "Whether the published results keep every requirement of the study.",
        FOLLOWS_FILE: "Whether this graph has the assets, partitions and checks that the study's file has now.",
    }
    return [
        *(dg.AssetCheckSpec(UP_TO_DATE, asset=key, description=freshness) for key in asset_keys(study)),
        *(dg.AssetCheckSpec(name, asset=plan, description=description) for name, description in of_plan.items()),
    ]


def _fields(name: str, severity: str, problem: str | None, advice: str, **metadata: Any) -> Fields:
    told = {"why": printable(problem), "what to do": advice} if problem else {}
    return {
        "check_name": name,
        "passed": not problem,
        "severity": dg.AssetCheckSeverity(severity),
        "metadata": told | metadata,
    }


def stale_by_asset(planner: Planner) -> dict[dg.AssetKey, list[Stale]]:
    """The asset `plan` has them all."""
    stale = with_outputs(planner, [Stale(str(cell), why, cell) for cell, why in planner.stale().items()])
    by_asset: dict[dg.AssetKey, list[Stale]] = {key: [] for key in asset_keys(planner.study)}
    for item in stale:
        by_asset[dg.AssetKey(item.cell.step.place.key if item.cell else item.name.split("/"))].append(item)
    return by_asset | {plan_key(planner.study.name): stale}


def up_to_date(stale: list[Stale], study: str) -> Fields:
    rows = [{"why": item.why, "cell": item.name} for item in stale]
    advice = f"Materialize {slug(study)}/plan to build exactly the stale cells. {RESULTS_STAY}"
    listing = {"stale cells": len(rows)} | ({"which, and why": table_metadata(rows)} if rows else {})
    return _fields(UP_TO_DATE, "WARN", stale[0].why if stale else None, advice, **listing)


def not_known_to_be_fresh(cause: str, advice: str) -> Fields:
    return _fields(UP_TO_DATE, "WARN", cause, f"{advice} {RESULTS_STAY}", **{"stale cells": "not known"})


def last_run(home: Home, study: str) -> Fields:
    failure = home.read_record(study, "failure")
    problem = failure.get("error", "A check failed.") if failure else None  # earlier releases kept no message
    advice = f"Fix that, and materialize {slug(study)}/plan."
    if home.read_record(study, "watched"):  # the sensor re-runs only a study that has results
        advice += f" A corrected data file is picked up by itself. {RESULTS_STAY}"
    return _fields(LAST_RUN.name, "ERROR", problem, advice)


def requirements_hold(home: Home, study: str) -> Fields:
    broken, required = broken_requirements(home, study), home.read_record(study, "manifest").get("requirements", 0)
    advice = f"Read the asset {slug(study)}/report. These results are published, and break the requirement."
    return _fields(REQUIREMENTS_HOLD, "ERROR", " ".join(broken), advice, requirements=required, broken=len(broken))


def _shape(study: Study) -> dict[str, Hashable]:
    """All that Dagster's definitions hold of each asset."""
    return {
        step.name: (
            (step.place.seeds, step.place.strengths, step.place.folds, step.description),
            tuple((check.name, check.severity, check.expected) for check in step.checks),
            tuple(read.name for read in step.upstream()),
        )
        for step in steps_of(study)
    }


def follows_file(loaded: Study, current: Study) -> Fields:
    """`loaded` is the study as it was when Dagster's definitions were loaded."""
    then, now = _shape(loaded), _shape(current)
    differing = {
        "New": [name for name in now if name not in then],
        "Gone": [name for name in then if name not in now],
        "Changed": [name for name in now if name in then and now[name] != then[name]],
    }
    listed = [
        f"{title}: {', '.join(names[:10])}{', …' * (len(names) > 10)}." for title, names in differing.items() if names
    ]
    problem = " ".join(["The study has changed since this graph was loaded.", *listed]) if listed else None
    return _fields(FOLLOWS_FILE, "WARN", problem, f"{RELOAD} Materializing the plan builds all of it even before.")


def cannot_follow_file(cause: str) -> Fields:
    return _fields(FOLLOWS_FILE, "WARN", cause, f"Fix that. The UI builds nothing until then. {RESULTS_STAY}")
