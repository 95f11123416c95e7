"""A table's labels together with what qualifies them: the raters' votes, and the sample that they were drawn in."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import VOTE_COLUMNS
from haspi_assets.corpora.samples import UNDRAWN, Design, id_hashes
from haspi_assets.corpora.sections import TableFile
from haspi_assets.corpora.user_files.labels import UNLABELLED, read_labels, read_votes
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import MISSING, canonical, each


@dataclass(frozen=True)
class TableLabels:
    values: dict[str, pd.Series]
    """Each label's column of `Records.labels`."""
    votes: dict[str, pd.DataFrame]
    sample_columns: dict[str, object]
    """Those that the documents of a sampled log gain."""
    notes: list[str]


def table_labels(
    path: Path,
    table: pd.DataFrame,
    file: TableFile,
    ids: pd.Series,
    design: Design | None,
    known_classes: Collection[str] | None = None,
) -> TableLabels:
    """With a design, only the rows that it drew have labels, and an empty cell is a row that the raters skipped."""
    rows, notes = table, list[str]()
    if design:
        design.require_same_log(path, id_hashes(ids), table)
        strata, [rule] = design.strata_of(ids), file.labels.values()
        is_filled = np.zeros(len(table), bool)
        for name in rule.read_columns:
            is_filled |= each(table[name], lambda cell: canonical(cell) not in MISSING).to_numpy(bool)
        rows = table[is_filled & (strata != UNDRAWN)]
        if rows.empty:
            raise InputError(
                f"None of the {len(design.drawn):,} rows that were drawn has a label. Give the raters' file with "
                "--join, and its column of labels with --truth."
            )
        if n_undrawn := is_filled.sum() - len(rows):
            notes.append(
                f"{n_undrawn:,} labelled rows were not drawn in this design, and count as unlabelled. If they are of a "
                "later round, give that round's design."
            )
    values, doubts = read_labels(path, rows, file, known_classes)
    votes = {}
    for name, rule in file.labels.items():
        if rule.votes and not rule.unlabelled:
            counts = read_votes(path, rows, rule)
            if counts.total.max(initial=0) < 2:
                raise InputError(
                    f"{path}: no document has two votes on {name}. If each row is one rater's, name the column of "
                    "their document with --item (`item`). If the column holds labels, leave out --votes (`votes`)."
                )
            by_row = pd.DataFrame(dict(zip(VOTE_COLUMNS, (counts.total, counts.positive), strict=True)), rows.index)
            votes[name] = by_row.reindex(table.index, fill_value=0)
    if not design:
        return TableLabels(values, votes, {}, doubts)
    [(name, of_rows)] = values.items()
    labels = pd.Categorical(of_rows, list({*of_rows.dropna(), UNLABELLED}))
    of_log = pd.Series(labels, rows.index).reindex(table.index, fill_value=UNLABELLED)
    return TableLabels(
        {name: of_log}, votes, design.weighted(strata, (of_log != UNLABELLED).to_numpy()), notes + doubts
    )
