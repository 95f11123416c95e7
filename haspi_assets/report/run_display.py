"""What the terminal shows while a study runs, and when it ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from haspi_assets.eta import Eta
from haspi_assets.progress import Progress
from haspi_assets.report.headline import (
    fairness_headline,
    faithfulness_headline,
    headline,
    largest_gaps,
    skipped_explainers,
    verdicts_headline,
)
from haspi_assets.report.output import console, print_table, say
from haspi_assets.runner import Outcome
from haspi_assets.study.cells import Cell
from haspi_assets.study.costs import Costs
from haspi_assets.study.planner import Stale
from haspi_assets.study.schema import Study
from warehouse.home import Home

_SECONDS_BETWEEN_LINES = 15
_WARNINGS_SHOWN = 6


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def watch(cell: Cell, eta: Eta) -> Iterator[Progress]:
    """A live line on a terminal; elsewhere a plain line now and then. Both go to stderr."""
    start = last_line = time.monotonic()
    terminal, last_update = console(stderr=True), 0.0

    def report(done: int, total: int, unit: str) -> None:
        nonlocal last_line, last_update
        if (now := time.monotonic()) - last_update < 0.2:
            return
        last_update, line = now, f"{cell}: {done:,} of {total:,} {unit}"
        if (left := eta.update(cell, done / total)) is not None:
            line += f"; about {duration(left)} left in this run"
        status.update(Text(line))
        if not terminal.is_terminal and now - last_line > _SECONDS_BETWEEN_LINES:
            last_line = now
            say(line, stderr=True)

    with terminal.status(Text(str(cell))) as status:
        yield report
    say(f"{time.monotonic() - start:7.1f} s  {cell}", stderr=True)


def print_plan(stale: list[Stale], fresh: int, costs: Costs) -> None:
    each = [costs.of(item.cell) for item in stale]
    passes, disk = sum(cost.passes for cost in each), sum(cost.disk for cost in each)
    if stale:
        rows = [
            [
                str(item.cell),
                item.why,
                f"{cost.passes:,}" if cost.passes else "",
                decimal(cost.disk) if cost.disk else "",
            ]
            for item, cost in zip(stale, each, strict=True)
        ]
        print_table(["cell", "why", "forward passes", "on disk" if disk else ""], rows)
    if trained := sum(item.cell.node.stage == "checkpoint" for item in stale):
        say(f"Models to fine-tune: {trained}")
    cache = f" and {decimal(disk)} of token states" if disk else ""
    say(f"{len(stale)} to build, {fresh} fresh; about {passes:,} forward passes{cache}", style="bold")


def _print_rows(title: str, rows: list[dict[str, Any]], hidden: str = "") -> None:
    if rows:
        columns = [name for name in rows[0] if name != hidden and any(row[name] is not None for row in rows)]
        say(f"\n{title}", style="bold")
        print_table(columns, ([row[name] for name in columns] for row in rows), decimals=3)


def print_outcome(outcome: Outcome, home: Home, study: Study) -> None:
    say(f"\n{len(outcome.built)} built, {len(outcome.fresh)} fresh", style="bold")
    _print_requirements(outcome.broken, len(study.require) - len(outcome.left_out), len(study.require))
    asked_for = study.explain.explainers if "explainers" in study.explain.model_fields_set else []
    _print_results(home, study.name, asked_for)


def _print_requirements(broken: list[str], judged: int, required: int) -> None:
    for detail in broken:
        say(f"Broken requirement. {detail}", style="red", stderr=True)
    if required:
        left_out = f" {required - judged} more are about arms that this run left out." if judged < required else ""
        say(f"{judged - len(broken)} of {judged} requirements hold.{left_out}", style="bold")


def _print_results(home: Home, study: str, explainers: list[str]) -> None:
    manifest = home.read_record(study, "manifest")
    if manifest["provenance"]:
        say(manifest["provenance"])
    rows = headline(home, study)
    for encoder in dict.fromkeys(row["encoder"] for row in rows):
        _print_rows(encoder or "Given scores", [row for row in rows if row["encoder"] == encoder], hidden="encoder")
        _print_rows("Fairness by axis", fairness_headline(home, study, encoder))
        _print_rows("Faithfulness by deletion (AOPC)", faithfulness_headline(home, study, encoder))
        _print_rows(f"Verdicts against {manifest['reference']}", verdicts_headline(home, study, encoder))
    for row in skipped_explainers(home, study):
        if row["explainer"] in explainers:
            say(f"\nSkipped {row['explainer']} for {row['arms']}: {row['reason']}.")
    models = [cell for cell in manifest["cells"] if cell["is_model"] and cell["selected"]]
    if model := min(models, key=lambda cell: cell["arm"] != manifest["reference"], default=None):
        _print_rows(f"Largest gaps in positive rate: {model['model_id']}", largest_gaps(home, model["model_id"]))
    failed = [
        (cell, check)
        for cell in manifest["cells"]
        for check in cell["checks"]
        if not check["passed"] and check["severity"] == "warn"
    ]
    if failed:
        say()
    first_of_kind = {check["check_name"]: (cell, check) for cell, check in reversed(failed)}
    for cell, check in list(first_of_kind.values())[::-1][:_WARNINGS_SHOWN]:
        say(f"Warning, {check['check_name']} on {cell['asset']}: {check['detail']}", style="yellow")
    if len(failed) > min(len(first_of_kind), _WARNINGS_SHOWN):
        say(f'All {len(failed)} warnings: haspi-assets sql "SELECT * FROM checks WHERE NOT passed"')
    say(f"\nWarehouse: {home.database}\nReport:    {home.report(study)}")
