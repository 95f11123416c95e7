"""What the terminal shows while a study runs, and when it ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.text import Text

from haspi_assets.progress import Progress
from haspi_assets.report.headline import headline, largest_gaps
from haspi_assets.report.output import console, print_table, say
from haspi_assets.study.cells import Cell
from warehouse.home import Home

_SECONDS_BETWEEN_LINES = 30
_WARNINGS_SHOWN = 6


@contextmanager
def watch(cell: Cell) -> Iterator[Progress]:
    """A live line on a terminal; elsewhere a plain line now and then. Both go to stderr."""
    start = last_line = time.monotonic()
    first: tuple[float, int] | None = None
    terminal = console(stderr=True)

    def report(done: int, total: int, unit: str) -> None:
        nonlocal first, last_line
        now = time.monotonic()
        # The rate is taken from the first report on, which leaves out loading and resumed work.
        if first is None or done < first[1]:
            first = (now, done)
        line = f"{cell}: {done:,} of {total:,} {unit}"
        if done > first[1]:
            line += f", about {timedelta(seconds=round((now - first[0]) * (total - done) / (done - first[1])))} left"
        status.update(Text(line))
        if not terminal.is_terminal and now - last_line > _SECONDS_BETWEEN_LINES:
            last_line = now
            say(line, stderr=True)

    with terminal.status(Text(str(cell))) as status:
        yield report
    say(f"{time.monotonic() - start:7.1f} s  {cell}", stderr=True)


def _print_rows(title: str, rows: list[dict[str, Any]], hidden: str = "") -> None:
    if rows:
        columns = [name for name in rows[0] if name != hidden and any(row[name] is not None for row in rows)]
        say(f"\n{title}", style="bold")
        print_table(columns, ([row[name] for name in columns] for row in rows), decimals=3)


def print_results(home: Home, study: str) -> None:
    manifest = home.read_record(study, "manifest")
    if manifest["provenance"]:
        say(manifest["provenance"])
    rows = headline(home, study)
    for encoder in dict.fromkeys(row["encoder"] for row in rows):
        _print_rows(encoder, [row for row in rows if row["encoder"] == encoder], hidden="encoder")
    models = [cell for cell in manifest["cells"] if cell["is_model"] and cell["selected"]]
    if model := min(models, key=lambda cell: cell["arm"] != manifest["reference"], default=None):
        _print_rows(f"Largest gaps in positive rate: {model['model_id']}", largest_gaps(home, model["model_id"]))
    failed = [(cell, check) for cell in manifest["cells"] for check in cell["checks"] if not check["passed"]]
    if failed:
        say()
    first_of_kind = {check["check_name"]: (cell, check) for cell, check in reversed(failed)}
    for cell, check in list(first_of_kind.values())[::-1][:_WARNINGS_SHOWN]:
        say(f"Warning, {check['check_name']} on {cell['asset']}: {check['detail']}", style="yellow")
    if len(failed) > min(len(first_of_kind), _WARNINGS_SHOWN):
        say(f'All {len(failed)} warnings: haspi-assets sql "SELECT * FROM checks WHERE NOT passed"')
    say(f"\nWarehouse: {home.database}")
