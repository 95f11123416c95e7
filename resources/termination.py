"""Terminating, from Dagster's UI, a run that a command or a Python program executes in its own process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

_SECONDS_BETWEEN_LOOKS, _SECONDS_OF_GRACE = 1, 5


class RunLauncher(dg.DefaultRunLauncher):
    """Dagster's default launcher terminates only runs that it launched. This one asks others to stop, by status."""

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished or run.remote_job_origin is not None:
            return bool(super().terminate(run_id))
        self._instance.report_run_canceling(run)
        return True


@contextmanager
def stopping_when_terminated(instance: dg.DagsterInstance, run_id: str, stop: threading.Event) -> Iterator[None]:
    """Sets `stop` once the run is terminated. Work that goes on regardless is then interrupted, as by Ctrl-C."""
    finished = threading.Event()
    worker = threading.current_thread()

    def watch() -> None:
        while not (stop.is_set() or finished.wait(_SECONDS_BETWEEN_LOOKS)):
            run = instance.get_run_by_id(run_id)
            if run and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
                stop.set()
                if worker is threading.main_thread() and worker.ident and not finished.wait(_SECONDS_OF_GRACE):
                    instance.report_run_canceled(run)
                    instance.event_log_storage.free_concurrency_slots_for_run(run_id)
                    signal.pthread_kill(worker.ident, signal.SIGINT)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
