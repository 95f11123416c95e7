"""The studies that a home knows: where each came from, and the options it was last run with."""

import logging
from dataclasses import dataclass
from pathlib import Path

from haspi_assets.errors import InputError, suggestion
from haspi_assets.sections import slug
from haspi_assets.study_file.loading import (
    BUILT_IN,
    Settings,
    combined_overrides,
    load_study,
    locate,
    overlay,
    validate,
)
from haspi_assets.study_file.schema import Study
from warehouse.home import Home

SHOWN_IN_UI = ("demo", "hatexplain", "ecthr")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """A study, with the built-in name or file and the overrides that it was made from."""

    study: Study
    origin: str
    """Empty for an audit or a dict, which has no file."""
    overrides: Settings
    outdated_file: str = ""
    """Where the study's file is gone or has another `name`, a message that says so. `study` is then as last run."""

    @property
    def warning(self) -> str:
        """For a caller that goes on with the study, or empty."""
        return self.outdated_file and f"{self.outdated_file} Going on with the settings of its last run."

    def remember(self, home: Home) -> None:
        name = self.study.name
        for other in {*home.study_names(), *SHOWN_IN_UI} - {name}:
            if slug(other).lower() == slug(name).lower():
                raise InputError(f"The name {name!r} is too close to that of the study {other!r}. Choose another.")
        settings = self.study.model_dump(mode="json", exclude_unset=True)
        home.write_record(name, "study", {"origin": self.origin, "overrides": self.overrides, "settings": settings})


def find_study(argument: str, home: Home, overrides: Settings | None = None) -> Request:
    """What STUDY means on the command line: a built-in name, a YAML file, or a name known to this home."""
    overrides = overrides or {}
    known = home.study_names()
    if argument in BUILT_IN:
        record = home.read_record(argument, "study")
        # Where the files lie is no setting of the study, so it carries over; nothing else does.
        if record and record["origin"] == argument and "data_dir" in record["overrides"].get("corpus", {}):
            overrides = combined_overrides(
                {"corpus": {"data_dir": record["overrides"]["corpus"]["data_dir"]}}, overrides
            )
        return Request(load_study(argument, overrides), argument, overrides)
    if Path(argument).expanduser().is_file():
        return Request(load_study(argument, overrides), str(locate(argument, Path.cwd())), overrides)
    if argument not in known:
        raise InputError(f"There is no study or study file {argument!r}. {suggestion(argument, [*BUILT_IN, *known])}")
    return recall(argument, home, overrides)


def register_built_in(study: Study, home: Home) -> None:
    """A built-in study that is first built from the UI is not known to the home yet."""
    if study.name not in home.study_names():
        Request(study, study.name, {}).remember(home)


def name_of(argument: str, home: Home) -> str:
    """For commands that read results. A known name needs no file."""
    return argument if argument in home.study_names() else find_study(argument, home).study.name


def recall(name: str, home: Home, overrides: Settings | None = None) -> Request:
    """A known or built-in study: its file as it is now, or as it was if the file has gone, with its last options."""
    if not (record := home.read_record(name, "study")):
        return Request(load_study(name, overrides), name, overrides or {})
    origin, overrides = record["origin"], combined_overrides(record["overrides"], overrides or {})
    if origin in BUILT_IN or Path(origin).is_file():
        study = load_study(origin, overrides)
        if study.name == name:
            return Request(study, origin, overrides)
        cause = f"its `name` is now {study.name}. Run it to have that study, or change the name back"
    else:
        cause = "it is gone. If it has moved, run it from its new place"
    outdated = f"{origin} no longer describes the study {name}: {cause}." if origin else ""
    return Request(validate(overlay(record["settings"], overrides), name), origin, overrides, outdated)


def studies_for_ui(home: Home) -> list[Study]:
    studies = {name: load_study(name) for name in SHOWN_IN_UI}
    for name in home.study_names():
        try:
            studies[name] = recall(name, home).study
        except InputError as error:
            # One file in mid-edit must not take every study off the screen.
            logger.warning("Showing %s as it was last run. %s", name, error)
            studies[name] = validate(home.read_record(name, "study")["settings"], name)
    return list(studies.values())
