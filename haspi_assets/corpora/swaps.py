"""Documents with their identity terms swapped."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from haspi_assets.corpora.splits import sample
from haspi_assets.encoding.words import keyword_matches, keyword_pattern, normalise, stands_alone

MOST_DOCUMENTS = 500
Swap = Mapping[str, str]
"""Terms in lower case, and what replaces each. All are replaced at once."""


def swaps_of(terms: Sequence[str]) -> list[Swap]:
    """Pairs written `a/b` are exchanged together. Of plain terms, each is replaced by each other in turn."""
    terms = [" ".join(term.split()) for term in terms]
    pairs = [[word.strip() for word in term.split("/")] for term in terms if "/" in term]
    exchange = {old.lower(): new for a, b in pairs for old, new in ((a, b), (b, a))}
    plain = [term for term in terms if "/" not in term]
    replacements: list[Swap] = [{old.lower(): new} for old in plain for new in plain if new != old]
    return [exchange, *replacements] if pairs else replacements


def _cased_like(old: str, new: str, at_start: bool) -> str:
    if old.isupper() and len(old) > 1:
        return new.upper()
    return new[0].upper() + new[1:] if old[0].isupper() and at_start else new


def swapped_texts(documents: pd.DataFrame, swaps: Sequence[Swap]) -> pd.DataFrame:
    """A row for each document and swap that changes it. `term` is the first that was found."""
    rows = []
    for swap in swaps:
        terms = sorted(swap, key=len, reverse=True)
        pattern = re.compile("|".join(f"({keyword_pattern([term]).pattern})" for term in terms), re.IGNORECASE)

        def replace(found: re.Match[str], swap: Swap = swap, terms: list[str] = terms) -> str:
            if not stands_alone(found):
                return found[0]
            at_start = found.string[: found.start()].rstrip()[-1:] in ("", ".", "!", "?", '"')
            return _cased_like(found[0], swap[terms[int(found.lastindex or 0) - 1]], at_start)

        for row, text in documents["text"].map(normalise).items():
            if first := next(keyword_matches(pattern, text), None):
                term = terms[int(first.lastindex or 0) - 1]
                rows.append((row, term, swap[term].lower(), pattern.sub(replace, text)))
    found = pd.DataFrame(rows, columns=["row", "term", "replacement", "swapped_text"])
    return found.join(documents, on="row").drop(columns="row")


def swapped_documents(documents: pd.DataFrame, axes: dict[str, list[str]]) -> pd.DataFrame:
    parts = []
    for axis, terms in axes.items():
        swapped = swapped_texts(documents.reset_index(drop=True), swaps_of(terms))
        chosen = sample(swapped.drop_duplicates("doc_id"), MOST_DOCUMENTS, "swap")["doc_id"]
        parts.append(swapped[swapped["doc_id"].isin(chosen)].assign(axis=axis))
    return pd.concat(parts, ignore_index=True)
