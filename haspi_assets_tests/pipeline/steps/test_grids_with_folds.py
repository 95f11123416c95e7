"""Choosing a strength under cross-validation."""

import json

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from haspi_assets import load_classifier, load_study, run_study
from haspi_assets.definitions import definitions_of
from haspi_assets.pipeline.assets.factory import study_assets
from haspi_assets.pipeline.assets.planning import plan, planner_for
from haspi_assets.pipeline.assets.sync import StudyState
from haspi_assets.pipeline.engine.building import build_cell
from haspi_assets.pipeline.engine.step import Cell
from haspi_assets.progress import silent
from haspi_assets.serving.published import find_model
from haspi_assets_tests.support import comments, write_study
from resources.instance import open_instance
from warehouse.home import Home

SELECT = {"minimise": "fpr_gap", "f1_within": 0.2}
CORPUS = {"path": "comments.csv", "text": "body", "labels": ["toxic"], "id": "key"}


def posts():
    """Synthetic. Posts of the north score too high, except in part 1, where the plain model makes no mistake."""
    draw = np.random.default_rng(0)
    part, team, toxic = np.arange(900) % 3, draw.choice(["north", "south"], 900), draw.integers(0, 2, 900)
    score = 0.4 * draw.random(900) + np.where(part == 1, 0.5 * toxic, 0.25 * toxic + 0.15 * (team == "north"))
    return pd.DataFrame({"key": range(900), "part": part, "team": team, "toxic": toxic, "score": score.round(4)})


def write(folder, table, amounts=(0.5, 1)):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "posts.csv", index=False)
    plain = {"method": "scores", "path": "posts.csv", "scores": {"toxic": "score"}}
    cuts = {"intervention": "group_thresholds", "parity": "fpr_gap", "amounts": amounts, "select": SELECT}
    study = {
        "name": "posts",
        "corpus": {"path": "posts.csv", "labels": ["toxic"], "id": "key"},
        "groups": {"team": {"column": "team"}},
        "folds": {"count": 3, "column": "part"},
        "fairness": {"draws": 100},
        "arms": {"plain": plain, "cuts": plain | cuts},
        "require": [{"arm": "cuts", "metric": "f1", "min": 0.1}],
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def frontiers(folder, table):
    """Each fold's frontier, with only the cells built that come before it."""
    planner = planner_for(load_study(write(folder, table)), Home.at(folder / "home"), "cpu", ["cuts"])
    found = {}
    for cell in planner.cells:
        artefact = build_cell(planner, cell, silent)
        if cell.step.selects:
            found[cell.fold] = artefact.table("frontier")
        if len(found) == 3:
            break
    return found


@pytest.mark.slow
def test_a_folds_choice_does_not_depend_on_its_test_labels(tmp_path):
    table = posts()
    flipped = table.assign(toxic=table["toxic"].where(table["part"] != 0, 1 - table["toxic"]))
    before, after = frontiers(tmp_path / "before", table), frontiers(tmp_path / "after", flipped)
    pd.testing.assert_frame_equal(before[0], after[0])
    assert not before[2].equals(after[2])  # part 0 is the validation fold of fold 2


@pytest.mark.slow
def test_each_folds_winner_is_pooled_served_and_shown(tmp_path):
    home, table = Home.at(tmp_path / "home"), posts()
    run = run_study(write(tmp_path, table), home=home.path)
    winners = run.sql("SELECT strength FROM frontier WHERE selected ORDER BY fold")["strength"].tolist()
    assert winners[0] == 0 < min(winners[1:])
    assert [find_model(home, "posts", "cuts", fold=fold)["strength"] for fold in range(3)] == winners

    rows = run.sql("FROM predictions WHERE arm = 'cuts' AND split = 'test' AND selected").astype({"doc_id": int})
    assert sorted(rows["doc_id"]) == list(range(900))
    assert rows["strength"].tolist() == [winners[fold] for fold in rows["fold"]]
    rates = rows.merge(table, left_on="doc_id", right_on="key").query("toxic == 0").groupby("team")["predicted"].mean()
    gap = run.sql("FROM disparities WHERE arm = 'cuts' AND metric = 'fpr_gap' AND group_name = 'north'")
    assert gap["signed_gap"].item() == pytest.approx(rates["north"] - rates["south"])
    f1 = run.sql(
        "SELECT avg(value) FROM performance WHERE arm = 'cuts' AND selected AND split = 'test' AND metric = 'f1'"
    )
    assert run.sql("FROM requirements")["tested_value"].item() == pytest.approx(f1.iloc[0, 0])
    sentences = run.sql("FROM findings WHERE kind LIKE '%selected'").set_index("kind")["sentence"]
    assert "in 1 of 3 folds" in sentences["plain_selected"]
    assert "in 2 of 3 folds" in sentences["selected"]
    assert any("Means over 3 folds" in page.read_text() for page in home.path.rglob("*.html"))

    study = load_study(write(tmp_path, table, amounts=[0.25, 0.5, 1]))
    key = dg.AssetKey(["posts", "no_encoder", "cuts", "predictions"])
    with open_instance(home) as instance:
        assert instance.get_materialized_partitions(key) == {"0", "1", "2"}
        job = definitions_of(home).resolve_implicit_global_asset_job_def()
        assert job.execute_in_process(instance=instance, asset_selection=[key], partition_key="1").success
        shown = instance.get_latest_materialization_event(key).asset_materialization
    assert [record.data["strength"] for record in shown.metadata["grid"].records] == ["0", "0.25", "0.5", "1"]
    planned = [entry.cell for entry in plan(planner_for(study, home)) if entry.name.startswith(key.to_user_string())]
    for cells in (planned, [entry.cell for entry in StudyState.of(home, "posts", study).stale[key]]):
        assert [(cell.strength, cell.fold) for cell in cells] == [(0.25, 0), (0.25, 2)]


def test_a_seeded_grid_is_partitioned_by_seed_and_fold(tmp_path):
    arms = {"scm": {"method": "finetune", "pairs": "scm", "lambdas": [0.1, 1]}}
    study = load_study(write_study(tmp_path, corpus=CORPUS, arms=arms, folds=3, seeds=[1, 2]))
    assets = [asset for asset in study_assets(study) if isinstance(asset, dg.AssetsDefinition)]
    partitions = {asset.key.path[-1]: asset.partitions_def for asset in assets}
    assert partitions["checkpoint"] == partitions["selection"]
    assert set(partitions["checkpoint"].get_partition_keys()) == {f"{k}|{seed}" for k in range(3) for seed in (1, 2)}
    [step] = (step for step in planner_for(study, Home.at(tmp_path / "home")).steps if step.is_model)
    assert step.cells_in("2|1") == [Cell(step, 1, strength, 2) for strength in (0.1, 1)]


@pytest.mark.slow
def test_trained_grids_explain_and_serve_each_folds_winner(tmp_path):
    arms = {
        "erased": {"method": "frozen", "components": 4, "intervention": "leace", "axis": "team", "amounts": [1]},
        "scm": {"method": "finetune", "epochs": 1, "pairs": ["kind/cruel"], "lambdas": [0.1, 1]},
    }
    settings = {"corpus": CORPUS, "arms": arms, "folds": 3, "seeds": [1], "explain": {"documents": 9}}
    run = run_study(write_study(tmp_path, comments(150), **settings), home=tmp_path / "home")
    assert run.sql("SELECT count(*) FROM models WHERE selected").iloc[0, 0] == 6
    assert (
        run.sql("SELECT count(DISTINCT model_id) FROM explanations WHERE selected AND arm = 'erased'").iloc[0, 0] == 3
    )
    for arm in arms:
        rows = run.sql(
            "FROM predictions AS p JOIN documents USING (study, doc_id) "
            f"WHERE arm = '{arm}' AND selected AND p.fold = 2 AND p.split = 'test'"
        )
        served = load_classifier("comments", arm, fold=2, home=tmp_path / "home").score(rows["text"])
        np.testing.assert_allclose(served["toxic"], rows["score"], atol=1e-3)
