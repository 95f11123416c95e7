"""Groups with too few validation documents for a threshold of their own."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from haspi_assets import load_study, run_study
from haspi_assets.models.fixes.interventions import INTERVENTIONS
from haspi_assets.pipeline.assets.planning import planner_for
from warehouse.home import Home


@pytest.fixture
def study(tmp_path):
    """Synthetic. In each split, `lopsided` has 60 posts of which two are harmless, and `tiny` has four posts."""
    team = np.repeat(["large", "", "lopsided", "tiny"], [200, 200, 60, 4])
    toxic = np.where(team == "lopsided", np.arange(464) >= 402, np.arange(464) % 2).astype(int)
    score = 0.3 * toxic + 0.2 * (team == "large") + 0.5 * np.random.default_rng(0).random(464)
    posts = pd.DataFrame({"team": team, "toxic": toxic, "score": score})
    pd.concat(posts.assign(part=part) for part in ("validation", "test")).to_csv(tmp_path / "posts.csv", index=False)
    plain = {"method": "scores", "path": "posts.csv", "scores": {"toxic": "score"}}
    settings = {
        "name": "posts",
        "corpus": {"path": "posts.csv", "labels": ["toxic"], "split": "part"},
        "groups": {"team": {"column": "team"}},
        "fairness": {"draws": 100},
        "arms": {"plain": plain, "cuts": plain | {"intervention": "group_thresholds"}},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(settings))
    return tmp_path / "study.yaml"


def test_such_groups_keep_the_common_threshold_and_are_named(study):
    run = run_study(study, home=study.with_name("home"))
    common = run.sql("FROM thresholds WHERE arm = 'cuts'")["threshold"].item()
    rows = run.sql("FROM group_thresholds").fillna({"group_name": "none"}).set_index("group_name")
    assert rows["n_documents"].to_dict() == {"large": 100, "lopsided": 2, "tiny": 2, "none": 100}
    assert set(rows.index[rows["threshold"] == common]) == set(rows["reason"].dropna().index) == {"lopsided", "tiny"}
    used = "FROM predictions JOIN memberships USING (study, doc_id) WHERE arm = 'cuts' AND group_name <> 'large'"
    assert set(run.sql(used)["threshold"]) == {common}
    [warning] = run.sql("FROM checks WHERE check_name = 'group_thresholds' AND NOT passed")["detail"]
    assert "'lopsided' on toxic (negative validation documents: 2 of the 30 needed); 'tiny'" in warning


def test_the_interventions_version_reaches_only_its_arms_predictions(study, monkeypatch):
    def fingerprints():
        planner = planner_for(load_study(study), Home.at(study.with_name("home")))
        return {cell.step.place.key[-2:]: planner.fingerprint(cell) for cell in planner.cells if cell.step.place.arm}

    now = fingerprints()
    monkeypatch.setitem(INTERVENTIONS, "group_thresholds", replace(INTERVENTIONS["group_thresholds"], version=1))
    changed = {key for key, fingerprint in fingerprints().items() if fingerprint != now[key]}
    assert {arm for arm, _ in changed} == {"cuts"}
    assert ("cuts", "predictions") in changed
    assert ("cuts", "scores") not in changed
