"""A study's own Great Expectations suite."""

import json

import dagster as dg
import pytest

from haspi_assets import load_study
from haspi_assets.definitions import definitions_of
from haspi_assets.pipeline.assets.planning import planner_for
from haspi_assets_tests.support import comments, scalar, sql, write_study
from warehouse.home import Home


def study(folder, suite):
    corpus = {"path": "comments.csv", "text": "body", "labels": ["toxic", "rare"], "split": "part", "id": "key"}
    table = comments().assign(age=lambda rows: (rows.index % 60).where(rows.index != 7, 200))
    table = table.assign(zip="007", count=["", *range(239)])
    return write_study(folder, table, corpus=corpus | {"expectations": suite})


def test_a_saved_suite_warns_and_then_stops_the_run_with_its_failing_rows(cli, workspace):
    import great_expectations as gx

    ages = gx.expectations.ExpectColumnValuesToBeBetween(column="age", min_value=0, max_value=99, severity="warning")
    others = [
        gx.expectations.ExpectColumnValuesToBeUnique(column="key"),
        gx.expectations.ExpectColumnMeanToBeBetween(column="toxic", min_value=0.9, severity="info"),
        gx.expectations.ExpectColumnValuesToNotBeNull(column="team", mostly=0.5),
    ]
    gx.get_context(mode="ephemeral")
    (workspace / "suite.json").write_text(json.dumps(gx.ExpectationSuite("mine", [ages, *others]).to_json_dict()))
    finished = cli("run", study(workspace, "suite.json"))
    assert (finished.status, "fails in 1 of 240 rows (comments.csv, row 9: 200)" in finished.out) == (0, True)
    checks = sql("home", "FROM checks WHERE asset = 'comments/expectations'")
    assert checks[["passed", "severity"]].to_numpy().tolist() == [[False, "warn"], [True, "error"]] * 2
    assert list(checks["failing_rows"][0]) == ["comments.csv, row 9"]
    graph = definitions_of(Home.at("home")).resolve_asset_graph()
    assert (
        dg.AssetCheckKey(dg.AssetKey(["comments", "expectations"]), checks["check_name"][0]) in graph.asset_check_keys
    )

    study(workspace, [{"type": "expect_column_values_to_be_between", "kwargs": {"column": "age", "max_value": 99}}])
    for command in ("plan", "run"):
        stopped = cli(command, "study.yaml", "--set", "arms.linear.d=0.3")
        assert (stopped.status, "row 9: 200" in stopped.err, "/head" in stopped.err) == (2, True, False)
    assert scalar("home", "SELECT count(*) FROM checks WHERE severity = 'error' AND NOT passed") == 1


def test_an_expectation_that_crashes_does_not_pass(cli, workspace):
    stopped = cli(
        "plan",
        study(workspace, [{"type": "expect_column_mean_to_be_between", "kwargs": {"column": "body", "min_value": 0}}]),
    )
    assert (stopped.status, "could not be evaluated" in stopped.err) == (2, True)


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        (
            [{"type": "expect_column_values_to_be_uniq", "kwargs": {"column": "key"}}],
            "'expect_column_values_to_be_unique'?",
        ),
        ([{"type": "expect_column_values_to_be_unique", "kwargs": {"column": "agee"}}], "Did you mean 'age'?"),
        ([{"type": "expect_column_values_to_be_unique", "kwargs": {"column": "key", "most": 1}}], "most"),
        ("gone.json", "there is no file"),
    ],
)
def test_a_wrong_suite_is_refused_before_the_run(cli, tmp_path, suite, message):
    stopped = cli("run", study(tmp_path, suite), "--home", tmp_path / "home")
    assert (stopped.status, message in stopped.err) == (2, True)
    assert not (tmp_path / "home" / "artefacts").exists()


def test_digits_stay_text_for_an_expectation_about_text_and_no_rows_is_no_pass(tmp_path):
    never = {"row_condition": "age > 999", "condition_parser": "pandas"}
    suite = [
        {"type": "expect_column_values_to_not_be_in_set", "kwargs": {"column": "zip", "value_set": ["007"]}},
        {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "count", "regex": r"^\d+$"}},
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "toxic", "value_set": [0, 1]}},
        {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "key"} | never},
        {"type": "expect_column_to_exist", "kwargs": {"column": "absent"}},
    ]
    planner = planner_for(load_study(study(tmp_path, suite)), Home.at(tmp_path / "home"))
    assert [result["passed"] for result in planner.steps[1].checks_ahead(planner)] == [False, True, True, False, False]
