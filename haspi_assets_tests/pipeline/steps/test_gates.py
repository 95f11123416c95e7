"""Requirements fail closed. All tables are synthetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import false_positive_rate_difference

from haspi_assets import run_study
from haspi_assets_tests.support import sql

AUDIT = ["audit", "t.csv", "--truth", "y", "--predicted", "p", "--group", "g"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(island_alarms, *require, **settings):
    """Two equal groups, and an island with no positives."""
    rows = [(name, at % 2, at % 2 ^ (at < 20)) for name in ("north", "south") for at in range(400)]
    rows += [("island", 0, int(at < island_alarms)) for at in range(40)]
    table = pd.DataFrame(rows, columns=["g", "y", "p"]).assign(body="a text", none="", zero=0)
    table.to_csv("t.csv", index=False)
    study = {
        "name": "gate",
        "corpus": {"path": "t.csv", "text": "body", "labels": ["y"]},
        "groups": {"g": {"column": "g"}},
        "arms": {"given": {"method": "scores", "path": "t.csv", "scores": {"y": "p"}, "threshold": 0.5}},
        "require": require,
    }
    Path("study.yaml").write_text(json.dumps(study | settings))
    return "study.yaml"


def outcomes(run):
    return run.sql("SELECT passed, detail FROM checks WHERE check_name = 'requirement' ORDER BY asset")


def test_a_known_half_of_eod_breaks_it_even_where_missing_rows_are_skipped():
    rules = [
        {"metric": metric, "max": 0.1, "missing": way} for metric in ("eod", "worst_eod") for way in ("fail", "skip")
    ]
    run = run_study(
        write(36, *rules, {"no_finding": "harmed", "missing": "skip"}, {"no_finding": "favoured", "missing": "skip"})
    )
    assert outcomes(run)["passed"].tolist() == [False] * 5 + [True]
    assert all("no positives), but its fpr_gap alone makes it at least 0.85" in sentence for sentence in run.broken[:4])
    assert run.sql("SELECT kind FROM findings ORDER BY rank")["kind"][:6].tolist() == ["requirement_broken"] * 5 + [
        "harmed"
    ]


def test_what_cannot_be_computed_breaks_a_requirement_unless_it_is_skipped_aloud(cli):
    rules = [{"metric": "eod", "max": 0.1}, {"metric": "worst_eod", "max": 0.1}, {"no_finding": "harmed"}]
    finished = cli(
        "run", write(2, *rules, *(rule | {"missing": "skip"} for rule in rules), {"metric": "fpr_gap", "max": 0.1})
    )
    assert (finished.status, finished.err.count("the group has no positives")) == (3, 3)
    assert "4 of 7 requirements hold" in finished.out
    assert finished.out.count("1 skipped, and not checked") == 3
    assert sql("haspi-home", "FROM requirements WHERE met IS NULL")["group_name"].tolist() == ["island"] * 3


def test_an_empty_group_an_empty_axis_a_constant_verdict_and_a_missing_table_all_break():
    given = {"method": "scores", "path": "t.csv", "threshold": 0.5}
    arms = {"given": given | {"scores": {"y": "p"}}, "constant": given | {"scores": {"y": "zero"}}}
    groups = {"g": {"column": "g"}, "words": {"keywords": ["absent"]}, "blank": {"column": "none"}}
    limit = {"arm": "given", "metric": "fpr_gap", "max": 1}
    rules = {
        "all 3 rows hold": limit | {"axis": "G"},
        "the group has no documents": limit | {"axis": "words"},
        "no document is in a group of this axis": limit | {"metric": "mean_dpd"},
        "constant model": limit | {"arm": "constant", "axis": "g"},
        "every row was skipped": limit | {"arm": "constant", "axis": "g", "missing": "skip"},
        "no row matches": {"metric": "flip_rate", "max": 1},
        "cannot be tested": {"no_finding": "worsened", "axis": "g"},
    }
    found = outcomes(run_study(write(2, *rules.values(), arms=arms, groups=groups)))
    assert found["passed"].tolist() == [True] + [False] * 6
    assert [words for words, detail in zip(rules, found["detail"], strict=True) if words not in detail] == []


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ({"metric": "fpr_gaps"}, "'fpr_gap'"),
        ({"arm": "givn"}, "'given'"),
        ({"label": "yy"}, "'y'"),
        ({"axis": "gg"}, "'g'"),
        ({"split": "tests"}, "'test'"),
    ],
)
def test_an_unknown_name_is_refused_before_anything_is_built(cli, rule, advice):
    stopped = cli("run", write(2, {"metric": "dpd", "max": 1} | rule))
    assert (stopped.status, f"Did you mean {advice}?" in stopped.err) == (2, True)
    assert not Path("haspi-home/artefacts").exists()


def test_so_is_an_unknown_class(cli):
    corpus = {"path": "t.csv", "classes": "g"}
    arms = {"given": {"method": "scores", "path": "t.csv", "scores": {"north": "p"}, "threshold": 0.5}}
    stopped = cli("run", write(2, {"metric": "f1", "min": 0, "label": "nrth"}, corpus=corpus, arms=arms))
    assert (stopped.status, "Did you mean 'north'?" in stopped.err) == (2, True)
    assert not Path("haspi-home/artefacts").exists()


def test_audit_takes_requirements(cli):
    write(36)
    assert cli(*AUDIT, "--require", "f1>=0.5", "--require", "fpr_gap <= 0.9").status == 0
    stopped = cli(*AUDIT, "--require", "fpr_gap<=0.1", "--require", "no_finding=harmed", "--require", "f1>=0.5")
    assert (stopped.status, "1 of 3 requirements hold" in stopped.out) == (3, True)
    assert "Harmed: ‘predictions’ has more false alarms on y for “island”" in stopped.out
    for wrong in ("fpr_gap<0.1", "fpr_gap<=lots", "fpr_gap<=10", "fpr<=0.1", "{metric: eod, max: 1, axis: h}"):
        assert cli(*AUDIT, "--require", wrong).status == 2


def test_with_folds_a_requirement_tests_the_pooled_gap():
    write(2, {"metric": "fpr_gap", "max": 0.08}, folds=8)
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"g": draw.choice(["a", "b"], 480), "y": draw.random(480) < 0.4, "p": draw.random(480) < 0.5})
    table.assign(body="a text").to_csv("t.csv")
    run = run_study("study.yaml")
    pooled = false_positive_rate_difference(table["y"], table["p"], sensitive_features=table["g"])
    assert run.sql("FROM requirements")["tested_value"].tolist() == pytest.approx([pooled] * 2)
    assert run.sql("SELECT avg(value) FROM fairness WHERE metric = 'fpr_gap'").iloc[0, 0] > 0.08 > pooled
    assert run.broken == []


def test_a_summary_does_not_hide_a_rare_label_or_a_small_group():
    rules = [{"metric": "worst_eod", "max": 0.1, "axis": axis} for axis in ("g", "h")]
    rules += [
        {"metric": "mean_fpr_gap", "max": 0.1, "axis": "g"},
        {"metric": "di", "max": 2, "label": "rare", "axis": "g", "missing": "skip"},
    ]
    rules += [{"metric": "dpd", "max": 1, "axis": "g", "group": "b", "label": "y"}]
    arms = {"given": {"method": "scores", "path": "t.csv", "scores": {"y": "p", "rare": "q"}, "threshold": 0.5}}
    groups = {name: {"column": name} for name in "gh"}
    write(0, *rules, arms=arms, groups=groups, corpus={"path": "t.csv", "labels": ["y", "rare"]})
    row = np.arange(2000)
    table = pd.DataFrame({"g": np.where(row % 4 < 2, "a", "b"), "h": np.where(row < 28, "few", ""), "y": row % 2})
    table.assign(rare=row > 1980, p=(row % 2 == 1) | (row < 28), q=row % 4 >= 2).to_csv("t.csv")
    run = run_study("study.yaml")
    assert outcomes(run)["passed"].tolist() == [False] * 4 + [True]
    assert "a small group, but at least" in run.broken[1]
    assert "so it is infinite" in run.broken[3]
