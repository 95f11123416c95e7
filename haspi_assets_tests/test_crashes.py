"""Killed runs, runs side by side, and a cluster that loses a worker: all end with an undisturbed run's tables."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import duckdb
import pytest
from distributed import Client
from filelock import FileLock

from haspi_assets_tests.processes import free_port, listens, running, wait_for
from haspi_assets_tests.support import COMMAND, ROOT, assert_same_tables, comments, tables, write_study
from resources.instance import OWNER_TAG, POSTGRES_URL, open_instance
from warehouse.home import Home

pytestmark = pytest.mark.slow

STUDY = {
    "seeds": [1],
    "finetune": {"epochs": 2, "objective": "chi2", "learning_rate": 1e-3, "batch_size": 32},
    "arms": {
        "linear": {"method": "frozen"},
        "scm": {"method": "finetune", "pairs": ["kind/cruel"], "lambdas": [0.1]},
        "pooled": {"method": "frozen", "head": "attention", "epochs": 1},
    },
    "require": [{"arm": "linear", "metric": "auroc", "label": "toxic", "min": 0.5}],
    "explain": {"explainers": ["exact", "occlusion"], "documents": 5},
}
KINDS = """corpus split groups truncation features head predictions performance fairness checkpoint
    regulariser_activity checkpoint_predictions selection disparities token_states learned_head sample attributions
    estimated_attributions faithfulness comparisons requirement ledger warehouse report"""


def write(folder):
    return write_study(folder, comments(200), **STUDY)


def killed_runs(kinds, study, home):
    command = [sys.executable, "-m", "haspi_assets_tests.killed_runs", kinds, "run", study, "--home", home]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    subprocess.run([COMMAND, "run", write(folder), "--home", folder / "home", "--device", "cpu"], check=True)
    return tables(folder / "home")


def test_a_kill_in_each_kind_of_step_costs_an_analyst_no_query(workspace, tmp_path):
    queries = 0
    with ThreadPoolExecutor() as pool:
        runs = pool.submit(killed_runs, KINDS, write(workspace), workspace / "home")
        while not runs.done():
            with duckdb.connect("home/warehouse.duckdb", read_only=True) as connection:
                assert connection.sql("SELECT count(*) FROM arm_summary").fetchall()[0][0] > 0
            queries += 1
            time.sleep(0.5)
    assert runs.result().returncode == 0, runs.result().stderr
    assert queries > len(KINDS.split())
    assert killed_runs("", workspace / "study.yaml", tmp_path / "calm").returncode == 0
    assert_same_tables(tables("home"), tables(tmp_path / "calm"))
    with open_instance(Home.at("home")) as instance:
        assert not instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))


def test_runs_side_by_side_on_a_new_home_do_not_harm_each_other(tmp_path, undisturbed):
    command = [COMMAND, "run", write(tmp_path), "--home", tmp_path / "home", "--set"]
    runs = [subprocess.Popen([*command, f"name={name}"]) for name in ("comments", "twin", "comments")]
    assert [run.wait() for run in runs] == [0, 0, 0]
    found = tables(tmp_path / "home")
    assert_same_tables({name: rows[rows["study"] == "comments"] for name, rows in found.items()}, undisturbed)
    assert len(found["predictions"]) == 2 * len(undisturbed["predictions"])


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert initdb, "install PostgreSQL's server programs"
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options, port = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}, free_port()
        subprocess.run([initdb, "-D", "data", "-U", "haspi", "-A", "trust", "-E", "UTF8"], check=True, **options)
        server = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        with running(server, **options):
            wait_for(lambda: listens(port))
            yield f"postgresql://haspi@127.0.0.1:{port}/postgres"


def test_two_workers_with_postgresql_give_the_same_tables_though_one_is_killed(
    tmp_path, undisturbed, postgres, monkeypatch
):
    dask, port, home = Path(COMMAND).with_name("dask"), free_port(), Home.at(tmp_path / "home")
    address = f"tcp://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [dask, "worker", address, *loopback, "--nthreads", "1", "--no-nanny"]
    with ExitStack() as stack:
        stack.enter_context(running([dask, "scheduler", *loopback, "--port", str(port)]))
        plain, first, second = (
            stack.enter_context(running([*worker, *declared]))
            for declared in ([], ["--resources", "GPU=1"], ["--resources", "GPU=1"])
        )
        with Client(address, timeout=60) as client:
            client.wait_for_workers(3, timeout=60)
        monkeypatch.setenv(POSTGRES_URL, postgres)
        instance = stack.enter_context(open_instance(home))
        # Holding the checkpoint's lock keeps a worker in that cell until it is killed.
        [fingerprint] = undisturbed["models"].query("arm == 'scm'")["fingerprint"]
        lock = stack.enter_context(FileLock(home.store.root / "unfinished" / f"{fingerprint}.lock"))
        run = stack.enter_context(
            running([COMMAND, "run", write(tmp_path), "--home", home.path, "--scheduler", address])
        )

        def pids(stage, **filters):
            runs = instance.get_runs(dg.RunsFilter(**filters))
            of_stage = [run for run in runs if run.step_keys_to_execute[0].endswith(f"__{stage}")]
            return [int(run.tags[OWNER_TAG].split()[1]) for run in of_stage]

        victims = []
        wait_for(lambda: victims.extend(pids("checkpoint", statuses=[dg.DagsterRunStatus.STARTED])) or victims)
        {first.pid: first, second.pid: second}[victims[0]].kill()
        lock.release()
        assert run.wait(400) == 0
        assert set(pids("checkpoint")) == {first.pid, second.pid}
        # A learned head's attributions read cached states, and so may go to any worker.
        for stage in ("features", "token_states", "linear__attributions", "occlusion", "faithfulness"):
            assert set(pids(stage)) & {first.pid, second.pid}, stage
            assert plain.pid not in pids(stage), stage
    assert not home.dagster.exists()
    assert_same_tables(tables(home.path), undisturbed)


def test_a_scheduler_that_is_not_there_is_a_message(cli, workspace):
    stopped = cli("run", "study.yaml", "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    assert (stopped.status, "no Dask scheduler" in stopped.err) == (2, True)
