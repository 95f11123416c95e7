"""What a release offered is still offered, and what it stored still opens. make.py wrote the files beside this one."""

import re
import shutil
import tarfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from haspi_assets import load_classifier, run_study
from haspi_assets.definitions import definitions_of
from haspi_assets_tests.release.surface import surface
from haspi_assets_tests.support import sql
from warehouse.home import Home

HERE = Path(__file__).parent
UNCHANGED = {
    "documents": "study, doc_id, split, text, cluster",
    "labels": "*",
    "memberships": "*",
    "models": "model_id, fingerprint",
    "thresholds": "*",
    "predictions": "*",
    "attributions": "*",
    "performance WHERE metric NOT IN ('accuracy', 'ece', 'brier')": "model_id, split, label, metric, value",
    "faithfulness": "model_id, split, explainer, removal, top_fraction, axis, group_name, metric, value",
    "fairness WHERE metric NOT IN ('mean_fpr_gap', 'mean_tpr_gap')": (
        "model_id, split, label, axis, group_name, metric, value"
    ),
    "changes WHERE cause = 'setting'": "model_id, metric, group_name, old_value, new_value",
}
EXPENSIVE = "/(features|token_states|head|checkpoint|model|predictions|attributions|occlusion)( |$)"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The current folder holds a user's inputs, home and exports. Gives a reader of the release's own warehouse."""
    with tarfile.open(HERE / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for record in tmp_path.glob("haspi-home/studies/*/*.json"):
        record.write_text(record.read_text().replace("@FOLDER@", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    with duckdb.connect(shutil.copyfile("haspi-home/warehouse.duckdb", "then.duckdb"), read_only=True) as then:
        yield lambda statement: then.sql(statement).df()


def assert_same_rows(released):
    for rows, columns in UNCHANGED.items():
        statement = f"SELECT {columns} FROM {rows} ORDER BY ALL"
        then = released(statement)
        assert len(then) > 0, rows
        pd.testing.assert_frame_equal(sql("haspi-home", statement)[then.columns], then, obj=rows, atol=1e-5)


def test_every_released_name_is_still_there(released):
    run_study("posts-audit")
    with duckdb.connect("haspi-home/warehouse.duckdb", read_only=True) as connection:
        offered = surface(definitions_of(Home.at()), connection)
    assert sorted(set((HERE / "format_1.txt").read_text().splitlines()) - set(offered)) == []


def test_a_released_home_can_be_read_before_anything_is_run(cli, released):
    assert_same_rows(released)
    for study in ("arms", "folds", "posts-audit"):
        assert cli("report", study).status == 0
    assert "toxic: " in cli("explain", "arms", "she is cruel").out
    assert cli("export", "arms", "--arm", "live").status == 0


def test_running_one_study_keeps_the_others_results_whole(cli, released):
    run_study("posts-audit")
    assert cli("gc").status == 0
    assert_same_rows(released)
    for table in released("SELECT table_name FROM duckdb_columns() WHERE column_name = 'study'")["table_name"].unique():
        count = f"SELECT count(*) AS n FROM {table} WHERE study <> 'posts-audit'"
        assert sql("haspi-home", count)["n"][0] == released(count)["n"][0], table
    assert cli("report", "arms").status == 0


def test_running_again_trains_and_encodes_nothing_and_gives_the_same_scores(released):
    for study in ("arms.yaml", "folds.yaml", "posts-audit"):
        run = run_study(study)
        assert [cell for cell in run.built if re.search(EXPENSIVE, cell)] == []
        assert run.broken == []
    assert_same_rows(released)


@pytest.mark.parametrize("arm", ["linear", "pooled", "scm"])
def test_released_models_and_exports_give_their_stored_scores(released, arm):
    rows = released(f"FROM predictions JOIN documents USING (study, doc_id) WHERE study = 'arms' AND arm = '{arm}'")
    for classifier in (load_classifier(f"arms-{arm}"), load_classifier("arms", arm)):
        np.testing.assert_allclose(classifier.score(rows["text"])["toxic"], rows["score"], atol=1e-4)
