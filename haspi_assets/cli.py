"""The `haspi-assets` command. Imports sit inside the commands, so that each pays only for what it uses."""

import io
import shlex
import sys
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from haspi_assets.cli_options import (
    STUDY_HELP,
    Arms,
    Assignments,
    Columns,
    DataDir,
    Device,
    Encoders,
    Encoding,
    Fold,
    Format,
    HomeOption,
    ModelArm,
    ModelEncoder,
    Positive,
    Scheduler,
    Seed,
    Sheet,
    StudyArgument,
    StudyName,
    TableArgument,
    corpus_keys,
)
from haspi_assets.errors import CellError, InputError, is_full_disk
from haspi_assets.report import output

app = typer.Typer(
    help="Does this text classifier treat groups unequally, and can its explanations be trusted?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.say(f"haspi-assets {metadata.version('haspi-assets')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    pass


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
    from haspi_assets.report.run_display import print_outcome, watch
    from haspi_assets.study.loading import command_line_overrides
    from haspi_assets.study.registry import find_study
    from warehouse.home import Home

    home = Home.at(home_dir)
    request = find_study(study, home, command_line_overrides(assignments or [], encoders or [], data_dir))
    outcome = runner.run(request, home, arms=arms or [], device=device, scheduler=scheduler, watch=watch)
    print_outcome(outcome, home, request.study)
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
    arm: ModelArm = None,
    explainer: Annotated[str | None, typer.Option(help="Default: exact where it applies, else kernel_shap.")] = None,
    context: Annotated[str, typer.Option(help="What the text replies to, for a study with a `context`.")] = "",
    encoder: ModelEncoder = None,
    seed: Seed = None,
    fold: Fold = None,
    device: Device = None,
) -> None:
    """Give a model's verdict on a text, and each word's share of the score."""
    from haspi_assets.assets.execution import home_resources
    from haspi_assets.report.explained_text import print_verdict
    from haspi_assets.study.published import explain_text, find_model, open_model, study_options
    from haspi_assets.study.registry import name_of
    from warehouse.home import Home

    home = Home.at(home_dir)
    name = name_of(study, home)
    model, resources = find_model(home, name, arm, encoder, seed, fold), home_resources(home, device)
    classifier = open_model(home, model, resources["encoders"], resources["gpu"])
    used, explanation = explain_text(
        classifier, text, context, explainer, partial(study_options, home, name, classifier)
    )
    output.say(f"{model['model_id']}, explained by {used}")
    print_verdict(text, explanation, classifier.card)
    if model["needs_groups"]:
        output.say("\nThis arm has a threshold for each group (table group_thresholds). The verdict here ignores them.")


@app.command()
def export(
    study: StudyArgument,
    home_dir: HomeOption = None,
    arm: ModelArm = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder. Default: ./STUDY-ARM.")] = None,
    encoder: ModelEncoder = None,
    seed: Seed = None,
    fold: Fold = None,
) -> None:
    """Write one model as safetensors, with a model card that holds its results."""
    from haspi_assets.assets.execution import home_resources
    from haspi_assets.study.export import export_model
    from haspi_assets.study.published import find_model
    from haspi_assets.study.registry import name_of
    from warehouse.home import Home

    home = Home.at(home_dir)
    model = find_model(home, name := name_of(study, home), arm, encoder, seed, fold)
    export_model(home, name, model, home_resources(home)["encoders"], out := out or Path(f"{name}-{model['arm']}"))
    output.say(f"Wrote {model['model_id']} to {out}. Its results are in {out / 'README.md'}.")


@app.command()
def init(
    file: TableArgument,
    text: Annotated[str, typer.Option(metavar="COL", help="The column of texts.")],
    labels: Annotated[list[str], typer.Option("--label", metavar="COL", help="A column of labels. Repeatable.")],
    groups: Annotated[list[str] | None, typer.Option("--group", metavar="COL", help="A column of groups.")] = None,
    positive: Positive = None,
    name: StudyName = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Default: ./NAME.yaml.")] = None,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    home_dir: HomeOption = None,
) -> None:
    """Write a commented study file for a table."""
    from haspi_assets.study.drafting import name_for, write_draft

    name, reading = name or name_for(file), corpus_keys(columns, sheet=sheet, encoding=encoding)
    found = write_draft(
        file, out := out or Path(f"{name}.yaml"), name, text, labels, positive or [], groups or [], reading
    )
    command = ["haspi-assets", "run", str(out), *(["--home", str(home_dir)] if home_dir else [])]
    output.say(f"Wrote {out}, with the labels: {', '.join(found)}.")
    if len(found) > len(labels):
        output.say("That is a label for each class. For just one, delete the others there, or use --positive CLASS.")
    output.say(f"Read it, and then: {shlex.join(command)}")


@app.command()
def audit(
    file: TableArgument,
    truth: Annotated[str, typer.Option(metavar="COL", help="The column of true labels.")],
    predicted: Annotated[str, typer.Option(metavar="COL", help="The column of verdicts, classes or scores.")],
    groups: Annotated[list[str], typer.Option("--group", metavar="COL", help="A column of groups. Repeatable.")],
    name: StudyName = None,
    positive: Positive = None,
    threshold: Annotated[float | None, typer.Option(help="For scores. Default: 0.5, where they lie in 0 to 1.")] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows that share it are resampled together.")
    ] = None,
    doc_id: Annotated[str | None, typer.Option("--id", metavar="COL", help="The column of document ids.")] = None,
    text: Annotated[str | None, typer.Option(metavar="COL", help="A column of texts, to keep for queries.")] = None,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    home_dir: HomeOption = None,
) -> None:
    """Audit the fairness of one table of predictions. It needs no model and no study file."""
    from haspi_assets import runner
    from haspi_assets.report.run_display import print_outcome, watch
    from haspi_assets.study.drafting import audit_request, name_for
    from warehouse.home import Home

    home, name = Home.at(home_dir), name or f"{name_for(file)}-audit"
    if home.read_record(name, "study").get("origin"):
        raise InputError(f"This home has a study {name} that is no audit. Choose another --name.")
    corpus = corpus_keys(columns, sheet=sheet, encoding=encoding, cluster=cluster, id=doc_id, text=text)
    request = audit_request(file, name, truth, predicted, groups, positive or [], threshold, corpus)
    print_outcome(runner.run(request, home, device="cpu", watch=watch), home, request.study)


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
