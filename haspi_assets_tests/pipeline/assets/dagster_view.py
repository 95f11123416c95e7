"""A small study beside a UI that is never reloaded unless asked, and what that UI shows by Dagster's own rules."""

import asyncio
import json
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
from dagster._core.loader import LoadingContextForTest

from haspi_assets.definitions import definitions_of
from warehouse.home import Home


def scored_posts(rows=400):
    """Synthetic. The column `old` has more false alarms for the team north."""
    draw = np.random.default_rng(0)
    team, toxic = draw.choice(["north", "south"], rows), draw.integers(0, 2, rows)
    new = 0.45 * toxic + 0.55 * draw.random(rows)
    old = np.where((team == "north") & (toxic == 0), new + 0.25, new)
    return pd.DataFrame({"key": range(rows), "toxic": toxic, "team": team, "old": old, "new": new, "age": 30}).round(3)


def age_at_most(years):
    return {"type": "expect_column_values_to_be_between", "kwargs": {"column": "age", "max_value": years}}


def write_scores_study(*, threshold=0.5, expectations=None, path="study.yaml", **settings):
    arm = {"method": "scores", "path": "posts.csv"}
    study = {
        "name": "posts",
        "corpus": {"path": "posts.csv", "labels": ["toxic"], "id": "key"}
        | {"expectations": [age_at_most(99)] if expectations is None else expectations},
        "groups": {"team": {"column": "team"}},
        "fairness": {"draws": 100},
        "arms": {
            "old": arm | {"scores": {"toxic": "old"}, "threshold": threshold},
            "new": arm | {"scores": {"toxic": "new"}, "threshold": 0.5},
        },
    }
    Path(path).write_text(json.dumps(study | settings))


@dataclass
class View:
    instance: dg.DagsterInstance
    definitions: dg.Definitions = field(init=False)

    def __post_init__(self):
        self.reload()

    def reload(self):
        self.definitions = definitions_of(Home.at())

    @property
    def keys(self):
        graph = self.definitions.resolve_asset_graph()
        return [key for key in graph.materializable_asset_keys if key.path[0] == "posts"]

    def materialize(self, *names):
        """With no name, "Materialize all"."""
        keys = [dg.AssetKey(["posts", *name.split("/")]) for name in names] or self.keys
        job = self.definitions.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(instance=self.instance, asset_selection=keys, raise_on_error=False)

    def _evaluate(self, sensor):
        return self.definitions.resolve_sensor_def(sensor).evaluate_tick(
            dg.build_sensor_context(instance=self.instance)
        )

    def look(self):
        self._evaluate("stale_cells")

    def rerun(self):
        """The run that the sensor starts, or why it starts none."""
        if not (tick := self._evaluate("changed_sources")).run_requests:
            return tick.skip_message
        job = self.definitions.resolve_job_def("rerun_study")
        return job.execute_in_process(instance=self.instance, tags=tick.run_requests[0].tags, raise_on_error=False)

    def checks(self):
        """By asset and check, the evaluation. None reads "Not evaluated"."""
        keys = [key for key in self.definitions.resolve_asset_graph().asset_check_keys if key.asset_key in self.keys]
        latest, context = (
            self.instance.event_log_storage.get_latest_asset_check_execution_by_key(keys),
            LoadingContextForTest(self.instance),
        )

        async def visible():
            return {
                key: own.evaluation for key, own in latest.items() if await own.targets_latest_materialization(context)
            }

        found = {key: own for key, own in asyncio.run(visible()).items() if isinstance(own, dg.AssetCheckEvaluation)}
        return {("/".join(key.asset_key.path[1:]), key.name): found.get(key) for key in keys}

    def failing(self):
        """Those that fail or are not evaluated, with their metadata as plain values."""
        return {
            key: shown and {name: value.value for name, value in shown.metadata.items()}
            for key, shown in self.checks().items()
            if not (shown and shown.passed)
        }

    def materialization(self, name):
        event = self.instance.get_latest_materialization_event(dg.AssetKey(["posts", *name.split("/")]))
        return event and event.asset_materialization

    def overview(self):
        return {name: shown.value for name, shown in self.materialization("plan").metadata.items()}

    def log_of(self, result):
        return " ".join(
            entry.user_message
            + str(getattr(entry.dagster_event and entry.dagster_event.event_specific_data, "error", ""))
            for entry in self.instance.all_logs(result.run_id)
        )
