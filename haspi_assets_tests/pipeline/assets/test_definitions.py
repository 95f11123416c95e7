import subprocess
import sys

import dagster as dg
import pytest

from haspi_assets.definitions import definitions_of
from haspi_assets_tests.support import HOSTILE, scalar, write_study
from resources.instance import open_instance
from warehouse.home import Home

ENCODER = "google_bert_uncased_L_2_H_128_A_2"


def test_loading_the_definitions_imports_nothing_heavy_and_writes_nothing(tmp_path):
    program = "import sys, haspi_assets.definitions; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    heavy = {"torch", "jax", "shap", "transformers", "great_expectations", "altair", "vl_convert"}
    assert not heavy & set(modules.stdout.split())
    assert not list(tmp_path.iterdir())


def test_the_graph_of_a_frozen_arm(built):
    definitions = definitions_of(Home.at(built / "home"))
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    nodes = [graph.get(key) for key in graph.get_all_asset_keys()]
    assert {"demo", "hatexplain", "ecthr", "comments"} <= {node.key.path[0] for node in nodes}
    assert all(node.description for node in nodes)
    ours = {node.key.path[-1]: node for node in nodes if node.key.path[0] == "comments"}
    assert {name: " ".join(sorted(key.path[-1] for key in node.parent_keys)) for name, node in ours.items()} == {
        "corpus": "",
        "train": "corpus",
        "validation": "corpus",
        "test": "corpus",
        "groups": "corpus test train validation",
        "encoder": "",
        "truncation": "encoder groups test train validation",
        "features": "corpus encoder",
        "head": "features train validation",
        "predictions": "features head test validation",
        "performance": "head predictions test validation",
        "fairness": "groups head predictions test",
        "attributions": "encoder head test",
        "sample": "test",
        "faithfulness": "attributions encoder groups head sample",
        "disparities": "groups predictions test",
        "random_comparisons": "faithfulness groups predictions test",
        "findings": "disparities performance random_comparisons",
        "plan": "",
        "warehouse": "fairness findings truncation",
        "report": "warehouse",
    }
    assert ours["head"].key.path == ["comments", ENCODER, "linear", "head"]
    assert ours["head"].group_name == "comments__linear"
    assert ours["encoder"].is_observable
    assert {name for name, node in ours.items() if node.pools} == {"features", "attributions", "faithfulness"}


def test_every_asset_that_a_run_built_has_a_version_a_preview_and_a_plot(built):
    with open_instance(Home.at(built / "home")) as instance:
        assert not instance.telemetry_enabled
        events = {key.path[-1]: instance.get_latest_materialization_event(key) for key in instance.get_asset_keys()}
    built_assets = {name: event.asset_materialization for name, event in events.items() if event}
    assert len(built_assets) == 19
    for name, materialisation in built_assets.items():
        assert materialisation.metadata["preview"].records
        assert name == "warehouse" or any(
            "image/png" in str(shown.value) for shown in materialisation.metadata.values()
        )
    fingerprint = scalar(built / "home", "SELECT fingerprint FROM models")
    assert built_assets["head"].tags["dagster/data_version"] == fingerprint
    assert built_assets["test"].metadata["preview"].records[0].data["text"] == HOSTILE[0]


@pytest.mark.slow
def test_dagsters_own_runs_share_the_command_lines_cache(cli, workspace):
    assert cli("run", write_study(workspace)).status == 0
    write_study(workspace, arms={"linear": {"method": "frozen", "d": 0.3}})
    home = Home.at("home")
    job = definitions_of(home).resolve_implicit_global_asset_job_def()

    def materialise(*stages):
        keys = [dg.AssetKey(["comments", ENCODER, "linear", stage]) for stage in stages]
        return job.execute_in_process(instance=instance, asset_selection=keys)

    with open_instance(home) as instance:
        assert not instance.telemetry_enabled  # also under a folder whose name is a glob pattern
        with pytest.raises(Exception, match=r"needs comments/.*/head.*Materialize that first"):
            materialise("predictions")
        assert materialise("head", "predictions").success
    assert "9 to build" in cli("plan", "study.yaml").out
