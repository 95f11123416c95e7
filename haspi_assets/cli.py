"""The `haspi-assets` command. Imports sit inside the commands, so that each pays only for what it uses."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from haspi_assets.errors import CellError, InputError, is_full_disk
from haspi_assets.report import output

app = typer.Typer(
    help="Does this text classifier treat groups unequally, and can its explanations be trusted?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

STUDY_HELP = "A built-in study, a YAML file, or a study already run in this home."
StudyArgument = Annotated[str, typer.Argument(help=STUDY_HELP)]
HomeOption = Annotated[
    Path | None, typer.Option("--home", help="Where results live. Default: $HASPI_HOME or ./haspi-home.")
]
DataDir = Annotated[Path | None, typer.Option(help="A folder with the source's upstream files, instead of a download.")]
Encoders = Annotated[
    list[str] | None,
    typer.Option("--encoder", help="A hub id or folder that replaces the study's. Repeatable."),
]
Arms = Annotated[list[str] | None, typer.Option("--arm", help="Build only this arm. Repeatable.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="a.b=VALUE", help="Override a key of the study. Repeatable."),
]
Device = Annotated[
    str | None, typer.Option(help="auto, cpu, gpu, mps, cuda or cuda:N. Default: $HASPI_DEVICE or auto.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers share the home.")
]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def run(
    study: StudyArgument,
    home_dir: HomeOption = None,
    data_dir: DataDir = None,
    encoders: Encoders = None,
    arms: Arms = None,
    assignments: Assignments = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Build what is stale and publish the results."""
    from haspi_assets import runner
    from haspi_assets.report.run_display import print_requirements, print_results, watch
    from haspi_assets.study.loading import command_line_overrides
    from haspi_assets.study.registry import find_study
    from warehouse.home import Home

    home = Home.at(home_dir)
    request = find_study(study, home, command_line_overrides(assignments or [], encoders or [], data_dir))
    outcome = runner.run(request, home, arms=arms or [], device=device, scheduler=scheduler, watch=watch)
    output.say(f"\n{len(outcome.built)} built, {len(outcome.fresh)} fresh", style="bold")
    judged = sum(cell.node.stage == "requirement" for cell in outcome.built + outcome.fresh)
    print_requirements(outcome.broken, judged, len(request.study.require))
    print_results(home, request.study.name)
    if outcome.broken:
        raise typer.Exit(3)


@app.command()
def plan(
    study: StudyArgument,
    home_dir: HomeOption = None,
    data_dir: DataDir = None,
    encoders: Encoders = None,
    arms: Arms = None,
    assignments: Assignments = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """List what `run` would build, and why. Builds nothing."""
    from haspi_assets import runner
    from haspi_assets.report.run_display import print_plan
    from haspi_assets.study.costs import Costs
    from haspi_assets.study.loading import command_line_overrides
    from haspi_assets.study.registry import find_study
    from warehouse.home import Home

    home = Home.at(home_dir)
    request = find_study(study, home, command_line_overrides(assignments or [], encoders or [], data_dir))
    planner = runner.planner_for(request.study, home, device)
    with runner.cluster_at(scheduler, planner):
        stale = runner.plan(planner, arms or [])
    print_plan(stale, len(planner.cells(arms or [])) + len(planner.graph.outputs) - len(stale), Costs(planner))


@app.command()
def ui(
    study: Annotated[str | None, typer.Argument(help=STUDY_HELP)] = None,
    home_dir: HomeOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    device: Device = None,
) -> None:
    """Serve Dagster's UI and daemon on this machine only."""
    from haspi_assets.study.fields import slug
    from haspi_assets.study.registry import find_study
    from haspi_assets.ui import HOST, require_servable, serve
    from warehouse.home import Home

    home = Home.at(home_dir)
    require_servable(home, port)
    page = "/asset-groups"
    if study:
        request = find_study(study, home)
        if request.study.name not in home.study_names() or Path(study).is_file():
            request.remember(home)
        page += f"~key%3A%22{slug(request.study.name)}%2F%2A%22/"
    output.say(f"In a few seconds, open http://{HOST}:{port}{page}\nCtrl-C stops the server.")
    serve(home, port, device)


@app.command()
def sql(
    statement: Annotated[str, typer.Argument(metavar="QUERY")],
    home_dir: HomeOption = None,
    style: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Run one read-only query. Start with: SELECT * FROM arm_summary"""
    from warehouse.home import Home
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
    from haspi_assets.study.registry import name_of
    from warehouse.files import write_atomically
    from warehouse.home import Home

    home = Home.at(home_dir)
    results = read_results(home, name := name_of(study, home))
    write_atomically(out := out or home.report(name), page.render(results, page.plates(results)))
    output.say(str(out))


@app.command()
def explain(
    study: StudyArgument,
    text: str,
    home_dir: HomeOption = None,
    arm: Annotated[str | None, typer.Option(help="Default: the study's reference arm.")] = None,
    explainer: Annotated[str | None, typer.Option(help="Default: exact where it applies, else kernel_shap.")] = None,
    encoder: Annotated[str | None, typer.Option(help="Default: the arm's first encoder.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the first seed.")] = None,
    device: Device = None,
) -> None:
    """Give a model's verdict on a text, and each word's share of the score."""
    from haspi_assets.assets.execution import home_resources
    from haspi_assets.report.verdict import print_verdict
    from haspi_assets.study.published import explain_text, find_model, open_model
    from haspi_assets.study.registry import name_of
    from warehouse.home import Home

    home = Home.at(home_dir)
    name = name_of(study, home)
    model, resources = find_model(home, name, arm, encoder, seed), home_resources(home, device)
    classifier = open_model(home, model, resources["encoders"], resources["gpu"])
    used, explanation = explain_text(home, name, classifier, text, explainer)
    output.say(f"{model['model_id']}, explained by {used}")
    print_verdict(text, explanation, classifier.card)
    if model["needs_groups"]:
        output.say("\nThis arm has a threshold for each group (table group_thresholds). The verdict here ignores them.")


@app.command()
def gc(
    home_dir: HomeOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")] = False,
) -> None:
    """Free the disk space that no current result needs."""
    from rich.filesize import decimal

    from haspi_assets.wanted import wanted_fingerprints
    from warehouse.garbage import collect
    from warehouse.home import Home

    home = Home.at(home_dir)
    sizes = {
        path: size for path, size in collect(home, lambda: wanted_fingerprints(home), dry_run=dry_run).items() if size
    }
    for path, size in sizes.items():
        output.say(f"{decimal(size):>10}  {path.relative_to(home.path)}")
    output.say(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(sizes.values()))}.", style="bold")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # exports hold any script, whatever the locale
    output.show_log("haspi_assets.cluster")
    try:
        app()
    except Exception as error:
        if is_full_disk(error):
            error = CellError(
                "The disk is full or failing. Free some space (`haspi-assets gc` may), and run again to resume."
            )
        elif not isinstance(error, InputError | CellError | OSError):
            raise
        output.say(f"Error: {error}", style="red", stderr=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
