"""Exactly what depends on a change is rebuilt."""

import shutil

import dagster as dg
import pytest
from safetensors.torch import load_file, save_file

from haspi_assets_tests.support import TINY, comments, planned, scalar, sql, write_study
from resources.instance import open_instance
from warehouse.home import Home

METRICS = {
    "linear/predictions",
    "linear/random_comparisons",
    "linear/performance",
    "linear/fairness",
    "linear/disparities",
    "findings",
    "warehouse",
}
FROM_HEAD = METRICS | {"linear/head", "linear/attributions", "linear/faithfulness"}


def flipped(row):
    table = comments()
    table.loc[row, "toxic"] = 1 - table.loc[row, "toxic"]
    return table


def test_an_unchanged_study_builds_nothing_even_when_moved(cli, workspace):
    snapshot = (workspace / "home" / "warehouse.duckdb").readlink()
    assert cli("plan", "study.yaml").out.startswith("0 to build")
    assert "0 built, 19 fresh" in cli("run", "study.yaml").out
    assert (workspace / "home" / "warehouse.duckdb").readlink() == snapshot


@pytest.mark.parametrize(
    ("table", "stale"),
    [
        (flipped(10), {"corpus", "splits/test"} | METRICS),
        (flipped(200), {"corpus", "splits/train"} | FROM_HEAD),
        (
            comments().assign(team="x"),
            {
                "corpus",
                "groups",
                "truncation",
                "linear/fairness",
                "linear/disparities",
                "linear/faithfulness",
                "linear/random_comparisons",
                "findings",
                "warehouse",
            },
        ),
        (comments().assign(unused=1), {"corpus", "warehouse"}),
    ],
)
def test_an_edit_to_the_file(cli, workspace, table, stale):
    write_study(workspace, table)
    assert planned(cli("plan", "study.yaml").out) == stale


@pytest.mark.parametrize(
    ("assignment", "stale", "why"),
    [
        ("arms.linear.d=0.5", FROM_HEAD, "setting changed: d"),
        (
            "fairness.min_positives=5",
            {"linear/fairness", "linear/disparities", "findings", "warehouse"},
            "min_positives",
        ),
        ("corpus.limit=1000", {"corpus", "warehouse"}, "setting changed: limit"),
        ("precision=bf16", FROM_HEAD | {"features"}, "setting changed: precision"),
        ("explain.coalitions=64", {"warehouse"}, "published results differ"),
        (
            "explain.explainers=[exact, lime]",
            {"linear/lime", "linear/faithfulness", "linear/random_comparisons", "findings", "warehouse"},
            "not built yet",
        ),
        ("seeds=[1,2]", set(), "0 to build"),
    ],
)
def test_a_changed_setting(cli, workspace, assignment, stale, why):
    output = cli("plan", "study.yaml", "--set", assignment).out
    assert planned(output) == stale
    assert why in output


@pytest.mark.slow
def test_run_builds_what_plan_lists_and_going_back_costs_only_a_snapshot(cli, workspace):
    write_study(workspace, flipped(10))
    artefacts = set((workspace / "home" / "artefacts").iterdir())
    assert "10 to build, 9 fresh" in cli("plan", "study.yaml").out
    assert set((workspace / "home" / "artefacts").iterdir()) == artefacts
    assert "10 built, 9 fresh" in cli("run", "study.yaml").out
    assert scalar("home", "SELECT truth FROM predictions WHERE doc_id = 'c10' AND label = 'toxic'")
    write_study(workspace)
    assert "2 built, 17 fresh" in cli("run", "study.yaml").out
    assert not scalar("home", "SELECT truth FROM predictions WHERE doc_id = 'c10' AND label = 'toxic'")


def test_studies_share_artefacts_and_dagster_still_shows_them(cli, workspace):
    write_study(workspace, name="twin", arms={"renamed": {"method": "frozen"}, "other": {"method": "frozen", "d": 1}})
    assert "3 built, 16 fresh" in cli("run", "study.yaml", "--arm", "renamed").out
    models = sql("home", "SELECT model_id, fingerprint FROM models ORDER BY 1")
    assert models["model_id"].tolist() == [f"comments/{TINY}/linear", f"twin/{TINY}/renamed"]
    assert models["fingerprint"].nunique() == 1
    with open_instance(Home.at("home")) as instance:
        assert instance.get_latest_materialization_event(dg.AssetKey(["twin", "splits", "test"]))


@pytest.mark.slow
def test_an_encoder_folder_counts_by_its_weights_and_tokenizer_not_its_name(cli, workspace, encoders):
    folder = shutil.copytree(encoders["bert"], workspace / "my_bert")
    write_study(workspace, encoders=["./my_bert"])
    assert cli("run", "study.yaml").status == 0
    shutil.copytree(folder, workspace / "copied_bert")
    assert planned(cli("plan", "study.yaml", "--encoder", "copied_bert").out) == {"findings", "warehouse"}

    vocabulary = folder / "vocab.txt"
    vocabulary.write_bytes(vocabulary.read_bytes().replace(b"[unused0]", b"[unused-]"))
    assert planned(cli("plan", "study.yaml").out) == FROM_HEAD | {"features", "truncation"}
    assert "have changed" in cli("explain", "comments", "text").err

    weights = workspace / "copied_bert" / "model.safetensors"
    save_file({name: tensor * 2 for name, tensor in load_file(weights).items()}, weights)
    assert "features" in planned(cli("plan", "study.yaml", "--encoder", "copied_bert").out)
