"""What the terminal shows when a run ends: a few tables, and then one screen that decides."""

import os
import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len, chop_cells

from haspi_assets.auditing.findings import with_kind
from haspi_assets.auditing.rows import Row, grouped
from haspi_assets.report import headline
from haspi_assets.report.output import print_table, say
from haspi_assets.report.report import Report
from haspi_assets.report.summary import Line
from haspi_assets.text import printable
from warehouse.home import Home

WIDTH, HEIGHT = 80, 23
"""Of the last screen. The prompt takes its 24th line."""
_WARNINGS_SHOWN, _CLAIMS_SHOWN = 6, 4
_CLAIMS = ("harmed", "seeds_differ", "less_fair", "mixed", "fairer", "plain_selected", "selected", "worse_than_random")
_STYLES = {"stop": "bold red", "warn": "bold yellow", "pass": "bold green", "open": "bold"}


def _print_rows(title: str, rows: list[Row]) -> None:
    if rows:
        is_idle = {"encoder": True, "split": all(row["split"] == "test" for row in rows), "model": True}
        columns = [name for name in rows[0] if not is_idle.get(name) and any(row[name] is not None for row in rows)]
        say(f"\n{title}", style="bold")
        print_table(columns, ([row[name] for name in columns] for row in rows), decimals=3, missing="–")


def _print_tables(report: Report, explainers: Collection[str]) -> None:
    results = report.results
    tables = {title: results.by_model(query) for title, query in headline.TABLES.items()}
    read = {row["encoder"]: row["share"] for row in results.rows(headline.WORDS_READ)}
    for encoder in dict.fromkeys(row["encoder"] for rows in tables.values() for row in rows):
        if encoder:
            say(f"\n{encoder}", style="bold")
        if (share := read.get(encoder)) and share < 1:
            say(f"It reads {share:.1%} of the words.")
        for title, rows in tables.items():
            _print_rows(title, [row for row in rows if row["encoder"] == encoder])
    for row in results.rows(headline.SKIPPED):
        if row["explainer"] in explainers:
            say(f"\nSkipped {row['explainer']} for {row['arms']}: {row['reason']}.")


def _print_warnings(manifest: dict[str, Any]) -> None:
    checks = ((cell, check) for cell in manifest["cells"] for check in cell["checks"])
    if failed := [(cell, check) for cell, check in checks if not check["passed"] and check["severity"] == "warn"]:
        say()
    first_of_kind = {check["check_name"]: (cell, check) for cell, check in reversed(failed)}
    for cell, check in list(first_of_kind.values())[::-1][:_WARNINGS_SHOWN]:
        say(f"Warning, {check['check_name']} on {cell['asset']}: {check['detail']}", style="yellow")
    if len(failed) > min(len(first_of_kind), _WARNINGS_SHOWN):
        say(f'All {len(failed)} warnings: haspi-assets sql "FROM checks WHERE NOT passed"')


def _print_claims(report: Report) -> None:
    """With their intervals, each on one line, for a log."""
    claims = [row for row in report.results.findings if row["kind"] in _CLAIMS]
    if claims or report.gates:
        say("\nTo quote", style="bold")
    if gates := report.gates:
        left_out = report.results.manifest.get("requirements", 0) - len(gates)
        more = f" {left_out} more are about arms that this run left out." * (left_out > 0)
        say(f"{sum(gate.holds for gate in gates)} of {len(gates)} requirements hold.{more}")
    for gate in gates:
        if not gate.holds:
            say(f"Broken requirement. {gate.sentence}", style="red", stderr=True)
        elif gate.skipped:
            say(f"- Requirement met: {gate.sentence}")
    for rows in grouped(claims, "kind").values():
        for row in rows[:_CLAIMS_SHOWN]:
            say(f"- {with_kind(row['kind'], row['sentence'])}")
        if rows[_CLAIMS_SHOWN:]:
            say(f"  and {len(rows) - _CLAIMS_SHOWN:,} more of this kind")


def _wrapped(text: str, start: str = "") -> list[str]:
    """By the columns that characters take, which for some scripts is two."""
    lines, room = [""], WIDTH - len(start)
    for piece in (piece for word in printable(text).split() for piece in chop_cells(word, room)):
        if cell_len(f"{lines[-1]} {piece}".strip()) > room:
            lines.append("")
        lines[-1] = f"{lines[-1]} {piece}".strip()
    return (start + textwrap.indent("\n".join(lines), " " * len(start))[len(start) :]).split("\n")


def _block(title: str, lines: Sequence[Line], shown: int, style: str) -> Iterator[tuple[str, str]]:
    if lines:
        part = (
            ""
            if shown == len(lines)
            else f" ({shown} of {len(lines):,})"
            if shown
            else f": {len(lines):,}, in the report"
        )
        yield title + part, "bold"
    for line in lines[:shown]:
        yield from ((own, style) for own in _wrapped(str(line), "- "))


def last_screen(report: Report, page: str) -> list[tuple[str, str]]:
    """Lines with their styles. Each block gets a further entry in turn, for as long as there is room."""
    summary, count = report.summary, len(report.results.findings)
    blocks = [
        ("Broken requirements", summary.broken, "red"),
        ("Who is harmed", summary.harmed or [Line("", summary.nobody_harmed, "")], ""),
        ("Did a change help?", summary.fixes, ""),
        ("What could not be checked", summary.unchecked, ""),
    ]
    opening = [(own, _STYLES[summary.tone]) for own in _wrapped(summary.headline)]
    ending = ["", *_wrapped(summary.next_step, "Next: "), f"Open: {page}"]
    ending.append(f'All {count:,} findings: haspi-assets sql "SELECT study, sentence FROM findings"')

    def screen(shown: list[int]) -> list[tuple[str, str]]:
        middle = (
            own
            for (title, lines, style), most in zip(blocks, shown, strict=True)
            for own in _block(title, lines, most, style)
        )
        return [*opening, *middle, *((own, "") for own in ending)]

    shown, height = [0] * len(blocks), HEIGHT - cell_len(f"Open: {page}") // (WIDTH + 1)
    for at in [0, 1, 0, 2, 3] + [0, 1, 2, 3] * HEIGHT:
        more = [own + (place == at) for place, own in enumerate(shown)]
        if more[at] <= len(blocks[at][1]) and len(screen(more)) <= height:
            shown = more
    return screen(shown)


def print_results(report: Report, home: Home, explainers: Collection[str]) -> None:
    """`explainers` are those that the study asks for by name."""
    if provenance := report.results.manifest["provenance"]:
        say(provenance)
    _print_tables(report, explainers)
    _print_warnings(report.results.manifest)
    _print_claims(report)
    say(f"\nWarehouse: {home.database}")
    say()
    page = home.report(report.results.study)
    for line, style in last_screen(report, min(str(page), os.path.relpath(page, Path.cwd()), key=len)):
        say(line, style=style)
