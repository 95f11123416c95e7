"""A home's Dagster instance, and clearing up after runs whose process died."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import psutil
from filelock import FileLock
from ruamel.yaml import YAML

from warehouse.files import write_atomically
from warehouse.home import Home

OWNER_TAG = "haspi/owner"

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  pools:
    default_limit: 1
    granularity: op
  runs:
    max_concurrent_runs: 2
# Capturing stdout would take the terminal's progress display with it.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def dagster_home(home: Home) -> Path:
    """The folder for DAGSTER_HOME. A dagster.yaml that is already there is the user's to edit."""
    home.create()
    if not (settings := home.dagster / "dagster.yaml").exists():
        write_atomically(settings, _SETTINGS)
    return home.dagster


def open_instance(home: Home) -> dg.DagsterInstance:
    folder = dagster_home(home)
    with FileLock(folder / "open.lock"):  # the first to open it creates the tables
        # Dagster looks for its file with a glob, and under a folder such as "a [b]" silently takes its defaults.
        settings = YAML(typ="safe").load(folder / "dagster.yaml")
        instance = dg.DagsterInstance.local_temp(str(folder), overrides=settings)
        instance.event_log_storage.get_concurrency_run_ids()
        instance.get_runs_count()
    return instance


def owner() -> str:
    """This process, told apart from a later one that gets the same pid."""
    process = psutil.Process()
    return f"{socket.gethostname()} {process.pid} {_age_mark(process)}"


def _age_mark(process: psutil.Process) -> int:
    # Since boot, so that setting the clock does not change it.
    return round(process.create_time() - psutil.boot_time())


def _is_dead(run_owner: str) -> bool:
    host, pid, mark = run_owner.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        return process.status() == psutil.STATUS_ZOMBIE or abs(_age_mark(process) - int(mark)) > 2
    except psutil.NoSuchProcess:
        return True


def release_dead_runs(instance: dg.DagsterInstance) -> None:
    """Fail the runs whose owner is provably gone, and free their pool slots, which would block forever."""
    slots = instance.event_log_storage
    running = instance.get_run_ids(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
    for run_id in {*running, *slots.get_concurrency_run_ids()}:
        run = instance.get_run_by_id(run_id)
        if run and not run.is_finished:
            if OWNER_TAG not in run.tags or not _is_dead(run.tags[OWNER_TAG]):
                continue
            instance.report_run_failed(run, "The process that ran this is gone.")
        slots.free_concurrency_slots_for_run(run_id)


@contextmanager
def releasing_dead_runs(instance: dg.DagsterInstance) -> Iterator[None]:
    """Now, and every few seconds: the run that holds the slot may die while this one waits for it."""
    finished = threading.Event()

    def keep_releasing() -> None:
        while not finished.wait(5):
            release_dead_runs(instance)

    release_dead_runs(instance)
    thread = threading.Thread(target=keep_releasing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
