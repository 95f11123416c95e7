"""The GPU pool across processes."""

import subprocess
import sys

import dagster as dg
import pytest

from haspi_assets_tests.processes import wait_for
from haspi_assets_tests.support import COMMAND, scalar
from resources.instance import open_instance, release_dead_runs
from warehouse.home import Home

pytestmark = pytest.mark.slow

HOLD_THE_CARD = """
import time
from haspi_assets import cli
from haspi_assets.explain import exact

def hold(*arguments):
    print("holding", flush=True)
    time.sleep(300)

exact.exact = hold
cli.main()
"""


def test_a_second_run_waits_for_the_card_and_a_killed_run_frees_it(workspace):
    holder = [sys.executable, "-c", HOLD_THE_CARD, "run", "study.yaml", "--set", "arms.linear.d=0.7"]
    waiter = [COMMAND, "run", "study.yaml", "--set", "arms.linear.d=0.8", "--set", "name=second"]
    with open_instance(Home.at("home")) as instance, subprocess.Popen(holder, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"holding\n"
            subprocess.run([COMMAND, "run", "study.yaml", "--set", "name=nothing-to-build"], check=True, timeout=120)
            second = subprocess.Popen(waiter)
            wait_for(lambda: instance.event_log_storage.get_concurrency_info("gpu").pending_step_count == 1)
            release_dead_runs(instance)
            assert instance.event_log_storage.get_concurrency_info("gpu").active_slot_count == 1
            assert second.poll() is None
        finally:
            first.kill()
        try:
            assert second.wait(120) == 0
        finally:
            second.kill()
        assert instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])) == 1
    assert scalar("home", "SELECT count(*) FROM models WHERE study = 'second'") == 1
