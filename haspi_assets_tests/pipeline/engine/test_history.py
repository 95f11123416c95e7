"""What re-runs did to each metric, and why."""

import pytest

from haspi_assets_tests.support import comments, copy_encoder, scalar, sql, swap_weights, write_study
from warehouse.query import example_queries

AUROC = "metric = 'auroc' AND split = 'test' AND label = 'toxic'"


@pytest.mark.slow
def test_each_change_has_its_values_and_its_cause(cli, workspace, encoders):
    assert scalar("home", "SELECT count(*) FROM changes") == 0
    table = comments()
    table.loc[10:20, "toxic"] = 1
    values = [scalar("home", f"SELECT value FROM performance WHERE {AUROC}")]

    def run(**settings):
        write_study(workspace, table, **settings)
        assert cli("run", "study.yaml").status == 0
        values.append(scalar("home", f"SELECT value FROM performance WHERE {AUROC}"))

    run()
    swap_weights(copy_encoder(encoders, workspace), 1)
    run(encoders=["./encoder"])
    run(encoders=["./encoder"], arms={"linear": {"method": "frozen", "components": 3}})
    assert cli("gc").status == 0
    (workspace / "home" / "warehouse.duckdb").unlink()
    assert cli("run", "study.yaml").status == 0

    changes = sql("home", f"FROM changes WHERE {AUROC} ORDER BY changed_at")
    assert changes["cause"].tolist() == ["corpus", "encoder", "setting"]
    assert changes["old_value"].tolist() == pytest.approx(values[:-1])
    assert changes["new_value"].tolist() == pytest.approx(values[1:])
    assert (changes["old_revision"] != changes["new_revision"]).tolist() == [False, True, False]
    assert scalar("home", "SELECT count(*) FROM changes WHERE metric = 'dpd' AND group_name = 'north'") > 0
    assert set(sql("home", example_queries()["13_latest_changes"])["cause"]) == {"setting"}
    history = sql("home", f"FROM history.performance WHERE {AUROC} ORDER BY valid_from")
    assert history["value"].tolist() == pytest.approx(values[:-1])
    assert history["valid_to"].tolist() == changes["changed_at"].tolist()
    assert history["run_id"].nunique() == 3
