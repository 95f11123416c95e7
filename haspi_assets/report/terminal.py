"""What the terminal shows when a run ends."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from haspi_assets.metrics.findings import with_kind
from haspi_assets.report.headline import (
    fairness_headline,
    faithfulness_headline,
    findings_of,
    headline,
    skipped_explainers,
    words_read,
)
from haspi_assets.report.output import print_table, say
from warehouse.home import Home

_WARNINGS_SHOWN = 6
_FINDINGS_SHOWN = {"harmed": 8, "fairer": 6, "less_fair": 6, "mixed": 6, "too_few": 1, "no_evidence": 1}
"""Of each kind. Three of any other."""


def _print_rows(title: str, rows: list[dict[str, Any]], hidden: str = "") -> None:
    if rows:
        columns = [name for name in rows[0] if name != hidden and any(row[name] is not None for row in rows)]
        say(f"\n{title}", style="bold")
        print_table(columns, ([row[name] for name in columns] for row in rows), decimals=3)


def print_results(home: Home, study: str, explainers: Collection[str], requirements: int) -> None:
    """`explainers` are those that the study asks for by name, and `requirements` how many it has."""
    manifest, rows = home.read_record(study, "manifest"), headline(home, study)
    if manifest["provenance"]:
        say(manifest["provenance"])
    for encoder in dict.fromkeys(row["encoder"] for row in rows):
        _print_rows(encoder or "Given scores", [row for row in rows if row["encoder"] == encoder], hidden="encoder")
        if encoder and (share := words_read(home, study, encoder)) and share < 1:
            say(f"It reads {share:.1%} of the words.")
        _print_rows("Fairness by axis", fairness_headline(home, study, encoder))
        _print_rows("Faithfulness by deletion (AOPC)", faithfulness_headline(home, study, encoder))
    for row in skipped_explainers(home, study):
        if row["explainer"] in explainers:
            say(f"\nSkipped {row['explainer']} for {row['arms']}: {row['reason']}.")
    _print_warnings(manifest)
    _print_findings(findings_of(home, study), study, requirements)
    say(f"\nWarehouse: {home.database}\nReport:    {home.report(study)}")


def _print_warnings(manifest: dict[str, Any]) -> None:
    checks = ((cell, check) for cell in manifest["cells"] for check in cell["checks"])
    if failed := [(cell, check) for cell, check in checks if not check["passed"] and check["severity"] == "warn"]:
        say()
    first_of_kind = {check["check_name"]: (cell, check) for cell, check in reversed(failed)}
    for cell, check in list(first_of_kind.values())[::-1][:_WARNINGS_SHOWN]:
        say(f"Warning, {check['check_name']} on {cell['asset']}: {check['detail']}", style="yellow")
    if len(failed) > min(len(first_of_kind), _WARNINGS_SHOWN):
        say(f'All {len(failed)} warnings: haspi-assets sql "SELECT * FROM checks WHERE NOT passed"')


def _print_findings(findings: list[dict[str, Any]], study: str, requirements: int) -> None:
    say("\nFindings", style="bold")
    counts, seen = Counter(row["kind"] for row in findings), Counter[str]()
    if requirements:
        judged = counts["requirement_broken"] + counts["requirement_met"]
        left_out = f" {requirements - judged} more are about arms that this run left out." * (judged < requirements)
        say(f"{counts['requirement_met']} of {judged} requirements hold.{left_out}", style="bold")
    for row in findings:
        seen[kind := row["kind"]] += 1
        if kind == "requirement_broken":
            say(f"Broken requirement. {row['sentence']}", style="red", stderr=True)
        elif kind == "requirement_met" or seen[kind] <= _FINDINGS_SHOWN.get(kind, 3):
            more = counts[kind] - seen[kind] if seen[kind] == _FINDINGS_SHOWN.get(kind, 3) else 0
            rest = f" [{more:,} more of this kind]" if more and kind != "requirement_met" else ""
            say(f"- {with_kind(kind, row['sentence'])}{rest}", style="red" * (kind == "harmed"))
    query = f"SELECT kind, sentence FROM findings WHERE study = '{study}' ORDER BY rank"
    say(f'All {len(findings):,}: haspi-assets sql "{query}"')
