"""What Dagster is told matches what the planner knows."""

import dagster as dg
import pytest

from haspi_assets import CellError
from haspi_assets.definitions import definitions_of
from haspi_assets_tests.support import assert_same_tables, scalar, tables, write_study
from resources.instance import open_instance
from warehouse.home import Home

EDITED = {"linear": {"method": "frozen", "d": 0.3}}


@pytest.fixture
def instance(cli, workspace):
    assert cli("run", "study.yaml").status == 0
    with open_instance(Home.at("home")) as opened:
        yield opened


def materialise(instance, name):
    job = definitions_of(Home.at("home")).resolve_implicit_global_asset_job_def()
    return job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(["comments", name])])


def shown(instance):
    """After a tick of the sensor: the assets whose check fails, with its metadata."""
    definitions = definitions_of(Home.at("home"))
    definitions.resolve_sensor_def("stale_cells").evaluate_tick(dg.build_sensor_context(instance=instance))
    keys = [key for key in definitions.resolve_asset_graph().asset_check_keys if key.name == "up_to_date"]
    latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return {
        key.asset_key.to_user_string(): own.evaluation.metadata
        for key, own in latest.items()
        if not own.evaluation.passed
    }


@pytest.mark.slow
def test_an_edit_shows_as_plan_has_it_and_one_action_builds_exactly_that(cli, workspace, instance):
    assert shown(instance) == {}
    write_study(workspace, arms=EDITED)
    planned = {line.split()[0] for line in cli("plan", "study.yaml").out.splitlines() if line.startswith("comments/")}
    stale = shown(instance)
    assert set(stale) == planned | {"comments/plan"}
    rows = [record.data for record in stale["comments/plan"]["which, and why"].records]
    assert ({row["cell"] for row in rows}, rows[0]["why"]) == (planned, "setting changed: d")

    assert materialise(instance, "plan").success
    run = instance.get_runs(limit=1)[0]
    assert (run.job_name, run.tags["haspi/started_by"]) == ("__ASSET_JOB", "the UI")
    events = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    assert {event.asset_materialization.asset_key.to_user_string() for event in events} == planned | {"comments/plan"}
    assert shown(instance) == {}
    (workspace / "study.yaml").write_text("name: [")
    assert "not valid YAML" in shown(instance)["comments/plan"]["why"].text


@pytest.mark.parametrize("edit", [{"arms": EDITED}, {"arms": {"renamed": EDITED["linear"]}}])
def test_publishing_alone_never_drops_results(workspace, instance, edit):
    before = tables("home")
    write_study(workspace, **edit)
    with pytest.raises(CellError, match=r"Not published.*Materialize comments/plan.*/head"):
        materialise(instance, "warehouse")
    assert_same_tables(tables("home"), before)


def test_a_run_of_other_arms_says_which_results_it_withdraws(cli, workspace):
    write_study(workspace, arms=EDITED | {"same": {"method": "frozen"}})
    finished = cli("run", "study.yaml", "--arm", "same")
    assert "No longer published, as out of date or gone from the study: the arm linear." in finished.out
    lacking = "SELECT string_agg(arm) FROM findings WHERE sentence LIKE '{} of % are not built%'"
    assert scalar("home", lacking.format("Results")) == "linear"
    assert scalar("home", lacking.format("Some results")) == "same"  # its comparison with linear


@pytest.mark.slow
def test_no_asset_shows_a_removed_seed(cli, workspace, instance):
    def latest_partitions():
        """Of the partitioned assets' last materializations, and of their checks' last evaluations."""
        graph = definitions_of(Home.at("home")).resolve_asset_graph()
        keys = [
            key
            for key in graph.materializable_asset_keys
            if key.path[0] == "comments" and graph.get(key).is_partitioned
        ]
        materializations = instance.get_latest_materialization_events(keys).values()
        checks = [check for check in graph.asset_check_keys if check.asset_key in keys and check.name != "up_to_date"]
        evaluations = instance.event_log_storage.get_latest_asset_check_execution_by_key(checks).values()
        assert evaluations
        partitions = {event.asset_materialization.partition for event in materializations}
        return partitions | {record.evaluation.partition for record in evaluations}

    def write_seeds(*seeds):
        write_study(workspace, seeds=seeds, finetune={"epochs": 1}, arms={"tuned": {"method": "finetune"}})

    write_seeds(1, 2, 3)
    assert cli("run", "study.yaml").status == 0
    assert latest_partitions() == {"3"}
    write_seeds(1, 2)
    assert cli("run", "study.yaml").status == 0
    assert "3" not in latest_partitions()
    assert shown(instance) == {}

    [kept] = {"1", "2"} - latest_partitions()
    write_seeds(int(kept))
    shown(instance)  # the sensor does it too, before anything is built
    assert latest_partitions() == {kept}
    events = instance.event_log_storage.get_maximum_record_id()
    shown(instance)
    assert instance.event_log_storage.get_maximum_record_id() == events


def test_a_command_is_one_named_run_and_none_where_nothing_is_stale(cli, workspace, instance):
    before = instance.get_runs_count()
    for _ in range(2):
        assert cli("run", "study.yaml", "--set", "fairness.min_positives=5").status == 0
    [run] = instance.get_runs(limit=instance.get_runs_count() - before)
    assert (run.job_name, run.tags["haspi/study"], run.tags["haspi/started_by"]) == (
        "build_comments",
        "comments",
        "the command run",
    )
    assert run.tags["haspi/work"] == "3 of 17 cells: fairness, disparities, findings"
