"""Grids of amounts, the choice by fairness and each kind of fix, as whole studies."""

import random

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from haspi_assets import InputError, load_classifier, load_study, run_study
from haspi_assets.definitions import definitions_of
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets_tests.support import planned, scalar, sql, write_study
from warehouse.home import Home

CORPUS = {"path": "comments.csv", "text": "body", "labels": ["toxic"], "id": "key"}
CORPUS["resplit"] = {"validation": 0.25, "test": 0.25}
SELECT = {"minimise": "fpr_gap", "f1_within": 0.3}


def write(folder, arms, **settings):
    """Synthetic. Posts about the north are mostly toxic, and a third of all posts do not show whether they are."""
    draw, rows = random.Random(0), []
    for number in range(480):
        team = draw.choice(["north", "south"])
        toxic = draw.random() < (0.8 if team == "north" else 0.2)
        word = draw.choice(["cruel", "awful", "there"] if toxic else ["kind", "lovely", "there"])
        rows.append({"key": number, "body": f"The {team} is {word} on day {number}", "toxic": int(toxic), "team": team})
    settings = {"corpus": CORPUS, "groups": {"team": {"column": "team"}}, "explain": {"documents": 4}} | settings
    return write_study(folder, pd.DataFrame(rows), arms=arms, **settings)


@pytest.mark.slow
def test_a_grid_of_amounts_is_chosen_from_on_validation_and_shares_its_models(cli, workspace):
    frozen, leace = {"method": "frozen", "components": 8}, {"intervention": "conditional_leace"}
    arms = {
        "plain": frozen,
        "half": frozen | leace | {"amount": 0.5},
        "grid": frozen | leace | {"amounts": [1, 0.5], "select": SELECT},
        "strict": frozen | {"intervention": "leace", "amounts": [1], "select": {"f1_within": 0}},
        "cuts": frozen | {"intervention": "group_thresholds", "amounts": [0.5, 1]},
        "swapped": frozen | {"intervention": "counterfactual_training", "terms": ["north/south"], "amounts": [1]},
    }
    write(workspace, arms)
    assert cli("run", "study.yaml").status == 0
    assert sql("home", "SELECT count(*) AS n FROM documents GROUP BY split ORDER BY split")["n"].tolist() == [
        120,
        240,
        120,
    ]
    models = sql("home", "FROM models").fillna({"strength": -1}).set_index(["arm", "strength"])
    same = models["fingerprint"]
    assert same["grid", 0] == same["plain", -1] == same["cuts", 1] == same["swapped", 0] != same["swapped", 1]
    assert same["grid", 0.5] == same["half", -1] != same["grid", 1]
    assert models.loc["cuts", "needs_groups"].sort_index().tolist() == [False, True, True]

    frontier = sql("home", "FROM frontier ORDER BY strength").groupby("arm")
    grid = frontier.get_group("grid")
    stored = (
        "SELECT value FROM performance WHERE arm = 'grid' AND split = 'validation' AND metric = 'f1' ORDER BY strength"
    )
    np.testing.assert_allclose(grid["macro_f1"], sql("home", stored)["value"], atol=1e-6)
    assert (winner := grid.query("selected")["strength"].item()) == grid["strength"][grid["gap"].idxmin()] > 0
    for table in ("models", "predictions", "fairness", "explanations"):
        assert scalar("home", f"SELECT DISTINCT strength FROM {table} WHERE arm = 'grid' AND selected") == winner
    for arm in ("cuts", "swapped"):
        assert frontier.get_group(arm)["gap"].is_monotonic_decreasing
        assert frontier.get_group(arm)["gap"].nunique() > 1
    assert "no amount keeps F1" in scalar(
        "home", "SELECT sentence FROM findings WHERE arm = 'strict' AND kind = 'plain_selected'"
    )
    assert scalar("home", "SELECT max(abs(delta)) FROM comparisons WHERE arm = 'strict' AND strength IS NULL") == 0
    text = ["The north is there"]
    assert load_classifier("comments", "strict").score(text).equals(load_classifier("comments", "plain").score(text))

    stale = planned(cli("plan", "study.yaml", "--set", "arms.grid.amounts=[0.25,0.5,1]").out)
    assert {cell for cell in stale if "head" in cell} == {"grid/head lambda=0.25"}
    graph = definitions_of(Home.at("home")).resolve_asset_graph()
    head = graph.get(dg.AssetKey(["comments", "google_bert_uncased_L_2_H_128_A_2", "grid", "head"]))
    assert head.partitions_def.get_partition_keys() == ["0", "0.5", "1"]
    cells = Home.at("home").read_record("comments", "manifest")["cells"]
    [selection] = (cell for cell in cells if cell["asset"].endswith("grid/selection"))
    assert (workspace / "home" / "artefacts" / selection["fingerprint"] / "plot.png").is_file()


@pytest.mark.slow
def test_each_fix_trains_a_learned_head_or_a_checkpoint_that_needs_no_groups(workspace, monkeypatch):
    head, tuned = {"method": "frozen", "head": "attention", "learning_rate": 0.01}, {"method": "finetune"}
    fixes = ("score_penalty", "counterfactual_training")
    arms = {"head": head, "tuned": tuned}
    arms |= {f"head_{fix}": head | {"intervention": fix} for fix in (*fixes, "conditional_leace")}
    arms |= {f"tuned_{fix}": tuned | {"intervention": fix} for fix in fixes}
    arms["pairs"] = tuned | {"pairs": ["kind/cruel"], "lambdas": [0.1], "select": SELECT}
    finetune = {"epochs": 4, "learning_rate": 5e-4, "objective": "chi2", "batch_size": 16}
    study = write(workspace, arms, finetune=finetune, counterfactuals={"team": ["north/south"]}, max_length=40)
    sizes, tokenise = [], Tokeniser.__call__
    monkeypatch.setattr(Tokeniser, "__call__", lambda own, texts: sizes.append(len(texts)) or tokenise(own, texts))
    run = run_study(study)
    assert sizes.count(240) == 2  # the training split once for five checkpoints, and the swapped copies
    harmless = "SELECT arm, avg(score) FILTER (group_name = 'north') - avg(score) FILTER (group_name = 'south') AS gap "
    harmless += "FROM predictions JOIN memberships USING (study, doc_id) WHERE NOT truth AND selected GROUP BY arm"
    gaps = run.sql(harmless).set_index("arm")["gap"]
    for arm in set(arms) - {"head", "tuned", "pairs"}:
        assert abs(gaps[arm]) < 0.7 * gaps[arm.partition("_")[0]], gaps
    assert scalar("home", "SELECT max(abs(residual)) FROM explanations WHERE explainer = 'exact'") < 1e-4
    assert not scalar("home", "SELECT bool_or(needs_groups) FROM models")
    assert run.sql("SELECT strength, grid FROM frontier ORDER BY 1").to_numpy().tolist() == [[0, "λ"], [0.1, "λ"]]
    stored = run.sql(
        "FROM predictions JOIN documents USING (study, doc_id) WHERE arm = 'head_conditional_leace' LIMIT 9"
    )
    served = load_classifier("comments", "head_conditional_leace").score(stored["text"].tolist())
    np.testing.assert_allclose(served["toxic"], stored["score"], atol=1e-3)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"amounts": [0.5]}, "`amounts` has no effect without `intervention`"),
        ({"select": SELECT}, "`select` needs something to choose from"),
        ({"intervention": "leace", "amounts": [0.5], "amount": 0.2}, "not both"),
        ({"intervention": "leace", "amounts": [1], "select": {"minimise": "fpr"}}, "fpr_gap"),
        ({"intervention": "score_penalty"}, "a learned head"),
        ({"intervention": "counterfactual_training"}, "needs `terms`, or an axis under the study's `counterfactuals`"),
        ({"method": "finetune", "pairs": "scm", "intervention": "reweighting", "amounts": [1]}, "`lambdas`, not both"),
    ],
)
def test_a_grid_or_fix_that_cannot_work_is_refused(tmp_path, arm, message):
    with pytest.raises(InputError, match=message):
        load_study(write(tmp_path, {"own": {"method": "frozen"} | arm}))
