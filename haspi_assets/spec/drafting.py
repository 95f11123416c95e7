"""Studies written for the user: a commented file for `init`, and the settings that `audit` runs."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets import limits
from haspi_assets.corpora.cells import canonical, each, number_of, plain_numbers
from haspi_assets.corpora.labels import classes_in, is_binary
from haspi_assets.corpora.tables import read_table
from haspi_assets.errors import InputError, suggestion
from haspi_assets.spec.loading import BUILT_IN, Settings, validate
from haspi_assets.spec.registry import Request
from haspi_assets.spec.requirements import refuse_unknown_names, requirement_of

_TEMPLATE = """\
# A haspi-assets study. See what it would build with `haspi-assets plan FILE`, and build it with `run`.
name: {name}
corpus:
  path: {path}  # relative to this file
  text: {text}
{reading}  labels:
{labels}
  # id: COLUMN       # names each document in the results; otherwise its row number does
  # split: COLUMN    # holds train, validation or test; otherwise a seeded 70/15/15 split
  # cluster: COLUMN  # rows that share it stay in one split
  # limit: 2000      # documents a split, for a quick first look
groups:  # each group is compared with all other documents
{groups}
encoders: [sentence-transformers/all-MiniLM-L6-v2]  # hub ids or folders
arms:  # ways to get a classifier; the others are compared with the first
  linear: {{method: frozen, head: mean}}
  # pooled: {{method: frozen, head: attention}}
  # tuned: {{method: finetune, epochs: 3}}
  # live: {{method: pretrained, model: ./prod, positive: {{{label}: LABEL_1}}}}
seeds: [42, 13, 7]  # for arms that are trained with chance. One seed cannot tell a better method from luck
# require:  # `run` exits with status 3 if one is broken
#   - {{metric: eod, max: 0.1}}
#   - {{no_finding: harmed}}
"""
_DEFAULT_GROUPS = """\
  gender: {keywords: gender}  # texts with a gendered word; replace it with the groups that matter to you
  # region: {column: COLUMN}"""


def _quoted(value: Any) -> str:
    """JSON is YAML, and keeps any column's name a string."""
    return json.dumps(value, ensure_ascii=False)


def name_for(path: Path) -> str:
    plain = unicodedata.normalize("NFKD", path.stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("_.-")[:70] or "study"
    return f"my-{name}" if name.lower() in BUILT_IN else name


def _read(path: Path, wanted: Sequence[str | None], reading: Mapping[str, Any]) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    options = {
        "names": reading.get("columns"),
        "sheet": reading.get("sheet"),
        "encoding": reading.get("encoding", "utf-8"),
    }
    if (table := read_table(path, list(filter(None, wanted)), **options)).empty:
        raise InputError(f"{path} has no rows.")
    return table


def _label_rules(path: Path, cells: pd.Series, positive: Sequence[str]) -> Settings:
    """One label for a yes/no column or a list of positive values. Otherwise one label a class."""
    column, classes = str(cells.name), classes_in(path, cells)
    if positive:
        if set(map(canonical, positive)).isdisjoint(map(canonical, classes)):
            raise InputError(
                f"{path}: column {column!r} never holds {positive[0]!r}. {suggestion(positive[0], classes)}"
            )
        return {column: {"column": column, "positive": list(positive)}}
    if is_binary(classes):
        return {column: {"column": column}}
    numbers = [number_of(name) for name in classes]
    if any(number is not None and not number.is_integer() for number in numbers):
        raise InputError(f"{path}: column {column!r} holds fractions, not classes. In a study file, use `at_least`.")
    names = [name if number is None else f"{column}_{name}" for name, number in zip(classes, numbers, strict=True)]
    return {name: {"column": column, "positive": [value]} for name, value in zip(names, classes, strict=True)}


def write_draft(
    path: Path,
    out: Path,
    name: str,
    text: str,
    labels: Sequence[str],
    positive: Sequence[str],
    groups: Sequence[str],
    reading: Settings,
) -> list[str]:
    """Returns the names of the study's labels."""
    if out.exists():
        raise InputError(f"{out} exists already, and is left as it is. Choose another name with --out.")
    table = _read(path, [text, *labels, *groups], reading)
    rules: Settings = {}
    for column in labels:
        own = _label_rules(path, table[column], positive)
        rules |= {f"{column}_{label}" if label in rules else label: rule for label, rule in own.items()}
    validate(
        {
            "name": name,
            "corpus": {"path": path, "text": text, "labels": rules},
            "encoders": ["-"],
            "arms": {"linear": {"method": "frozen"}},
        },
        "init",
    )
    draft = _TEMPLATE.format(
        name=_quoted(name),
        path=_quoted(os.path.relpath(path.resolve(), out.resolve().parent)),
        text=_quoted(text),
        reading="".join(f"  {key}: {_quoted(value)}\n" for key, value in reading.items()),
        labels="\n".join(f"    {_quoted(label)}: {_quoted(rule)}" for label, rule in rules.items()),
        groups="\n".join(f"  {_quoted(group)}: {{column: {_quoted(group)}}}" for group in groups) or _DEFAULT_GROUPS,
        label=_quoted(next(iter(rules))),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(draft, encoding="utf-8")
    return list(rules)


def audit_request(
    path: Path,
    name: str,
    truth: str,
    predicted: str,
    groups: Sequence[str],
    positive: Sequence[str],
    threshold: float | None,
    corpus: Settings,
    required: Sequence[str],
) -> Request:
    """A study whose one arm is the table's own column of predictions. `corpus` has further keys of that section."""
    table = _read(path, [truth, predicted, *groups], corpus)
    labels = _label_rules(path, table[truth], positive)
    cells = table[predicted]
    if (plain := plain_numbers(cells)) is not None and plain.nunique() > limits.LABELS:
        cells = pd.concat([plain.drop_duplicates().head(limits.LABELS + 1), plain.agg(["min", "max"])])  # no classes
    values = set(each(cells, canonical)) - {""}
    numbers = [number_of(value) for value in values]
    # Where the truth is yes/no too, --positive says which of the two counts, in both columns.
    same_classes = bool(positive) and is_binary(classes_in(path, table[truth]))
    yes_no = len(labels) == 1 and is_binary(list(values)) and not same_classes
    classes = {*each(table[truth], canonical), *map(canonical, positive)}
    if threshold is None and not yes_no and values <= classes:
        scores = {label: rule | {"column": predicted} for label, rule in labels.items()}  # it names classes
    elif len(labels) > 1:
        raise InputError(
            f"{path}: column {truth!r} has the classes {', '.join(list(labels)[:6])}, and column {predicted!r} holds "
            "other values. Say which class it predicts with --positive."
        )
    elif threshold is None and not all(number is None or 0 <= number <= 1 for number in numbers):
        raise InputError(f"{path}: column {predicted!r} holds scores outside 0 to 1. Give their --threshold.")
    else:
        scores = {label: {"column": predicted} for label in labels}
    path = path.resolve()
    arm = {
        "method": "scores",
        "path": str(path),
        "scores": scores,
        "threshold": 0.5 if threshold is None else threshold,
    }
    settings = {
        "name": name,
        "description": f"An audit of the predictions in {path.name}.",
        "corpus": {"path": str(path), "labels": labels} | corpus,
        "groups": {group: {"column": group} for group in groups},
        "arms": {"predictions": arm},
        "require": [requirement_of(text) for text in required],
    }
    refuse_unknown_names(study := validate(settings, "audit"))
    return Request(study, "", {})
