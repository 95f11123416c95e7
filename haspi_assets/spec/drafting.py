"""Studies written for the user: a commented file for `init`, and the settings that `audit` runs."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.corpora.cells import canonical, cell_text, each, number_of
from haspi_assets.corpora.labels import classes_in, is_binary
from haspi_assets.corpora.tables import read_table
from haspi_assets.errors import InputError, suggestion
from haspi_assets.spec.loading import BUILT_IN, Settings, validate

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
    plain = unicodedata.normalize("NFKD", Path(path.name.removesuffix(".gz")).stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("_.-")[:70] or "study"
    return f"my-{name}" if name.lower() in BUILT_IN else name


def read_columns(path: Path, wanted: Sequence[str | None], reading: Mapping[str, Any]) -> pd.DataFrame:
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


def label_rules(
    path: Path, cells: pd.Series, positive: Sequence[str], negative: Sequence[str] = (), at_least: float | None = None
) -> Settings:
    """One label for a yes/no column or a list of positive values. Otherwise one label a class."""
    column = str(cells.name)
    if at_least is not None:
        if positive or negative:
            raise InputError("--truth-at-least takes the place of --positive and --negative.")
        return {column: {"column": column, "at_least": at_least}}
    classes = classes_in(path, cells)
    if negative and set(map(canonical, negative)).isdisjoint(map(canonical, [*classes, *set(each(cells, cell_text))])):
        raise InputError(f"{path}: column {column!r} never holds {negative[0]!r}. {suggestion(negative[0], classes)}")
    if positive := positive or ["1"] * bool(negative):
        if set(map(canonical, positive)).isdisjoint(map(canonical, classes)):
            raise InputError(
                f"{path}: column {column!r} never holds {positive[0]!r}. {suggestion(positive[0], classes)}"
            )
        return {
            column: {"column": column, "positive": list(positive)} | ({"negative": list(negative)} if negative else {})
        }
    if is_binary(classes):
        return {column: {"column": column}}
    numbers = [number_of(name) for name in classes]
    if any(number is not None and not number.is_integer() for number in numbers):
        raise InputError(f"{path}: column {column!r} holds fractions, not classes. Give --truth-at-least.")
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
    negative: Sequence[str] = (),
    at_least: float | None = None,
) -> list[str]:
    """Returns the names of the study's labels."""
    if out.exists():
        raise InputError(f"{out} exists already, and is left as it is. Choose another name with --out.")
    table = read_columns(path, [text, *labels, *groups], reading)
    rules: Settings = {}
    for column in labels:
        own = label_rules(path, table[column], positive, negative, at_least)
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
