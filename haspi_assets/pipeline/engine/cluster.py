"""Spreading a study's cells over a Dask cluster whose workers share the home."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker, wait

from haspi_assets.errors import CellError, InputError
from haspi_assets.pipeline.engine.building import build_cell
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Step
from haspi_assets.progress import silent
from haspi_assets.study_file.schema import Study
from resources.bundle import Resources
from resources.encoders import Encoder
from warehouse.home import Home

Wiring = Callable[[Study], Sequence[Step]]
"""Makes the steps of a study. It is passed in, since the engine knows no step by name."""
GPU = "GPU"
"""The Dask resource by which a worker declares a card."""
WORKER_WAIT_SECONDS = 300
logger = logging.getLogger(__name__)
_ONE_CELL_AT_A_TIME = threading.Lock()
"""torch's random state belongs to the process, so two threads that train would not be reproducible."""


@dataclass(frozen=True)
class Task:
    """One cell to build, with all that a worker needs to compute the same fingerprint for it as the run did."""

    home: Home
    study: Study
    wiring: Wiring
    arms: set[str]
    encoders: Mapping[str, Encoder]
    precision: str
    cell: str = ""
    fingerprint: str | None = None


def _describe_worker(home: Home, precision: str) -> dict[str, Any]:
    return {
        "version": version("haspi-assets"),
        "sees_home": (home.path / "home.json").exists(),
        "precision": Resources.of(home).gpu.place(precision).precision,
    }


def _build_on_worker(task: Task) -> str:
    """Build a cell into the store, and return a line for the log. The run that sent it records it in Dagster."""
    with _ONE_CELL_AT_A_TIME, task.home.in_use():
        start = time.monotonic()
        study = task.study.model_copy(update={"precision": task.precision})
        planner = Planner(study, task.wiring(study), Resources.of(task.home), task.arms, task.encoders)
        [cell] = (cell for cell in planner.cells if str(cell) == task.cell)
        if planner.fingerprint(cell) != task.fingerprint:
            raise InputError(
                f"A worker sees other files for {cell}: one changed during the run, or is not shared. "
                "Give every worker the same files at the same paths, and run again."
            )
        build_cell(planner, cell, silent)
        return f"{time.monotonic() - start:7.1f} s  {cell} on {get_worker().name}"


class Cluster:
    """Builds a planner's stale cells on Dask. Making one checks the workers, and sets the planner's precision."""

    def __init__(self, client: Client, planner: Planner, wiring: Wiring) -> None:
        self._client, self._planner, self._wiring = client, planner, wiring
        planner.home.create()
        self._await_workers()
        workers = self._workers()
        gpu_addresses = [address for address, worker in workers.items() if GPU in worker["resources"]]
        self._has_gpus = bool(gpu_addresses)
        descriptions = client.run(_describe_worker, planner.home, planner.study.precision, workers=list(workers))
        for address, description in descriptions.items():
            _require_usable(address, description, planner.home)
        model_workers = [descriptions[address] for address in gpu_addresses or workers]
        precisions = {worker["precision"] for worker in model_workers}
        precision = precisions.pop() if len(precisions) == 1 else "fp32"
        planner.placement = replace(planner.placement, precision=precision)

    def _workers(self) -> dict[str, Any]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _await_workers(self, *, with_gpu: bool = False) -> None:
        kind, deadline = "worker with a GPU" if with_gpu else "worker", time.monotonic() + WORKER_WAIT_SECONDS
        announced = False
        while not any(GPU in worker["resources"] or not with_gpu for worker in self._workers().values()):
            if time.monotonic() > deadline:
                raise CellError(f"The cluster has had no {kind} for {WORKER_WAIT_SECONDS} s. Start one and run again.")
            if not announced:
                announced = True
                logger.warning("Waiting for a %s to join the cluster.", kind)
            time.sleep(0.5)

    def build(self) -> Iterator[tuple[Cell, BaseException | None]]:
        """Yields the stale cells as they finish or fail. A cell is sent once all that it reads is built."""
        planner, encoders = self._planner, self._planner.observe_sources()
        task = Task(planner.home, planner.study, self._wiring, planner.arms, encoders, planner.placement.precision)
        waiting, running = list(planner.stale()), dict[Future, Cell]()
        while True:
            for cell in [cell for cell in waiting if planner.is_ready(cell)]:
                if planner.fingerprint(cell) not in map(planner.fingerprint, running.values()):
                    waiting.remove(cell)
                    if not planner.artefact(cell):
                        running[self._submit(task, cell)] = cell
            if not running and not any(map(planner.is_ready, waiting)):
                break
            for future in self._finished(running) if running else ():
                cell, error = running.pop(future), future.exception()
                if isinstance(error, KilledWorker):
                    error = CellError(
                        f"Every worker that tried {cell} died. Give the workers more memory, and run again."
                    )
                elif error is None:
                    logger.info(future.result())
                future.release()  # or the loss of its worker would have Dask compute it again
                yield cell, error
        if waiting:
            raise CellError(
                f"{waiting[0]} cannot be built: what a worker stored is not visible here. "
                f"Check that {planner.home.path} is one shared folder on every machine."
            )

    def _submit(self, task: Task, cell: Cell) -> Future:
        return self._client.submit(
            _build_on_worker,
            replace(task, cell=str(cell), fingerprint=self._planner.fingerprint(cell)),
            key=f"{cell.step.kind}-{uuid.uuid4().hex}",
            pure=False,
            resources={GPU: 1} if self._has_gpus and cell.step.runs_model else None,
        )

    def _finished(self, running: dict[Future, Cell]) -> list[Future]:
        """Wait until a cell finishes. Raises if the cluster stays without a worker that could build it."""
        while True:
            try:
                return list(wait(list(running), timeout=5, return_when="FIRST_COMPLETED").done)
            except TimeoutError:
                self._await_workers(with_gpu=self._has_gpus and any(cell.step.runs_model for cell in running.values()))


def _require_usable(address: str, worker: dict[str, Any], home: Home) -> None:
    if worker["version"] != version("haspi-assets"):
        raise InputError(
            f"The worker {address} has haspi-assets {worker['version']}, not {version('haspi-assets')}. "
            "Install the same release on every machine."
        )
    if not worker["sees_home"]:
        raise InputError(f"The worker {address} does not see the home {home.path}. Mount it at the same path.")


@contextmanager
def connect(address: str, planner: Planner, wiring: Wiring) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"There is no Dask scheduler at {address} ({error}). Start one, or correct --scheduler."
        ) from None
    with client, client.as_current():
        yield Cluster(client, planner, wiring)
