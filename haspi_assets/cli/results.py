"""The commands that read results."""

from pathlib import Path
from typing import Annotated

import typer

from haspi_assets.cli.options import Format, HomeOption, StudyArgument
from haspi_assets.report import output
from warehouse.home import Home

app = typer.Typer()


@app.command()
def sql(
    statement: Annotated[str, typer.Argument(metavar="QUERY")],
    home_dir: HomeOption = None,
    style: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Run one read-only query. Start with: SELECT sentence FROM findings ORDER BY rank"""
    from warehouse.query import query

    with query(Home.at(home_dir), statement) as (columns, rows):
        if style is Format.table:
            output.print_table(columns, rows)
        else:
            (output.print_csv if style is Format.csv else output.print_json)(columns, rows)


@app.command()
def examples() -> None:
    """Print example queries, to paste into `sql` or any DuckDB client."""
    from warehouse.query import example_queries

    output.say("\n".join(example_queries().values()))


@app.command()
def report(
    study: StudyArgument,
    home_dir: HomeOption = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Default: HOME/reports/STUDY.html.")] = None,
) -> None:
    """Write a study's findings as one HTML file that works offline."""
    from haspi_assets.report import page
    from haspi_assets.report.results import read_results
    from haspi_assets.spec.registry import name_of
    from haspi_assets.steps import TABLES
    from warehouse import snapshots
    from warehouse.files import write_atomically
    from warehouse.query import has_tables

    home = Home.at(home_dir)
    if home.read_record(name := name_of(study, home), "manifest") and not has_tables(home, TABLES):
        snapshots.publish(home, TABLES)  # the snapshot is an earlier release's
    results = read_results(home, name)
    write_atomically(out := out or home.report(name), page.render(results, page.plates(results)))
    output.say(str(out))
