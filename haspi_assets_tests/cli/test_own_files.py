"""`init`, `audit`, classes and limits."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import equalized_odds_difference

from haspi_assets import limits, load_study
from haspi_assets.pipeline.assets.planning import planner_for
from haspi_assets_tests.support import TINY, comments, scalar, sql, write_study
from warehouse.home import Home

DRAW = np.random.default_rng(0)
TABLE = pd.DataFrame({"y": DRAW.integers(2, size=200), "p": DRAW.random(200), "g": DRAW.choice(["a", "b"], 200)})
AUDIT = ["audit", "t.csv", "--truth", "y", "--predicted", "p", "--group", "g"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def positives(study):
    labels = planner_for(load_study(study), Home.at("home")).corpus.labels
    return (labels["value"] == "1").groupby(labels["label"]).sum().to_dict()


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, []),
        (TABLE.assign(p=np.where(TABLE["p"] >= 0.5, "yes", "NO")), []),
        (TABLE.assign(p=100 * TABLE["p"]), ["--threshold", 50]),
        (
            TABLE.assign(y=np.where(TABLE["y"], "hate", "fine"), p=np.where(TABLE["p"] >= 0.5, "Hate", "fine")),
            ["--positive", "hate"],
        ),
    ],
)
def test_audit_equals_fairlearn(cli, table, options):
    table.to_csv("t.csv", index=False)
    assert cli(*AUDIT, *options).status == 0
    found = scalar(
        "haspi-home", "SELECT value FROM fairness WHERE study = 't-audit' AND metric = 'eod' AND group_name = 'a'"
    )
    assert found == pytest.approx(
        equalized_odds_difference(TABLE["y"], TABLE["p"] >= 0.5, sensitive_features=TABLE["g"])
    )
    assert sql("haspi-home", "FROM checks WHERE NOT passed").empty
    assert "\n0 built" in cli("run", "t-audit").out


def test_audit_reads_positive_in_both_yes_no_columns(cli):
    TABLE.assign(p=(TABLE["p"] >= 0.2).astype(int)).to_csv("t.csv", index=False)
    assert cli(*AUDIT, "--positive", 0).status == 0
    recall = scalar("haspi-home", "SELECT value FROM performance WHERE metric = 'recall'")
    assert recall == pytest.approx((TABLE["p"][TABLE["y"] == 0] < 0.2).mean())


def test_scores_are_not_matched_to_row_numbers_when_the_corpus_has_their_ids(cli, tmp_path):
    table = comments().assign(key=np.arange(240, 0, -1), p=0.5)
    table.to_csv("vendor.csv", index=False)
    arms = {"vendor": {"method": "scores", "path": "vendor.csv", "id": "key", "scores": {"toxic": "p"}, "threshold": 0}}
    stopped = cli("run", write_study(tmp_path, table, arms=arms), "--set", "corpus.id=null")
    assert (stopped.status, "`id: key` under `corpus`" in stopped.err) == (2, True)


def test_audit_takes_classes_and_a_file_with_no_header(cli):
    classes = DRAW.choice(["cat", "dog", "eel"], (2, 200))
    TABLE.assign(y=classes[0], p=classes[1]).to_csv("t.csv", index=False, header=False)
    assert cli(*AUDIT, "--columns", "y,p,g").status == 0
    recall = scalar("haspi-home", "SELECT value FROM performance WHERE metric = 'recall' AND label = 'dog'")
    assert recall == pytest.approx((classes[1][classes[0] == "dog"] == "dog").mean())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(p=TABLE["p"] * 9), "Give their --threshold"),
        (
            TABLE.assign(p=TABLE["p"].astype(str).mask(TABLE.index == 3, "?")),
            "row 5: column 'p' holds '?', not a score",
        ),
        (TABLE.assign(y=np.where(TABLE["y"], "hate", "fine")), "--positive"),
        (TABLE.head(0), "has no rows"),
    ],
)
def test_audit_names_what_is_ambiguous(cli, table, message):
    table.to_csv("t.csv", index=False)
    stopped = cli(*AUDIT)
    assert stopped.status == 2
    assert message in stopped.err


def test_init_writes_a_study_that_plans_and_never_overwrites(cli, tmp_path):
    table = comments().rename(columns={"body": "no: #1"}).assign(kind=np.arange(240) % 3)
    table.to_csv("My Files (é).csv", index=False)
    arguments = [
        "init",
        "My Files (é).csv",
        "--text",
        "no: #1",
        "--label",
        "toxic",
        "--label",
        "kind",
        "--group",
        "team",
    ]
    assert "haspi-assets run My-Files-e.yaml" in cli(*arguments).out
    assert positives("My-Files-e.yaml") == {"toxic": 120, "kind_0": 80, "kind_1": 80, "kind_2": 80}
    assert "linear/fairness" in cli("plan", "My-Files-e.yaml", "--encoder", TINY).out
    (tmp_path / "My-Files-e.yaml").write_text("edited")
    assert cli(*arguments).status == 2
    assert (tmp_path / "My-Files-e.yaml").read_text() == "edited"
    assert "Did you mean 'toxic'" in cli(*arguments[:4], "--label", "toxik", "--out", "new.yaml").err

    table[["no: #1", "toxic"]].to_csv("bare.csv", index=False, header=False)
    assert (
        cli("init", "bare.csv", "--columns", "t,y", "--text", "t", "--label", "y", "--out", "in/here.yaml").status == 0
    )
    assert positives("in/here.yaml") == {"y": 120}


def test_classes_gives_a_label_for_each_class_however_it_is_spelt(tmp_path):
    table = comments().assign(kind=["Hate", "Hate", "HATE ", "rude", "fine", "fine"] * 40)
    study = write_study(tmp_path, table, corpus={"path": "comments.csv", "text": "body", "classes": "kind"})
    assert positives(study) == {"Hate": 120, "fine": 80, "rude": 40}


def test_sizes_past_the_limits_are_refused(cli, tmp_path, monkeypatch):
    study = write_study(tmp_path)
    assert "240 classes" in cli("plan", study, "--set", "corpus.classes=key").err
    monkeypatch.setattr(limits, "ROWS", 239)
    assert "more than 239 rows" in cli("plan", study).err
    with (tmp_path / "comments.csv").open("ab") as file:
        file.truncate(50 * limits.FILE_BYTES)  # sparse, and far too long to read within a test
    stopped = cli("run", study)
    assert (stopped.status, "100.0 GB" in stopped.err) == (2, True)
    (tmp_path / "comments.csv").unlink()
