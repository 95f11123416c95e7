"""The stages that need no model: the corpus, its splits and its groups."""

from pathlib import Path

import pandas as pd

from haspi_assets.assets import data_checks
from haspi_assets.assets.expectations import CheckResult
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora.corpus import truth_matrix
from haspi_assets.corpora.groups import group_counts, intersections, keyword_memberships, membership_table
from haspi_assets.encoding.words import split_words, term_of
from haspi_assets.report import figures
from haspi_assets.study.planner import Planner


def corpus_checks(planner: Planner) -> list[CheckResult]:
    study = planner.study
    files = {split: study.evaluate.get(split, study.corpus).path for split in study.splits}
    origins = {split: Path(path).name if path else str(study.corpus.source) for split, path in files.items()}
    return data_checks.check_corpus(planner.corpus, origins, has_texts=bool(study.corpus.text or study.corpus.source))


@stage(checks=data_checks.CORPUS_CHECKS)
def corpus(build: Build) -> Result:
    """The study's files, read and checked: texts, labels, splits and group columns."""
    read = build.planner.corpus
    documents = read.documents.drop(columns="origin")
    return Result(
        tables={
            "all_documents": documents,
            "all_labels": read.labels,
            "tags": read.tags,
            "votes": read.rationales,
        },
        headline={
            "documents": len(documents),
            **read.sizes(),
            "provenance": " ".join(read.notes) or "Your own file.",
        },
        preview=documents[["doc_id", "split", "text"]],
        figure=figures.bars(pd.Series(read.sizes()), "Documents"),
        checks=corpus_checks(build.planner),
        facts={"digests": read.digests(build.planner.study.splits), "notes": list(read.notes)},
    )


@stage(checks=[data_checks.POSITIVES])
def split(build: Build) -> Result:
    """One split's documents and labels."""
    source = build.input("corpus")
    documents = source.table("all_documents").loc[lambda rows: rows["split"] == build.settings["split"]]
    labels, votes = (
        source.table(name).loc[lambda rows: rows["doc_id"].isin(documents["doc_id"])]
        for name in ("all_labels", "votes")
    )
    labels = labels.assign(truth=labels["value"] == "1").drop(columns="value")
    tables = {"documents": documents, "labels": labels, "rationales": votes}
    if "fold" in documents:
        tables["folds"] = documents[["doc_id", "fold"]].dropna()
    if build.settings["has_results"]:
        words = documents["text"].map(split_words)
        terms = words.map(lambda row: [term_of(word) for word in row])
        tables["document_words"] = documents[["doc_id"]].assign(words=words, terms=terms)
    truth = truth_matrix(documents, labels)
    return Result(
        tables=tables,
        headline={
            "documents": len(documents),
            **{f"positives: {label}": truth[label].sum() for label in truth},
        },
        preview=documents[["doc_id", "text"]].join(truth.add_prefix("label "), on="doc_id"),
        figure=figures.bars(truth.mean(), "Share of documents with the label"),
        checks=[data_checks.check_positives(truth)],
    )


@stage(kinds=["pytorch", "huggingface"])
def entities(build: Build) -> Result:
    """The documents in which a token classifier finds a named entity of the wanted classes."""
    from haspi_assets.encoding.entities import names_entity

    documents = pd.concat(split.documents for split in build.splits.values())
    texts, settings = documents["text"].tolist(), build.settings
    found = names_entity(
        texts, build.encoder_folder(), settings["classes"], settings["keywords"], build.runtime, build.progress
    )
    return Result(
        tables={"members": documents.loc[found, ["doc_id"]]},
        headline={"documents": len(documents), "with an entity": found.sum()},
        preview=documents.loc[found, ["doc_id", "split", "text"]],
        figure=figures.bars(documents.assign(found=found).groupby("split")["found"].mean(), "Share with an entity"),
    )


@stage(checks=[data_checks.GROUP_COUNTS])
def groups(build: Build) -> Result:
    """The groups that each document is in, from a column, or from keywords or entities in its full text."""
    found, sizes, axes = [build.input("corpus").table("tags")], [], []
    for file in build.settings["files"]:
        documents = pd.concat([build.splits[name].documents for name in file["splits"]])
        found += [keyword_memberships(documents, axis, lists) for axis, lists in file["keywords"].items()]
        declared = [(axis, name) for axis, lists in file["keywords"].items() for name in lists]
        for axis, role in file["entities"].items():
            members = build.input(role).table("members")["doc_id"]
            found.append(
                membership_table((doc_id, axis, axis) for doc_id in members[members.isin(documents["doc_id"])])
            )
            declared.append((axis, axis))
        for axis, parts in file["intersect"].items():
            members = pd.concat(found)
            found.append(intersections(members[members["doc_id"].isin(documents["doc_id"])], axis, parts))
        sizes.append(group_counts(documents, pd.concat(found), declared))
        axes += [(file["splits"][-1], axis) for axis in file["axes"]]
    memberships, counts = pd.concat(found), pd.concat(sizes)
    audited = counts[counts["split"].isin(build.settings["result_splits"])].sort_values("n_group", ascending=False)
    names = [f"{split} · {axis}: {name}" for split, axis, name in audited[["split", "axis", "group_name"]].to_numpy()]
    return Result(
        tables={"memberships": memberships, "group_counts": counts},
        headline={
            "groups": len(counts[["axis", "group_name"]].drop_duplicates()),
            "memberships": len(memberships),
        },
        preview=audited,
        figure=figures.bars(audited["n_group"].set_axis(names), "Documents"),
        checks=[data_checks.check_group_counts(audited, axes, build.settings["min_group"])],
    )
