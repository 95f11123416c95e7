import pytest

from haspi_assets_tests.support import scalar, sql


@pytest.mark.slow
def test_the_demo_finds_the_planted_disparity_and_no_other(cli, tmp_path):
    run = cli("run", "demo", "--home", tmp_path)
    assert run.status == 0
    assert "Synthetic" in run.out
    gaps = sql(tmp_path, "FROM fairness WHERE arm = 'linear' AND metric = 'dpd'").set_index("group_name")
    assert gaps.loc["Veltish", "ci_low"] > 0.3
    assert gaps.loc["gardeners", "ci_low"] == 0
    assert gaps.loc["gardeners", "value"] < gaps.loc["gardeners", "noise_floor"]
    words = "SELECT avg(value) FROM plausibility WHERE arm = 'linear' AND explainer = 'exact' AND metric = 'auroc'"
    assert scalar(tmp_path, words) > 0.5
    assert "0 built" in cli("run", "demo", "--home", tmp_path).out
