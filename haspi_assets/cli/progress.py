"""What the terminal shows while a study runs, and when it ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.filesize import decimal
from rich.text import Text

from haspi_assets.pipeline.assets.outputs import OUTPUTS
from haspi_assets.pipeline.assets.runner import Outcome
from haspi_assets.pipeline.engine.planner import Planner, Stale
from haspi_assets.pipeline.engine.step import Cost
from haspi_assets.progress import Progress
from haspi_assets.report.output import console, print_table, say
from haspi_assets.report.report import Report
from haspi_assets.report.results import open_results
from haspi_assets.report.terminal import print_results
from haspi_assets.study_file.schema import Study
from warehouse.home import Home

_SECONDS_BETWEEN_LINES = 15


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def watch(cell: str, seconds_left: Callable[[float], float | None]) -> Iterator[Progress]:
    """A live line on a terminal; elsewhere a plain line now and then. Both go to stderr."""
    start = last_line = time.monotonic()
    terminal, last_update = console(stderr=True), 0.0

    def report(done: int, total: int, unit: str) -> None:
        nonlocal last_line, last_update
        if (now := time.monotonic()) - last_update < 0.2:
            return
        last_update, line = now, f"{cell}: {done:,} of {total:,} {unit}"
        if (left := seconds_left(done / total)) is not None:
            line += f"; about {duration(left)} left in this run"
        status.update(Text(line))
        if not terminal.is_terminal and now - last_line > _SECONDS_BETWEEN_LINES:
            last_line = now
            say(line, stderr=True)

    with terminal.status(Text(cell)) as status:
        yield report
    say(f"{time.monotonic() - start:7.1f} s  {cell}", stderr=True)


def print_plan(stale: list[Stale], planner: Planner) -> None:
    costs = [planner.cost(item.cell) if item.cell else Cost() for item in stale]
    passes, disk = sum(cost.passes for cost in costs), sum(cost.disk for cost in costs)
    if stale:
        rows = [
            [
                item.name,
                item.why,
                f"{cost.passes:,}" if cost.passes else "",
                decimal(cost.disk) if cost.disk else f"{cost.calls:,} calls" if cost.calls else "",
            ]
            for item, cost in zip(stale, costs, strict=True)
        ]
        print_table(["cell", "why", "forward passes", "on disk" if disk else ""], rows)
    if trained := sum(item.cell.step.is_model and item.cell.step.runs_model for item in stale if item.cell):
        say(f"Models to fine-tune: {trained}")
    if calls := sum(cost.calls for cost in costs):
        say(f"Calls to endpoints: up to {calls:,}")
    fresh = len(planner.cells) + len(OUTPUTS) - len(stale)
    cache = f" and {decimal(disk)} of token states" if disk else ""
    say(f"{len(stale)} to build, {fresh} fresh; about {passes:,} forward passes{cache}", style="bold")


def finish(outcome: Outcome, home: Home, study: Study) -> None:
    say(f"\n{len(outcome.built)} built, {len(outcome.fresh)} fresh", style="bold")
    if gone := outcome.withdrawn:
        names = ", ".join(gone[:6]) + (f" and {len(gone) - 6} more" if len(gone) > 6 else "")
        say(
            f"No longer published, as out of date or gone from the study: {names}. Metrics stay in `history`.",
            style="yellow",
        )
    if outcome.changes:
        say(outcome.changes)
    asked_for = study.explain.files if "explainers" in study.explain.model_fields_set else []
    with open_results(home, study.name) as results:
        print_results(Report(results), home, asked_for)
    if outcome.broken:
        raise typer.Exit(3)
