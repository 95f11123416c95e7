"""The command that chooses which rows of a log to label."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from haspi_assets.cli import options as shared
from haspi_assets.errors import InputError
from haspi_assets.report import output
from warehouse.home import Home

if TYPE_CHECKING:
    from haspi_assets.in_memory.sampling import DrawnSample

app = typer.Typer()
_NOT_FOR_THE_AUDIT = ("file", "out", "budget", "error", "seed", "gap", "after", "home_dir")


@app.command()
def sample(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The log, as for `audit`. Or a study that has `sample`.")
    ],
    out: Annotated[
        Path, typer.Option(dir_okay=False, help="The CSV file for raters. NAME.design.json is written beside it.")
    ] = Path("to-label.csv"),
    budget: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many rows to draw in this round.")] = None,
    id: shared.Id = None,
    predicted: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Verdicts or scores. Repeat it to compare models.")
    ] = None,
    groups: shared.Groups = None,
    text: Annotated[str | None, typer.Option(metavar="COL", help="The column of texts that the raters read.")] = None,
    error: Annotated[
        str, typer.Option(help="What the labels should show: false_alarms, misses or both.")
    ] = "false_alarms",
    seed: Annotated[int, typer.Option(help="The same seed gives the same file.")] = 0,
    gap: Annotated[float, typer.Option(help="The gap whose budget is given: 0.05 is 5 points.")] = 0.05,
    after: Annotated[
        Path | None, typer.Option(metavar="DESIGN", help="An earlier round's design, to top it up.")
    ] = None,
    threshold: shared.Threshold = None,
    predicted_positive: shared.PredictedPositive = None,
    predicted_negative: shared.PredictedNegative = None,
    confidence: shared.Confidence = None,
    unknown_group: shared.UnknownGroup = None,
    min_group: shared.MinGroup = None,
    join: shared.Join = None,
    join_id: shared.JoinId = None,
    rows: shared.Rows = None,
    columns: shared.Columns = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    home_dir: shared.HomeOption = None,
) -> None:
    """Choose the rows of an unlabelled log that are worth labelling, and say what they could show."""
    from haspi_assets.in_memory.sampling import sample_source
    from haspi_assets.report.rater_file import LABEL_COLUMN, expectation_notes, expectation_table
    from haspi_assets.study_file.auditing import AuditOptions

    is_of_a_study = not (id or predicted or groups or budget)
    if is_of_a_study:
        drawn = _drawn_by_study(str(file), Home.at(home_dir))
    elif budget is None:
        raise InputError("Say with --budget how many rows can be labelled.")
    else:
        options = AuditOptions.of(file, locals())
        options.source.refuse_replacing(out)
        drawn = sample_source(options, {"budget": budget, "error": error, "seed": seed, "gap": gap}, after)
    for note in drawn.notes:
        output.say(f"Warning: {note}", style="yellow", stderr=True)
    design = drawn.save(out)
    counts, meaning = expectation_notes(drawn.design, len(drawn.rows))
    output.say(f"{counts}\n", style="bold")
    output.print_table(*expectation_table(drawn.expected, drawn.design))
    output.say(f"\n{meaning}\n\nHave raters fill in the column {LABEL_COLUMN} of {out} with 1 or 0, and keep {design}.")
    if is_of_a_study:
        output.say(f"Then give the study's corpus `sample: {design}`, `join` the file, and name its label's column.")
        return
    earlier = ["--join", str(after).removesuffix(".design.json") + ".csv"] if after else []
    labels = [*earlier, "--join", str(out), "--sample", str(design), "--truth", LABEL_COLUMN, "--out", "audit.html"]
    output.say(f"Then: {shlex.join(['haspi-assets', 'audit', str(file), *_shared_arguments(context), *labels])}")


def _shared_arguments(context: typer.Context) -> list[str]:
    """The options of this command that the audit has to be given too."""
    words: list[str] = []
    for option in context.command.params:
        given: Any = context.params[str(option.name)]
        if option.name not in _NOT_FOR_THE_AUDIT and given is not None:
            words += [
                word
                for value in (given if isinstance(given, list | tuple) else [given])
                for word in (option.opts[0], str(value))
            ]
    return words


def _drawn_by_study(argument: str, home: Home) -> "DrawnSample":
    from haspi_assets.corpora.samples import Design
    from haspi_assets.in_memory.sampling import DrawnSample
    from haspi_assets.study_file.registry import name_of

    if argument not in home.study_names() and Path(argument).suffix.lower() not in (".yaml", ".yml"):
        raise InputError("A sample needs the log's --id, its --predicted, a --group and a --budget.")
    name = name_of(argument, home)
    cells = (cell for cell in home.read_record(name, "manifest").get("cells", []) if "to_label" in cell["tables"])
    if not (artefact := next((home.store.find(cell["fingerprint"]) for cell in cells), None)):
        raise InputError(f"The study {name} has drawn no sample. Give it `sample: {{budget: N}}`, and run it.")
    design = Design.model_validate(artefact.record["facts"]["design"])
    return DrawnSample(artefact.table("rows"), artefact.table("expected_gaps"), design, [])
