"""What swapping identity terms does to the verdicts of a model that `audit` was given."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from haspi_assets.auditing import counterfactuals
from haspi_assets.corpora.groups.swaps import swapped_documents
from haspi_assets.corpora.user_files.labels import item_counts
from haspi_assets.errors import InputError
from haspi_assets.study_file.swap_terms import SwapTerms
from haspi_assets.tables.cells import MISSING, cell_text, named

_DOCUMENTS_SEARCHED, _MOST_NAMES = 20_000, 12
Terms = dict[str, list[str]]


def given_terms(swaps: Mapping[str, str | Sequence[str]]) -> Terms:
    try:
        return TypeAdapter(dict[str, SwapTerms]).validate_python(swaps)
    except ValidationError as error:
        raise InputError(
            f"`swaps` takes terms by axis, as {{'gender': ['he/she']}}: {error.errors()[0]['msg']}"
        ) from None


def default_terms(groups: pd.DataFrame) -> Terms:
    """The built-in gendered pairs, and for each column with a few groups that are named in words, those names."""
    terms = given_terms({"gender": "gender"})
    for axis, cells in groups.items():
        names = (
            {cell_text(named(item)).strip().casefold() for item, _ in item_counts(cells)} - MISSING - {"none", "other"}
        )
        words = sorted(name for name in names if len(name) > 2 and name.replace(" ", "").isalpha())
        terms |= {str(axis): words} if 1 < len(words) <= _MOST_NAMES and axis not in terms else {}
    return terms


def swapped_rows(texts: pd.Series, terms: Terms) -> pd.DataFrame:
    """The swapped texts of some of the documents. `doc_id` is each one's position."""
    positions = np.sort(np.random.default_rng(0).permutation(len(texts))[:_DOCUMENTS_SEARCHED])
    documents = pd.DataFrame({"doc_id": positions.astype(str), "text": texts.to_numpy()[positions]}, dtype="str")
    documents = documents.drop_duplicates("text").assign(split="test", cluster=None)
    return swapped_documents(documents, terms)


def swap_table(
    swapped: pd.DataFrame,
    terms: Terms,
    scores: pd.DataFrame,
    score: Callable[[list[str]], pd.DataFrame],
    threshold: float | None,
) -> pd.DataFrame:
    """Rows of the table `counterfactuals`. Without a `threshold`, the verdict is the label with the highest score."""
    before = scores.iloc[swapped["doc_id"].astype(int)].reset_index(drop=True)
    after = score(swapped["swapped_text"].tolist()) if len(swapped) else before
    was, now = (
        table.eq(table.max(axis=1), axis=0) if threshold is None else table >= threshold for table in (before, after)
    )
    rows = pd.concat(
        swapped.assign(label=label, score=before[label], swapped_score=after[label], flipped=was[label] != now[label])
        for label in scores
    )
    return counterfactuals.swap_table(rows, [("test", axis) for axis in terms])
