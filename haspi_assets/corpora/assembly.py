"""A study's corpus and its further test files, read and joined into one Corpus."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from haspi_assets.corpora.builtin.sources import SOURCES, source_files
from haspi_assets.corpora.corpus import MAIN, Corpus, Records
from haspi_assets.corpora.groups.columns import column_memberships
from haspi_assets.corpora.groups.keywords import membership_table
from haspi_assets.corpora.sections import CorpusSection, EvaluateSection, Folds, GroupRule
from haspi_assets.corpora.splits.folds import given_folds, seeded_folds
from haspi_assets.corpora.splits.seeded import assign_splits, divided, sample
from haspi_assets.corpora.user_files.documents import read_user_file
from haspi_assets.corpora.user_files.labels import UNLABELLED
from haspi_assets.corpora.user_files.rationales import read_masks
from haspi_assets.encoding.words import split_words
from haspi_assets.errors import InputError, suggestion
from haspi_assets.tables.cells import cell_text
from haspi_assets.tables.formats import require_readable_size
from haspi_assets.tables.reading import read_table
from warehouse.files import checksum, sha256_of


class Layout(Protocol):
    """The part of a study that says which documents it has."""

    corpus: CorpusSection
    groups: dict[str, GroupRule]
    evaluate: dict[str, EvaluateSection]
    folds: Folds | None

    @property
    def own_splits(self) -> list[str]: ...

    @property
    def splits(self) -> list[str]: ...

    def groups_of(self, split: str) -> dict[str, GroupRule]: ...


@dataclass(frozen=True)
class CorpusFiles:
    """The files that a study reads. A user's file is named by its part, a source's by its upstream name."""

    upstream: Mapping[str, Path]
    own: Mapping[str, Path]

    @classmethod
    def locate(cls, study: Layout, downloads: Path) -> "CorpusFiles":
        own = {name: file.path for name, file in study.evaluate.items()}
        if study.corpus.path:
            own[MAIN] = study.corpus.path
        for part, path in own.items():
            if not path.is_file():
                raise InputError(f"{f'evaluate.{part}' if part else 'corpus'}.path: there is no file {path}.")
            require_readable_size(path)
        source = study.corpus.source
        return cls(source_files(SOURCES[source], study.corpus.data_dir, downloads / source) if source else {}, own)

    def checksums(self, memos: Path) -> dict[str, dict[str, str]]:
        return {
            kind: {name: checksum(path, memos) for name, path in files.items()} for kind, files in vars(self).items()
        }


def read_corpus(study: Layout, files: CorpusFiles) -> Corpus:
    documents, labels, tags = [], [], [membership_table([])]
    notes: list[str] = []
    rationales: list[tuple[Any, ...]] = []
    taken: set[str] = set()
    for part, records in _parts(study, files):
        rows = records.documents
        if study.corpus.context and "context" not in rows:
            rows = rows.assign(context="")
        if part and not (study.evaluate[part].id and taken.isdisjoint(rows["doc_id"])):
            rows = rows.assign(doc_id=f"{part}:" + rows["doc_id"])
        if taken and not taken.isdisjoint(rows["doc_id"]):
            raise InputError(f"evaluate.{part}: its ids clash with another file's. Rename it.")
        taken.update(rows["doc_id"].tolist())
        if study.corpus.keep or any(file.keep for file in study.evaluate.values()):
            kept = [*(study.corpus.keep or ()), *((study.evaluate[part].keep or ()) if part else ())]
            rows = rows.assign(metadata=_metadata(records.columns.loc[rows.index].filter(kept)))
        documents.append(rows.assign(part=part, position=np.arange(len(rows))))
        for label, values in records.labels.loc[rows.index].items():
            labels.append(pd.DataFrame({"doc_id": rows["doc_id"], "label": label, "value": values}, dtype="str"))
        for axis, rule in study.groups_of(part).items():
            if rule.read_columns and all(name in records.columns for name in rule.read_columns):
                file = files.own[part].name if part in files.own else str(study.corpus.source)
                members, doubts = column_memberships(rows["doc_id"], records.columns.loc[rows.index], axis, rule, file)
                tags.append(members)
                notes += doubts if part in files.own else []
        rationales += _votes(rows, records)
        notes += records.notes
    return Corpus(
        pd.concat(documents, ignore_index=True).astype({"cluster": "str"}),
        pd.concat(labels, ignore_index=True),
        pd.concat(tags, ignore_index=True),
        pd.DataFrame(rationales, columns=["doc_id", "label", "votes", "n_masks", "n_ragged"]),
        notes,
    )


def _metadata(kept: pd.DataFrame) -> list[str]:
    """Each row as a JSON object of texts, with null for an empty cell."""
    rows = kept.to_numpy().tolist()
    return [json.dumps({name: cell_text(cell) or None for name, cell in zip(kept, row, strict=True)}) for row in rows]


def _columns(groups: Mapping[str, GroupRule]) -> list[str]:
    return [name for rule in groups.values() for name in rule.read_columns]


def _parts(study: Layout, files: CorpusFiles) -> Iterator[tuple[str, Records]]:
    corpus, classes = study.corpus, None
    columns = [*_columns(study.groups), *(corpus.keep or ())]
    if study.folds and study.folds.column:
        columns.append(study.folds.column)
    if corpus.source:
        records = _read_source(corpus, files.upstream, columns)
    else:
        records = read_user_file(files.own[MAIN], corpus, corpus.split, columns, ())
        if corpus.rationales:
            records = replace(records, masks=read_masks(files.own[MAIN], corpus), masks_for_every_label=True)
        classes = [label for label in records.labels if label not in corpus.labels]
        if records.notes and "train" in study.own_splits and records.labels.isin(["0", UNLABELLED]).all(axis=None):
            raise InputError(f"corpus.labels: no row is positive, so nothing can be fitted. {' '.join(records.notes)}")
    yield MAIN, _divided(records, study)
    for name, file in study.evaluate.items():
        inherited = {} if file.labels or file.classes else {"labels": corpus.labels, "classes": corpus.classes}
        file = file.model_copy(update={"text": file.text or corpus.text} | inherited)
        own, shared = [*_columns(file.groups), *(file.keep or ())], [*_columns(study.groups), *(corpus.keep or ())]
        further = read_user_file(files.own[name], file, None, own, shared, classes)
        if unknown := [label for label in further.labels if label not in records.labels]:
            raise InputError(
                f"evaluate.{name}: the corpus has no label {unknown[0]!r}. {suggestion(unknown[0], records.labels)}"
            )
        yield name, _limited(replace(further, documents=further.documents.assign(split=name)), file.limit, name)


def _limited(records: Records, limit: int | None, name: str) -> Records:
    rows, total = sample(records.documents, limit, "limit"), len(records.documents)
    notes = [f"`limit` keeps {len(rows):,} of {total:,} documents of {name}."] if len(rows) < total else []
    return replace(records, documents=rows, notes=[*records.notes, *notes])


def _divided(records: Records, study: Layout) -> Records:
    """Into the study's splits or folds."""
    if anew := study.corpus.resplit:
        shares = {"test": anew.test, "validation": anew.validation}
        splits: pd.Series | str = divided(records.documents, records.labels, shares, f"resplit {anew.seed}")
    else:
        splits = "test" if study.folds else assign_splits(records.documents, records.labels, study.own_splits)
    rows = records.documents.assign(split=splits)
    used = rows["split"].isin(study.splits)
    notes = (
        [f"{(~used).sum():,} documents are in splits that no arm needs, and are left out."] if not used.all() else []
    )
    records = _limited(
        replace(records, documents=rows[used], notes=[*records.notes, *notes]), study.corpus.limit, "the corpus"
    )
    if study.folds is None or (rows := records.documents).empty:
        return records
    if study.folds.column:
        folds = given_folds(rows, records.columns.loc[rows.index, study.folds.column], study.folds.count)
    else:
        folds = seeded_folds(rows, records.labels.loc[rows.index], study.folds.count)
    return replace(records, documents=rows.assign(fold=folds.astype("Int64")))


def _read_source(corpus: CorpusSection, files: Mapping[str, Path], columns: list[str]) -> Records:
    source = SOURCES[str(corpus.source)]
    records = source.read(files)
    own = {key: column for key in ("cluster", "context") if (column := getattr(corpus, key))}
    for column in [*columns, *own.values()]:
        if column not in records.columns:
            raise InputError(
                f"The source {corpus.source} has no column {column!r}. {suggestion(column, records.columns)}"
            )
    records = replace(records, documents=records.documents.assign(**{key: records.columns[own[key]] for key in own}))
    notes = [source.provenance, *records.notes]
    if any(sha256 and sha256_of(files[file]) != sha256 for file, (_, sha256) in source.downloads.items()):
        notes.append("This is not the published copy: its checksums differ.")
    return replace(records, notes=notes)


def _votes(documents: pd.DataFrame, records: Records) -> Iterator[tuple[Any, ...]]:
    """For each positive document with masks, how many mark each word. A mask of the wrong length has no vote."""
    if records.masks is None:
        return
    for label in records.labels.columns[: None if records.masks_for_every_label else 1]:
        positive = documents[records.labels.loc[documents.index, label] == "1"]
        for doc_id, text, masks in zip(
            positive["doc_id"], positive["text"], records.masks[positive.index], strict=True
        ):
            if masks:
                length = len(split_words(text))
                whole = [mask for mask in masks if len(mask) == length]
                votes = np.sum([[0] * length, *whole], axis=0, dtype=int).tolist()
                yield doc_id, label, votes, len(whole), len(masks) - len(whole)


def corpus_rows(study: Layout, files: CorpusFiles) -> pd.DataFrame:
    """Every row and column as text, by origin. An empty cell is null."""
    corpus = study.corpus
    if corpus.source:
        records = SOURCES[corpus.source].read(files.upstream)
        table = records.documents[["doc_id", "split", "text"]].join([records.labels, records.columns])
        table.index = pd.Index(records.documents["origin"])
    else:
        table = read_table(path := files.own[MAIN], corpus.named_columns, every_column=True, **corpus.reading)
        table.index = pd.Index([f"{path.name}, row {row}" for row in table.index])
    texts = table.map(cell_text).astype("str")
    return texts.where(texts.apply(lambda own: own.str.strip() != ""))
