"""Damaged files, a full disk, and `gc`."""

import errno
import os

import duckdb
import pandas as pd
import pytest

from haspi_assets import CellError, run_study
from haspi_assets_tests.support import assert_same_tables, planned, scalar, tables, write_study
from warehouse.home import Home


def artefact(stage):
    home = Home.at("home")
    [cell] = (cell for cell in home.read_record("comments", "manifest")["cells"] if cell["asset"].endswith(stage))
    return home.store.root / cell["fingerprint"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
def test_damaged_artefacts_and_snapshots_are_rebuilt(cli, workspace):
    before = tables("home")
    flip_a_bit(artefact("/head") / "head.safetensors")
    flip_a_bit(artefact("/fairness") / "artefact.json")
    (artefact("/predictions") / "predictions.parquet").unlink()
    (artefact("/groups") / "artefact.json").write_text("")
    plan = cli("plan", "study.yaml").out
    assert planned(plan) == {"groups", "linear/head", "linear/predictions", "linear/fairness", "warehouse"}
    assert plan.count("its artefact is damaged") == 4
    assert cli("run", "study.yaml").status == 0
    assert_same_tables(tables("home"), before)

    (workspace / "home" / "warehouse.duckdb").write_bytes(b"not a database")
    assert "damaged" in cli("sql", "SELECT 1").err
    assert cli("run", "study.yaml").status == 0
    assert_same_tables(tables("home"), before)


def test_one_studys_damage_does_not_stop_another(cli, workspace):
    flip_a_bit(artefact("/fairness") / "fairness.parquet")
    assert cli("run", "study.yaml", "--set", "name=other", "--set", "fairness.draws=100").status == 0
    assert scalar("home", "SELECT string_agg(DISTINCT study) FROM fairness") == "other"
    assert scalar("home", "SELECT study FROM checks WHERE check_name = 'intact'") == "comments"


@pytest.mark.slow
def test_a_full_disk_is_a_message_and_the_next_run_resumes(cli, workspace, monkeypatch):
    before = tables("home")
    write_study(workspace, arms={"linear": {"method": "frozen", "d": 0.4}})

    def half_written(table, path, **options):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_parquet", half_written)
        stopped = cli("run", "study.yaml")
    assert (stopped.status, "The disk is full" in stopped.err) == (1, True)
    assert_same_tables(tables("home"), before)

    begun = set((workspace / "home" / "artefacts" / "unfinished").glob("*/"))
    assert cli("gc").status == 0
    assert begun
    assert all(folder.exists() for folder in begun)
    assert cli("run", "study.yaml").status == 0
    assert scalar("home", "SELECT fingerprint FROM models") in {folder.name for folder in begun}


def test_gc_frees_what_is_superseded_and_its_dry_run_only_lists_it(cli, workspace):
    old_head, features = artefact("/head"), artefact("/features")
    write_study(workspace, arms={"linear": {"method": "frozen", "d": 0.4}})
    assert cli("run", "study.yaml").status == 0
    listed = cli("gc", "--dry-run").out
    assert old_head.name in listed
    assert old_head.exists()
    with Home.at("home").in_use():
        assert "A run is under way" in cli("gc").err
    assert cli("gc").out == listed.replace("Would free", "Freed")
    assert (old_head.exists(), features.exists()) == (False, True)
    assert len(list((workspace / "home" / "snapshots").glob("*.duckdb"))) == 1
    assert cli("plan", "study.yaml").out.startswith("0 to build")
    assert cli("gc", "--home", "nowhere").status == 2


@pytest.mark.slow
def test_a_disk_that_fills_under_the_warehouse_is_a_clear_error_and_is_given_back(cli, workspace, monkeypatch):
    def fill(path, *arguments):
        path.write_bytes(b"half")
        raise duckdb.IOException(f'IO Error: Could not write file "{path}": No space left on device')

    before = tables("home")
    with monkeypatch.context() as full:
        full.setattr("warehouse.snapshots.write_database", fill)
        finished = cli("run", "study.yaml", "--set", "fairness.min_group=5")
        assert (finished.status, "The disk is full" in finished.err) == (1, True)
        with pytest.raises(CellError, match="The disk is full"):
            run_study("comments")
    assert not list(workspace.glob("home/snapshots/unfinished*"))
    assert_same_tables(tables("home"), before)
    assert cli("run", "comments").status == 0
