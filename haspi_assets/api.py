"""What the commands do, as Python functions."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from haspi_assets.errors import InputError, explaining_exhaustion
from haspi_assets.installation import needing_full_install
from haspi_assets.study_file.loading import overrides_of, study_of
from haspi_assets.study_file.registry import Request, find_study, name_of
from haspi_assets.tables.frames import is_frame, store_frame
from warehouse.files import read_record
from warehouse.home import Home
from warehouse.query import query

if TYPE_CHECKING:
    from haspi_assets.serving.text_classifier import TextClassifier


@dataclass(frozen=True)
class StudyRun:
    """What `run_study` built, and where its results are.

    Attributes:
        name: The study's name.
        built: The names of the cells that this run built. A cell is one partition of one asset.
        fresh: The names of the cells that were up to date, and so were not built again.
        broken: A sentence for each requirement that does not hold. With any, the command exits with status 3.
        database: The DuckDB file with the results of all studies in the home.
        report: The study's HTML report.

    Example:
        >>> from haspi_assets import run_study
        >>> run = run_study("comments.yaml")
        >>> run.broken, run.report.name
        ([], 'comments.html')
    """

    name: str
    built: list[str]
    fresh: list[str]
    broken: list[str]
    database: Path
    report: Path

    def sql(self, statement: str) -> pd.DataFrame:
        """Query the home's results.

        Args:
            statement: One read-only query in DuckDB's SQL. It sees all studies in the home.

        Returns:
            The query's rows.
        """
        with query(Home.at(self.database.parent), statement) as (columns, rows):
            return pd.DataFrame(list(rows), columns=columns)


@explaining_exhaustion()
@needing_full_install("run_study", "To audit a table of predictions, call audit.")
def run_study(
    study: str | Path | Mapping[str, Any],
    *,
    home: str | Path | None = None,
    data_dir: str | Path | None = None,
    encoders: str | Sequence[str] = (),
    arms: str | Collection[str] = (),
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    scheduler: str | None = None,
) -> StudyRun:
    """Build what is stale in a study and publish its results, as `haspi-assets run` does.

    Args:
        study: A built-in study's name, a YAML file, the name of a study that has been run in this home, or a dict
            with the keys of a study file. In a dict, a frame may stand wherever a path can.
        home: The folder of results. By default $HASPI_HOME, or ./haspi-home.
        data_dir: A folder with a built-in corpus's files, which are then not downloaded.
        encoders: Hub ids or folders that replace the study's encoders.
        arms: The arms to build. By default all.
        settings: Keys of the study to override, as in {"explain.documents": 50}.
        device: auto, cpu, gpu, mps, cuda or cuda:N. By default $HASPI_DEVICE, or auto.
        scheduler: The address of a Dask scheduler whose workers share the home.

    Returns:
        What was built, the requirements that are broken, and a way to query the results.

    Raises:
        InputError: If the study or its data is wrong.
        CellError: If a step fails on valid input.

    Example:
        >>> from haspi_assets import run_study
        >>> run = run_study("comments.yaml", settings={"require": [{"metric": "auroc", "min": 0.9, "label": "toxic"}]})
        >>> run.sql("SELECT arm, status FROM requirements").to_numpy().tolist()
        [['linear', 'met']]
    """
    from haspi_assets.pipeline.assets import runner

    where, names = Home.at(home), [encoders] if isinstance(encoders, str) else encoders
    given = {
        key: store_frame(value, where.frames) if is_frame(value) else value for key, value in (settings or {}).items()
    }
    overrides = overrides_of(given, names, data_dir)
    if isinstance(study, Mapping):
        request = Request(study_of(study, overrides, where.frames), "", {})
    else:
        request = find_study(str(study), where, overrides)
    if request.warning:
        warnings.warn(request.warning, stacklevel=3)
    name, chosen = request.study.name, [arms] if isinstance(arms, str) else arms
    outcome = runner.run(request, where, started_by="Python", arms=chosen, device=device, scheduler=scheduler)
    if outcome.withdrawn:
        warnings.warn(f"No longer published: {', '.join(outcome.withdrawn)}.", stacklevel=3)
    return StudyRun(name, outcome.built, outcome.fresh, outcome.broken, where.database, where.report(name))


@needing_full_install("load_classifier")
def load_classifier(
    source: str | Path,
    arm: str | None = None,
    *,
    encoder: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
    home: str | Path | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> "TextClassifier":
    """Load a fitted model, to score and explain new texts.

    Args:
        source: A folder that `haspi-assets export` wrote, or a study that has been run in this home.
        arm: The study's arm. By default its reference arm.
        encoder: One of the arm's encoders. By default the first.
        seed: One of the study's seeds. By default the first.
        fold: One of the study's folds. By default the first.
        home: The folder of results. By default $HASPI_HOME, or ./haspi-home.
        device: auto, cpu, gpu, mps, cuda or cuda:N. By default $HASPI_DEVICE, or auto.
        trust_code: Whether to run the Python code in an export that has a user's own head.

    Returns:
        The model, with its thresholds.

    Example:
        >>> from haspi_assets import load_classifier
        >>> classifier = load_classifier("comments", "linear")
        >>> classifier.predict(["He is cruel on day 3", "He is kind on day 3"])["toxic"].tolist()
        [True, False]
    """
    from haspi_assets.encoding.batching import Runtime
    from haspi_assets.explain.options import Options
    from haspi_assets.models.opening import open_classifier
    from haspi_assets.serving import published
    from haspi_assets.serving.text_classifier import TextClassifier
    from resources.bundle import Resources

    where, folder = Home.at(home), Path(source).expanduser()
    resources = Resources.of(where, device)
    if (folder / published.EXPORT_RECORD).is_file():
        if (arm, encoder, seed, fold) != (None,) * 4:
            raise InputError(f"{folder} is an export, which holds one model: leave out arm, encoder, seed and fold.")
        if any(folder.glob("*.py")) and not trust_code:
            raise InputError(
                f"{folder} has its own head in head.py. Read that file, and pass trust_code=True to run it."
            )
        record = read_record(folder / published.EXPORT_RECORD)
        runtime = Runtime(**asdict(resources.gpu.place(record["precision"])))
        model = open_classifier(folder, folder / published.ENCODER_FOLDER, runtime)
        return TextClassifier(
            model, partial(published.explain_text, model, options=lambda _: Options()), record["group_thresholds"]
        )
    name = name_of(str(source), where)
    entry = published.find_model(where, name, arm, encoder, seed, fold)
    model = published.open_model(where, entry, resources.encoders, resources.gpu)
    explain = partial(published.explain_text, model, options=partial(published.study_options, where, name, model))
    return TextClassifier(model, explain, published.thresholds_by_group(where, entry))
