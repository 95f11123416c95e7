"""A study's corpus and its further test files, read and joined into one Corpus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import MAIN, Corpus, Records
from haspi_assets.corpora.groups import column_memberships, membership_table
from haspi_assets.corpora.sources import SOURCES, source_files
from haspi_assets.corpora.splits import assign_splits, sample
from haspi_assets.corpora.user_file import read_user_file
from haspi_assets.encoding.words import split_words
from haspi_assets.errors import InputError, suggestion
from haspi_assets.study.data_sections import GroupRule
from haspi_assets.study.schema import Study
from warehouse.files import checksum, sha256_of


@dataclass(frozen=True)
class CorpusFiles:
    """The files that a study reads. A user's file is named by its part, a source's by its upstream name."""

    upstream: Mapping[str, Path]
    own: Mapping[str, Path]

    @classmethod
    def locate(cls, study: Study, downloads: Path) -> "CorpusFiles":
        own = {name: file.path for name, file in study.evaluate.items()}
        if study.corpus.path:
            own[MAIN] = study.corpus.path
        for part, path in own.items():
            if not path.is_file():
                raise InputError(f"{f'evaluate.{part}' if part else 'corpus'}.path: there is no file {path}.")
        source = study.corpus.source
        return cls(source_files(SOURCES[source], study.corpus.data_dir, downloads / source) if source else {}, own)

    def checksums(self, memos: Path) -> dict[str, dict[str, str]]:
        return {
            kind: {name: checksum(path, memos) for name, path in files.items()} for kind, files in vars(self).items()
        }


def read_corpus(study: Study, files: CorpusFiles) -> Corpus:
    documents, labels, tags = [], [], [membership_table([])]
    notes: list[str] = []
    rationales: list[tuple[Any, ...]] = []
    taken: set[str] = set()
    for part, records, limit in _parts(study, files):
        rows = sample(records.documents, limit, "limit")
        if part and not (study.evaluate[part].id and taken.isdisjoint(rows["doc_id"])):
            rows = rows.assign(doc_id=f"{part}:" + rows["doc_id"])
        if not taken.isdisjoint(rows["doc_id"]):
            raise InputError(f"evaluate.{part}: its ids clash with another file's. Rename it.")
        taken.update(rows["doc_id"])
        documents.append(rows.assign(part=part, position=np.arange(len(rows))))
        for label, values in records.labels.loc[rows.index].items():
            labels.append(pd.DataFrame({"doc_id": rows["doc_id"], "label": label, "value": values}, dtype="str"))
        for axis, rule in study.groups_of(part).items():
            if rule.column in records.columns:
                cells = records.columns.loc[rows.index, rule.column]
                tags.append(column_memberships(rows["doc_id"], cells, axis, rule.separator))
        rationales += _votes(rows, records)
        notes += records.notes
        if len(rows) < len(records.documents):
            notes.append(
                f"`limit` keeps {len(rows):,} of {len(records.documents):,} documents of {part or 'the corpus'}."
            )
    return Corpus(
        pd.concat(documents, ignore_index=True).astype({"cluster": "str"}),
        pd.concat(labels, ignore_index=True),
        pd.concat(tags, ignore_index=True),
        pd.DataFrame(rationales, columns=["doc_id", "label", "votes", "n_masks", "n_ragged"]),
        notes,
    )


def _columns(groups: Mapping[str, GroupRule]) -> list[str]:
    return [rule.column for rule in groups.values() if rule.column]


def _parts(study: Study, files: CorpusFiles) -> Iterator[tuple[str, Records, int | None]]:
    corpus = study.corpus
    if corpus.source:
        records = _read_source(corpus.source, files.upstream, _columns(study.groups))
    else:
        records = read_user_file(files.own[MAIN], corpus, corpus.split, _columns(study.groups), ())
    splits = assign_splits(records.documents, records.labels)
    yield MAIN, replace(records, documents=records.documents.assign(split=splits)), corpus.limit
    for name, file in study.evaluate.items():
        file = file.model_copy(update={"text": file.text or corpus.text, "labels": file.labels or corpus.labels})
        records = read_user_file(files.own[name], file, None, _columns(file.groups), _columns(study.groups))
        yield name, replace(records, documents=records.documents.assign(split=name)), file.limit


def _read_source(name: str, files: Mapping[str, Path], group_columns: list[str]) -> Records:
    source = SOURCES[name]
    records = source.read(files)
    for column in group_columns:
        if column not in records.columns:
            raise InputError(
                f"groups: the source {name} has no column {column!r}. {suggestion(column, records.columns)}"
            )
    notes = [source.provenance, *records.notes]
    if any(sha256 and sha256_of(files[file]) != sha256 for file, (_, sha256) in source.downloads.items()):
        notes.append("This is not the published copy: its checksums differ.")
    return replace(records, notes=notes)


def _votes(documents: pd.DataFrame, records: Records) -> Iterator[tuple[Any, ...]]:
    """For each positive document with masks, how many mark each word. A mask of the wrong length has no vote."""
    if records.masks is None:
        return
    label = records.labels.columns[0]
    positive = documents[records.labels.loc[documents.index, label] == "1"]
    for doc_id, text, masks in zip(positive["doc_id"], positive["text"], records.masks[positive.index], strict=True):
        if masks:
            length = len(split_words(text))
            whole = [mask for mask in masks if len(mask) == length]
            votes = np.sum([[0] * length, *whole], axis=0, dtype=int).tolist()
            yield doc_id, label, votes, len(whole), len(masks) - len(whole)
