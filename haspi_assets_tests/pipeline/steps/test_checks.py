"""Each check passes on sound input and fails on the fault that it is for."""

import numpy as np
import pandas as pd
import pytest

from haspi_assets import load_study
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.frozen.mean_head import MeanHeadSolution
from haspi_assets.models.readout import MeanReadout
from haspi_assets.pipeline.assets.planning import planner_for
from haspi_assets.pipeline.steps import data_checks, model_checks
from haspi_assets_tests.support import comments, scalar, sql, write_study
from warehouse.home import Home


def failures(folder, table, **corpus):
    study = load_study(write_study(folder, table), {"corpus": corpus})
    planner = planner_for(study, Home.at(folder / "home"))
    results = planner.steps[0].checks_ahead(planner)
    return {result["check_name"]: result["detail"] for result in results if not result["passed"]}


def edited(row, column, value):
    table = comments().astype(object)
    table.loc[row, column] = value
    return table


def test_a_sound_corpus_passes(tmp_path):
    assert failures(tmp_path, comments()) == {}


@pytest.mark.parametrize(
    ("table", "check", "actual"),
    [
        (comments().head(0), "splits_not_empty", "3 of 3 fail. comments.csv, split train: 0"),
        (comments().query("part != 'test'"), "splits_not_empty", "split test: 0"),
        (edited(7, "toxic", None), "no_nulls", "comments.csv, row 9, label toxic: missing"),
        (edited(7, "toxic", "NULL"), "no_nulls", "row 9"),
        (edited(7, "rare", 2), "label_values", "comments.csv, row 9, label rare: '2'"),
        (edited([7, 200], "body", ["Same text", "same  text"]), "no_leaks", "texts in both test and train: 1"),
        (edited([7, 8], "body", ["", " "]), "no_empty_texts", "test: 2"),
    ],
)
def test_a_faulty_corpus_fails_one_check(tmp_path, table, check, actual):
    [(name, detail)] = failures(tmp_path, table).items()
    assert name == check
    assert detail.startswith("Expected ")
    assert actual in detail


def test_a_cluster_that_the_given_split_divides_is_a_leak(tmp_path):
    assert "clusters in both" in failures(tmp_path, comments(), cluster="team")["no_leaks"]


@pytest.mark.parametrize(("positives", "passed"), [(20, True), (9, False), (35, False)])
def test_positives_per_label(positives, passed):
    assert data_checks.check_positives(pd.DataFrame({"y": np.arange(40) < positives}))["passed"] is passed


@pytest.mark.parametrize(
    ("size", "axis", "passed"), [(50, "x", True), (29, "x", False), (90, "x", False), (50, "y", False)]
)
def test_group_counts(size, axis, passed):
    counts = pd.DataFrame([("test", "x", "a", size, 100 - size)])
    assert data_checks.check_group_counts(counts, [("test", axis)], 30)["passed"] is passed


@pytest.mark.parametrize(
    ("verdicts", "passed"), [([True, False], True), ([False, False], False), ([None, None], False)]
)
def test_thresholds(verdicts, passed):
    predictions = pd.DataFrame({"split": "test", "label": "y", "predicted": pd.array(verdicts, dtype="boolean")})
    assert model_checks.check_thresholds(predictions)["passed"] is passed


def test_a_fold_error_that_is_not_a_number_fails():
    assert not model_checks.check_fold([Decision("y", 0.0)], np.array([np.nan]), np.array([True]))["passed"]


def test_a_wrong_fold_or_wrong_contributions_stop_the_run_with_status_1(cli, workspace, monkeypatch):
    chain, contributions = MeanHeadSolution.chain_scores, MeanReadout.contributions
    with monkeypatch.context() as patch:
        patch.setattr(MeanHeadSolution, "chain_scores", lambda self, features: chain(self, features) + 0.01)
        run = cli("run", "study.yaml", "--set", "arms.linear.d=0.2")
    assert run.status == 1
    assert "fold_error" in run.err
    assert "label toxic: 0.0" in scalar("home", "SELECT detail FROM checks WHERE check_name = 'fold_error'")

    monkeypatch.setattr(MeanReadout, "contributions", lambda *arguments: contributions(*arguments) * 0.9)
    assert cli("run", "study.yaml", "--set", "arms.linear.d=0.2").status == 1
    assert scalar("home", "SELECT check_name FROM checks WHERE severity = 'error' AND NOT passed") == "additivity"


def test_bad_data_exits_2_is_recorded_and_loses_no_results(cli, workspace):
    before = sql("home", "FROM performance ORDER BY ALL")
    write_study(workspace, edited(7, "toxic", None))
    for command in ("plan", "run"):
        stopped = cli(command, "study.yaml")
        assert stopped.status == 2
        assert "comments.csv, row 9" in stopped.err
        assert "Traceback" not in stopped.err
    assert not scalar("home", "SELECT passed FROM checks WHERE check_name = 'no_nulls'")
    pd.testing.assert_frame_equal(sql("home", "FROM performance ORDER BY ALL"), before)

    write_study(workspace)
    assert "1 built" in cli("run", "study.yaml").out
    assert scalar("home", "SELECT passed FROM checks WHERE check_name = 'no_nulls'")
