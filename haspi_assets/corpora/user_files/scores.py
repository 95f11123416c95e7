"""Somebody else's scores, by document id."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import among
from haspi_assets.corpora.sections import CorpusSection, ScoreRule
from haspi_assets.corpora.user_files.documents import ids_in, origins_in, require_distinct_ids
from haspi_assets.corpora.user_files.labels import label_of, listed, refuse_near_miss
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import canonical, cell_text, counted, distinct, each, number_of, plain_numbers
from haspi_assets.tables.numbers import with_points
from haspi_assets.tables.reading import read_table


def read_scores(
    path: Path, settings: Mapping[str, Any], required: pd.Series, optional: pd.Series
) -> tuple[pd.DataFrame, list[str]]:
    """Return the scores, documents × labels and indexed by id, and notes on how they were read.

    Every `required` id needs a score. The `optional` ids are kept if the file has them all.
    """
    rules = {label: ScoreRule(**rule) for label, rule in settings["scores"].items()}
    id_column = settings["id"]
    columns = [name for rule in rules.values() for name in (rule.column, rule.confidence, id_column) if name]
    table = read_table(path, columns, names=settings["columns"], sheet=settings["sheet"], encoding=settings["encoding"])
    rows = pd.DataFrame({"doc_id": ids_in(table, id_column), "origin": origins_in(path, table)})
    if id_column:
        require_distinct_ids(rows, id_column)
    if len(missing := required[~among(required, rows["doc_id"])]):
        raise InputError(
            f"{path} has no score for {len(missing):,} of {len(required):,} documents, "
            f"such as the id {missing.iloc[0]!r}. "
            "Add their scores, or check that both files use the same ids."
        )
    is_wanted = among(rows["doc_id"], required)
    if among(optional, rows["doc_id"]).all():
        is_wanted |= among(rows["doc_id"], optional)
    table = table[is_wanted]
    scores = {label: score_column(path, table, rule) for label, rule in rules.items()}
    return pd.DataFrame(scores).set_axis(rows.loc[is_wanted, "doc_id"]), verdict_notes(table, rules)


def verdict_notes(table: pd.DataFrame, rules: Mapping[str, ScoreRule]) -> list[str]:
    """A note that lists the negative classes if there are several, since one may stand for a call that failed."""
    if len(rules) > 1:
        return []
    rule = next(iter(rules.values()))
    if not rule.positive:
        return []
    negatives = [(cell, rows) for cell, rows in counted(table[rule.column]) if label_of(cell, rule) == "0"]
    if len({canonical(cell) for cell, _ in negatives}) < 2:
        return []
    return [f"Taken as negative verdicts in column {rule.column!r}: {listed(negatives)}."]


def score_column(path: Path, table: pd.DataFrame, rule: ScoreRule) -> pd.Series:
    cells = table[rule.column] if rule.positive else with_points(path, table[rule.column])
    values = plain_numbers(cells) if rule.positive is None and rule.at_least is None else None
    if values is None:
        values = each(cells, partial(_score, rule=rule)).astype(float)
    if values.isna().any():
        row = values.isna().idxmax()
        raise InputError(
            f"{path.name}, row {row}: column {rule.column!r} holds {cell_text(cells[row])[:40]!r}, not a score. "
            "Correct the cell, or remove the row."
        )
    if rule.positive and not values.any():
        refuse_near_miss(path, rule, cells)
    if rule.confidence is None:
        return values
    confidence = score_column(path, table, ScoreRule(column=rule.confidence))
    if len(set(map(canonical, distinct(cells)[1]))) > 2 or not confidence.between(0.5, 1).all():
        raise InputError(
            f"{path}: a winning class and its confidence give a score only for two classes, where column "
            f"{rule.confidence!r} lies from 0.5 to 1. Leave the confidence out to audit the verdicts alone."
        )
    # A tie that went to the other class stays below the threshold of 0.5.
    return confidence.where(values == 1, (1 - confidence).clip(upper=np.nextafter(0.5, 0)))


def refuse_unused_ids(corpus: CorpusSection, column: str | None) -> None:
    """Refuse scores that go by an id column of a corpus that numbers its rows: they would go to wrong documents."""
    if corpus.id or not (corpus.path and column):
        return
    label_columns = [*(rule.column for rule in corpus.labels.values()), *filter(None, [corpus.classes])]
    reading: dict[str, Any] = {"names": corpus.columns, "sheet": corpus.sheet, "encoding": corpus.encoding}
    table = read_table(corpus.path, label_columns, optional=[column], **reading)
    if column in table and any(cell_text(cell).strip() != str(row) for row, cell in enumerate(table[column], 1)):
        raise InputError(
            f"{corpus.path} has the column {column!r} that the scores go by, but its documents are named by row "
            f"number. Add `id: {column}` under `corpus`."
        )


def _score(cell: Any, rule: ScoreRule) -> float | None:
    """The cell's number, or its verdict as 0 or 1. None if it holds neither."""
    is_numeric = rule.positive is None and rule.at_least is None
    return number_of((canonical(cell) if is_numeric else label_of(cell, rule)) or "")


def one_sided(scores: np.ndarray) -> str | None:
    """If the scores lie from 0 to 1 and all on one side of 0.5, a phrase that says so. Otherwise None."""
    if scores.min() >= 0.5 and scores.max() <= 1:
        return "no score is below 0.5"
    return "no score reaches 0.5" if scores.min() >= 0 and scores.max() < 0.5 else None
