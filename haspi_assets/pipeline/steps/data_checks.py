"""Checks on a corpus, its splits and its groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import pandas as pd

from haspi_assets.checks import Check, CheckResult, Failures, between, counted
from haspi_assets.corpora.corpus import Corpus, places_of
from haspi_assets.corpora.user_files.labels import UNLABELLED
from haspi_assets.encoding.words import normalise
from haspi_assets.tables.cells import each


@dataclass(frozen=True)
class _Overlap:
    """The texts, or the clusters, that two splits have in common."""

    noun: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"{self.noun}s in both {self.first} and {self.second}"

    def describe(self, count: int) -> str:
        return f"{counted(count, f'{self.noun} is', f'{self.noun}s are')} in both {self.first} and {self.second}"


@dataclass(frozen=True)
class _GroupSide:
    """The documents inside a group, or those outside it. With no group, an axis that has none in this split."""

    split: str
    axis: str
    group: str | None = None
    inside: bool = True

    def __str__(self) -> str:
        if self.group is None:
            return f"{self.axis} in {self.split}"
        return f"{self.axis} {'=' if self.inside else '≠'} {self.group} in {self.split}"

    def describe(self, count: int) -> str:
        if self.group is None:
            return f"{self.axis} has no group in {self.split}"
        return f"{count:,} {'in' if self.inside else 'outside'} {self.axis} = {self.group} in {self.split}"


def _leak_failure(failures: Failures) -> str:
    overlaps: list[_Overlap] = failures.subjects
    spares_test = all({overlap.first, overlap.second} == {"train", "validation"} for overlap in overlaps)
    remedies = {"text": "Remove the duplicates, or set `cluster`.", "cluster": "Move each cluster into one split."}
    remedy = " ".join(dict.fromkeys(remedies[overlap.noun] for overlap in overlaps))
    inflated = "validation" if spares_test else "test"
    return f"{failures.examples(_Overlap.describe)}, so {inflated} scores may be too high. {remedy}"


def _group_counts_failure(failures: Failures, min_group: int | str = "`fairness.min_group`") -> str:
    return (
        f"{failures.count('group has', 'groups have')} fewer than {min_group} documents inside or outside "
        f"({failures.examples(_GroupSide.describe)}), so gaps there are unreliable. "
        "Add documents, merge small groups, or lower `fairness.min_group`."
    )


SPLITS_NOT_EMPTY = Check[Failures](
    "splits_not_empty",
    "error",
    "documents in every split",
    between(1),
    failure=lambda failures: (
        f"{failures.count('split has', 'splits have')} no documents ({failures.examples(lambda split, _: split)}), "
        "so the study cannot run. Add rows, or check `split` and `limit`."
    ),
    blames_input=True,
)
NO_NULLS = Check[Failures](
    "no_nulls",
    "error",
    "a value for every label",
    failure=lambda failures: (
        f"{failures.count('label is', 'labels are')} missing ({failures.examples(lambda cell, _: cell)}), "
        "so the truth there is unknown. Fill in each label, or remove its row."
    ),
    blames_input=True,
)
LABEL_VALUES = Check[Failures](
    "label_values",
    "error",
    "labels of 0/1, true/false or yes/no",
    lambda values: values.isin(["0", "1", UNLABELLED]) | values.isna(),
    failure=lambda failures: (
        f"{failures.count('label is', 'labels are')} not 0/1, true/false or yes/no ({failures.examples()}), "
        "so it is unclear which documents are positive."
    ),
    advice="Say which values count with `positive` or `at_least`, or use `classes`.",
    blames_input=True,
)
ONE_CLASS = Check[Failures](
    "one_class",
    "error",
    "exactly one of the exclusive classes a document",
    between(1, 1),
    failure=lambda failures: (
        f"{failures.count('document does', 'documents do')} not have exactly one class "
        f"({failures.examples(lambda row, n_classes: f'{row} has {n_classes}')}), so the classes are not exclusive. "
        "Correct the labels, or remove `exclusive`."
    ),
    blames_input=True,
)
NO_LEAKS = Check("no_leaks", "warn", "no text or cluster in two splits", between(0, 0), failure=_leak_failure)
NO_EMPTY_TEXTS = Check[Failures](
    "no_empty_texts",
    "warn",
    "no empty texts",
    between(0, 0),
    failure=lambda failures: (
        f"{counted(sum(failures.values), 'text is', 'texts are')} empty "
        f"({failures.examples(lambda split, count: f'{count:,} in {split}')}), so a model has nothing to read there. "
        "Remove each such row, or check that `text` names the right column."
    ),
)
RATIONALE_MASKS = Check[Failures](
    "rationale_masks",
    "warn",
    "no rationale mask of the wrong length",
    between(0, 0),
    failure=lambda failures: (
        f"{counted(sum(failures.values), 'rationale mask has', 'rationale masks have')} the wrong length "
        f"({failures.examples(lambda doc_id, count: f'{count:,} in document {doc_id}')}), "
        "so plausibility rests on fewer rationales. Give each mask one entry for each word of its text."
    ),
)
POSITIVES = Check[Failures](
    "positives_per_label",
    "warn",
    "at least 10 positives and negatives for each label",
    between(10),
    failure=lambda failures: (
        "This split has fewer than 10 positives or negatives for a label "
        f"({failures.examples()}), so results for that label are imprecise. Label more documents, or drop the label."
    ),
)
UNKNOWN_TOKENS = Check[Failures](
    "unknown_tokens",
    "warn",
    "the encoder to know 90% of the tokens",
    between(0, 0.1),
    failure=lambda failures: f"{failures.values[0]:.1%} of the tokens are not in the encoder's vocabulary.",
    advice="The model cannot see those words: choose an encoder for this language.",
)
WORDS_READ = Check[Failures](
    "words_read",
    "warn",
    "the encoder to read 80% of the words",
    between(0.8),
    failure=lambda failures: (
        f"The encoder cuts long texts short and reads only {failures.values[0]:.1%} of the words, "
        "so scores and explanations ignore the other words."
    ),
    advice="`truncation: windows` reads them all.",
)
GROUP_COUNTS = Check[Failures](
    "group_counts",
    "warn",
    "at least `fairness.min_group` documents in and outside each group",
    failure=_group_counts_failure,
)

CORPUS_CHECKS = (SPLITS_NOT_EMPTY, NO_NULLS, LABEL_VALUES, NO_LEAKS, NO_EMPTY_TEXTS, RATIONALE_MASKS)


def check_corpus(corpus: Corpus, origins: Mapping[str, str], *, has_texts: bool = True) -> list[CheckResult]:
    """Run CORPUS_CHECKS. `origins` names the file behind each split, for messages."""
    documents, sizes = corpus.documents, corpus.sizes()
    origins_of_labels = documents["origin"].array.take(places_of(corpus.labels["doc_id"], documents["doc_id"]))
    labels = corpus.labels.assign(origin=origins_of_labels)
    cells = labels["origin"] + ", label " + labels["label"]
    texts = each(documents["text"], lambda text: " ".join(normalise(text).casefold().split()) or None)
    n_empty = (texts.isna() & has_texts).groupby(documents["split"]).sum()
    splits = documents["split"]
    if "fold" in documents:
        splits = ("fold " + documents["fold"].astype("str")).fillna(splits)
    clusters = documents["part"] + "/" + documents["cluster"]
    leaks = _overlaps(texts, splits, "text") | _overlaps(clusters, splits, "cluster")
    return [
        SPLITS_NOT_EMPTY.run(
            [f"{file}, split {split}" for split, file in origins.items()], [sizes.get(split, 0) for split in origins]
        ),
        NO_NULLS.run(cells, labels["value"]),
        LABEL_VALUES.run(cells, labels["value"]),
        NO_LEAKS.run(leaks, leaks.values()),
        NO_EMPTY_TEXTS.run(n_empty.index, n_empty),
        RATIONALE_MASKS.run(corpus.rationales["doc_id"], corpus.rationales["n_ragged"], "masks left out of {}".format),
    ]


def check_one_class(corpus: Corpus) -> CheckResult:
    """Check that each labelled document has exactly one of the exclusive classes."""
    labels = corpus.labels[corpus.labels["value"] != UNLABELLED]
    n_classes = (labels["value"] == "1").groupby(labels["doc_id"], sort=False).sum()
    return ONE_CLASS.run(corpus.documents.set_index("doc_id")["origin"][n_classes.index], n_classes)


def _overlaps(keys: pd.Series, splits: pd.Series, noun: str) -> dict[_Overlap, int]:
    """For each pair of splits, how many distinct keys are in both."""
    by_split = {split: set(group.dropna()) for split, group in keys.groupby(splits, sort=False) if group.notna().any()}
    return {
        _Overlap(noun, first, second): len(by_split[first] & by_split[second])
        for first, second in combinations(by_split, 2)
    }


def check_positives(truth: pd.DataFrame) -> CheckResult:
    truth = truth.dropna(axis=1, how="all")  # the findings tell of a label that no row has
    counts = {f"{label} positives": int(column.sum()) for label, column in truth.items()}
    counts |= {f"{label} negatives": int((~column).sum()) for label, column in truth.items()}
    return POSITIVES.run(counts, counts.values())


def check_group_counts(counts: pd.DataFrame, axes: list[tuple[str, str]], min_group: int) -> CheckResult:
    """Check each group's smaller side. `axes` are the (split, axis) pairs that should have groups."""
    sizes = {_GroupSide(split, axis): 0 for split, axis in axes}
    for split, axis, name, n_group, n_rest in counts.to_numpy():
        sizes.pop(_GroupSide(split, axis), None)
        sizes[_GroupSide(split, axis, name, inside=n_group <= n_rest)] = min(n_group, n_rest)
    check = replace(
        GROUP_COUNTS,
        expected=f"at least {min_group} documents in and outside each group",
        accepts=between(min_group),
        failure=partial(_group_counts_failure, min_group=min_group),
    )
    return check.run(sizes, sizes.values())
