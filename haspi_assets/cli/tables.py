"""The commands that start from a table."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from haspi_assets.cli.options import (
    Columns,
    Encoding,
    HomeOption,
    Negative,
    Positive,
    Sheet,
    StudyName,
    TableArgument,
    TruthAtLeast,
    corpus_keys,
)
from haspi_assets.errors import InputError
from haspi_assets.report import output
from warehouse.home import Home

app = typer.Typer()


@app.command()
def init(
    file: TableArgument,
    text: Annotated[str, typer.Option(metavar="COL", help="The column of texts.")],
    labels: Annotated[list[str], typer.Option("--label", metavar="COL", help="A column of labels. Repeatable.")],
    groups: Annotated[list[str] | None, typer.Option("--group", metavar="COL", help="A column of groups.")] = None,
    positive: Positive = None,
    negative: Negative = None,
    truth_at_least: TruthAtLeast = None,
    name: StudyName = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Default: ./NAME.yaml.")] = None,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    home_dir: HomeOption = None,
) -> None:
    """Write a commented study file for a table."""
    from haspi_assets.spec.drafting import name_for, write_draft

    name, reading = name or name_for(file), corpus_keys(columns, sheet=sheet, encoding=encoding)
    found = write_draft(
        file,
        out := out or Path(f"{name}.yaml"),
        name,
        text,
        labels,
        positive or [],
        groups or [],
        reading,
        negative or [],
        truth_at_least,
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
    negative: Negative = None,
    truth_at_least: TruthAtLeast = None,
    threshold: Annotated[float | None, typer.Option(help="For scores. Default: 0.5, where they lie in 0 to 1.")] = None,
    predicted_positive: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="A predicted class that counts as positive. Repeatable.")
    ] = None,
    confidence: Annotated[str | None, typer.Option(metavar="COL", help="The predicted class's probability.")] = None,
    unknown_group: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="Such rows are in neither a group nor the rest. Repeatable."),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows that share it are resampled together.")
    ] = None,
    doc_id: Annotated[str | None, typer.Option("--id", metavar="COL", help="The column of document ids.")] = None,
    text: Annotated[str | None, typer.Option(metavar="COL", help="A column of texts, to keep for queries.")] = None,
    required: Annotated[
        list[str] | None,
        typer.Option("--require", help="'fpr_gap<=0.1' or 'no_finding=harmed'. If broken, exit with 3. Repeatable."),
    ] = None,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    home_dir: HomeOption = None,
) -> None:
    """Audit the fairness of one table of predictions. It needs no model and no study file."""
    from haspi_assets.assets import runner
    from haspi_assets.cli.progress import finish, watch
    from haspi_assets.spec.auditing import Audit
    from haspi_assets.spec.drafting import name_for

    home, name = Home.at(home_dir), name or f"{name_for(file)}-audit"
    if home.read_record(name, "study").get("origin"):
        raise InputError(f"This home has a study {name} that is no audit. Choose another --name.")
    corpus = corpus_keys(columns, sheet=sheet, encoding=encoding, cluster=cluster, id=doc_id, text=text)
    request = Audit(
        truth=truth,
        predicted=predicted,
        groups=groups,
        positive=positive or (),
        negative=negative or (),
        truth_at_least=truth_at_least,
        predicted_positive=predicted_positive or (),
        confidence=confidence,
        threshold=threshold,
        unknown_group=unknown_group or (),
        require=required or (),
    ).request(file, name, corpus)
    finish(runner.run(request, home, started_by="the command audit", device="cpu", watch=watch), home, request.study)
