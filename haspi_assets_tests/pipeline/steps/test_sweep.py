"""A study over seed × λ, through the command line."""

import dagster as dg
import pytest

from haspi_assets.definitions import definitions_of
from haspi_assets_tests.support import TINY, planned, sql, write_study
from warehouse.home import Home

SWEEP = {
    "seeds": [1],
    "finetune": {"epochs": 1, "learning_rate": 1e-3, "objective": "chi2", "batch_size": 16},
    "arms": {"scm": {"method": "finetune", "pairs": ["kind/cruel", ["helpful", "awful"]], "lambdas": [0.1, 1000]}},
}
PER_MODEL = ("checkpoint", "regulariser_activity", "predictions", "performance", "fairness")


@pytest.mark.slow
def test_a_sweep_selects_on_validation_and_grows_by_its_new_cells_only(cli, workspace):
    write_study(workspace, **SWEEP)
    assert cli("run", "study.yaml").status == 0
    validation = sql("home", "FROM performance WHERE split = 'validation' AND metric = 'macro_f1' ORDER BY strength")
    assert validation["model_id"].tolist() == [f"comments/{TINY}/scm/seed=1/lambda={key}" for key in ("0.1", "1000")]
    assert validation["value"][0] > validation["value"][1]
    assert validation["selected"].tolist() == [True, False]
    assert sql("home", "SELECT DISTINCT strength FROM fairness ORDER BY 1")["strength"].tolist() == [0.1, 1000]
    assert sql("home", "SELECT DISTINCT model_id FROM explanations")["model_id"].tolist() == [validation["model_id"][0]]
    summary = sql("home", "FROM arm_summary WHERE split = 'validation' AND metric = 'macro_f1'")
    assert summary[["mean", "n_seeds"]].to_numpy().tolist() == [[validation["value"][0], 1]]
    activity = sql("home", "FROM regulariser_activity WHERE NOT selected")
    assert activity[["high", "low", "active_share"]].to_numpy().tolist() == [
        ["kind", "cruel", 1],
        ["helpful", "awful", 1],
    ]
    assert (activity["cosine_after"] < activity["cosine_before"]).all()
    assert sql("home", "SELECT max(step) AS n FROM training_curve")["n"][0] == 8
    assert "toxic: yes" in cli("explain", "comments", "He is cruel on day 3").out

    def stale(assignment):
        return planned(cli("plan", "study.yaml", "--set", assignment).out) - {"findings", "warehouse"}

    follows_selection = {
        "scm/selection seed=1",
        "scm/attributions seed=1",
        "scm/faithfulness seed=1",
        "scm/disparities",
        "scm/random_comparisons",
    }
    assert stale("arms.scm.lambdas=[1e3, 0.10]") == set()
    assert (
        stale("arms.scm.lambdas=[0.1, 1, 1000]") == {f"scm/{s} seed=1 lambda=1" for s in PER_MODEL} | follows_selection
    )
    assert {cell.split()[1] for cell in stale("seeds=[1,2]") - {"scm/disparities", "scm/random_comparisons"}} == {
        "seed=2"
    }
    assert stale("explain.models=all") == {f"scm/{s} seed=1 lambda=1000" for s in ("attributions", "faithfulness")} | {
        "scm/random_comparisons"
    }
    assert stale("finetune.compile=true") == set()

    graph = definitions_of(Home.at("home")).resolve_asset_graph()
    arm = ["comments", "google_bert_uncased_L_2_H_128_A_2", "scm"]
    assert graph.get(dg.AssetKey([*arm, "checkpoint"])).partitions_def.get_partition_keys() == ["0.1|1", "1000|1"]
    assert graph.get(dg.AssetKey([*arm, "selection"])).partitions_def.get_partition_keys() == ["1"]

    # Removing the λ that lost selects again, and finds the winner's explanations still fresh.
    assert "6 built" in cli("run", "study.yaml", "--set", "arms.scm.lambdas=[0.1]").out
    assert sql("home", "SELECT strength FROM models")["strength"].tolist() == [0.1]
