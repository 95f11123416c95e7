"""Checks on a corpus, its splits and its groups."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import pandas as pd

from haspi_assets.checks import Check, CheckResult, between
from haspi_assets.corpora.corpus import Corpus
from haspi_assets.corpora.user_files.labels import UNLABELLED
from haspi_assets.encoding.words import normalise

SPLITS_NOT_EMPTY = Check("splits_not_empty", "error", "documents in every split", between(1), blames_input=True)
NO_NULLS = Check("no_nulls", "error", "a value for every label", blames_input=True)
LABEL_VALUES = Check(
    "label_values",
    "error",
    "labels of 0/1, true/false or yes/no",
    lambda values: values.isin(["0", "1", UNLABELLED]) | values.isna(),
    blames_input=True,
)
ONE_CLASS = Check(
    "one_class", "error", "exactly one of the exclusive classes a document", between(1, 1), blames_input=True
)
NO_LEAKS = Check("no_leaks", "warn", "no text or cluster in two splits", between(0, 0))
NO_EMPTY_TEXTS = Check("no_empty_texts", "warn", "no empty texts", between(0, 0))
RATIONALE_MASKS = Check("rationale_masks", "warn", "no rationale mask of the wrong length", between(0, 0))
POSITIVES = Check("positives_per_label", "warn", "at least 10 positives and negatives for each label", between(10))
UNKNOWN_TOKENS = Check("unknown_tokens", "warn", "the encoder to know 90% of the tokens", between(0, 0.1))
WORDS_READ = Check("words_read", "warn", "the encoder to read 80% of the words", between(0.8))
GROUP_COUNTS = Check("group_counts", "warn", "at least `fairness.min_group` documents in and outside each group")

CORPUS_CHECKS = (SPLITS_NOT_EMPTY, NO_NULLS, LABEL_VALUES, NO_LEAKS, NO_EMPTY_TEXTS, RATIONALE_MASKS)


def check_corpus(corpus: Corpus, origins: Mapping[str, str], *, has_texts: bool = True) -> list[CheckResult]:
    """Run CORPUS_CHECKS. `origins` names the file behind each split, for messages."""
    documents, sizes = corpus.documents, corpus.sizes()
    labels = corpus.labels.merge(documents[["doc_id", "origin"]], on="doc_id")
    cells = labels["origin"] + ", label " + labels["label"]
    texts = documents["text"].map(lambda text: " ".join(normalise(text).casefold().split()) or None)
    n_empty = (texts.isna() & has_texts).groupby(documents["split"]).sum()
    splits = documents["split"]
    if "fold" in documents:
        splits = ("fold " + documents["fold"].astype("str")).fillna(splits)
    clusters = documents["part"] + "/" + documents["cluster"]
    leaks = _overlaps(texts, splits, "texts") | _overlaps(clusters, splits, "clusters")
    return [
        SPLITS_NOT_EMPTY.run(
            [f"{file}, split {split}" for split, file in origins.items()], [sizes.get(split, 0) for split in origins]
        ),
        NO_NULLS.run(cells, labels["value"]),
        LABEL_VALUES.run(
            cells, labels["value"], " Say which values count with `positive` or `at_least`, or use `classes`."
        ),
        NO_LEAKS.run(leaks, leaks.values()),
        NO_EMPTY_TEXTS.run(n_empty.index, n_empty),
        RATIONALE_MASKS.run("masks left out of " + corpus.rationales["doc_id"], corpus.rationales["n_ragged"]),
    ]


def check_one_class(corpus: Corpus) -> CheckResult:
    """Check that each labelled document has exactly one of the exclusive classes."""
    labels = corpus.labels[corpus.labels["value"] != UNLABELLED]
    n_classes = (labels["value"] == "1").groupby(labels["doc_id"], sort=False).sum()
    return ONE_CLASS.run(corpus.documents.set_index("doc_id")["origin"][n_classes.index], n_classes)


def _overlaps(keys: pd.Series, splits: pd.Series, noun: str) -> dict[str, int]:
    """For each pair of splits, how many distinct keys are in both."""
    by_split = {split: set(group.dropna()) for split, group in keys.groupby(splits, sort=False) if group.notna().any()}
    return {f"{noun} in both {a} and {b}": len(by_split[a] & by_split[b]) for a, b in combinations(by_split, 2)}


def check_positives(truth: pd.DataFrame) -> CheckResult:
    counts = {f"{label} positives": int(column.sum()) for label, column in truth.items()}
    counts |= {f"{label} negatives": int((~column).sum()) for label, column in truth.items()}
    return POSITIVES.run(counts, counts.values())


def check_group_counts(counts: pd.DataFrame, axes: list[tuple[str, str]], min_group: int) -> CheckResult:
    """Check each group's smaller side. `axes` are the (split, axis) pairs that should have groups."""
    sizes = {f"{axis} in {split}": 0 for split, axis in axes}
    for split, axis, name, n_group, n_rest in counts.to_numpy():
        sizes.pop(f"{axis} in {split}", None)
        sizes[f"{axis} {'=' if n_group <= n_rest else '≠'} {name} in {split}"] = min(n_group, n_rest)
    expected = f"at least {min_group} documents in and outside each group"
    return replace(GROUP_COUNTS, expected=expected, accepts=between(min_group)).run(sizes, sizes.values())
