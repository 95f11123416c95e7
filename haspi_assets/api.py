"""What the commands do, as Python functions."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from haspi_assets.errors import InputError, explaining_exhaustion
from haspi_assets.pipeline.assets import runner
from haspi_assets.study_file.loading import overrides_of, study_of
from haspi_assets.study_file.registry import Request, find_study, name_of
from haspi_assets.tables.frames import is_frame, store_frame
from resources.bundle import Resources
from warehouse.files import read_record
from warehouse.home import Home
from warehouse.query import query

if TYPE_CHECKING:
    from haspi_assets.serving.text_classifier import TextClassifier


@dataclass(frozen=True)
class StudyRun:
    name: str
    built: list[str]
    fresh: list[str]
    broken: list[str]
    """A sentence for each requirement that does not hold: where the command would exit with status 3."""
    database: Path
    report: Path

    def sql(self, statement: str) -> pd.DataFrame:
        with query(Home.at(self.database.parent), statement) as (columns, rows):
            return pd.DataFrame(list(rows), columns=columns)


@explaining_exhaustion()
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
    """`haspi-assets run`. `settings` has what --set would, as in {"explain.documents": 50}.

    A dict has the keys of a study file, and in it a frame may stand wherever a path can.
    """
    where, names = Home.at(home), [encoders] if isinstance(encoders, str) else encoders
    given = {key: store_frame(own, where.frames) if is_frame(own) else own for key, own in (settings or {}).items()}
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
    """From a folder that `export` wrote, or from a study that has been run: by default its reference arm.

    An export with a user's own head holds Python code, which runs only with `trust_code`.
    """
    from haspi_assets.encoding.batching import Runtime
    from haspi_assets.explain.options import Options
    from haspi_assets.models.opening import open_classifier
    from haspi_assets.serving import published
    from haspi_assets.serving.text_classifier import TextClassifier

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
