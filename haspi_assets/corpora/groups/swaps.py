"""Documents with their identity terms swapped."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from haspi_assets.corpora.splits.seeded import sample
from haspi_assets.encoding.words import keyword_matches, keyword_pattern, normalise, stands_alone

MOST_DOCUMENTS = 500
Swap = Mapping[str, str]
"""Terms in lower case, and what replaces each. All are replaced at once."""


def swaps_of(terms: Sequence[str]) -> list[Swap]:
    """List the swaps. All pairs written `a/b` are exchanged in one; each plain term is replaced by each other one."""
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


class _Swapper:
    def __init__(self, swap: Swap) -> None:
        self._swap = swap
        self._terms = sorted(swap, key=len, reverse=True)
        choices = "|".join(f"({keyword_pattern([term]).pattern})" for term in self._terms)
        self._pattern = re.compile(choices, re.IGNORECASE)

    def _term(self, match: re.Match[str]) -> str:
        return self._terms[int(match.lastindex or 0) - 1]

    def first_term(self, text: str) -> str | None:
        return next(map(self._term, keyword_matches(self._pattern, text)), None)

    def _replacement(self, match: re.Match[str]) -> str:
        if not stands_alone(match):
            return match[0]
        at_start = match.string[: match.start()].rstrip()[-1:] in ("", ".", "!", "?", '"')
        return _cased_like(match[0], self._swap[self._term(match)], at_start)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)


def swapped_texts(documents: pd.DataFrame, swaps: Sequence[Swap]) -> pd.DataFrame:
    """A row for each document and swap that changes it. `term` is the swap's first term in the text."""
    rows = []
    texts = documents["text"].map(normalise)
    for swap in swaps:
        swapper = _Swapper(swap)
        for row, text in texts.items():
            if term := swapper.first_term(text):
                rows.append((row, term, swap[term].lower(), swapper(text)))
    swapped = pd.DataFrame(rows, columns=["row", "term", "replacement", "swapped_text"])
    return swapped.join(documents, on="row").drop(columns="row")


def swapped_copies(documents: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    """The documents that hold a term, each with one swap made. The choice of swap depends on the text alone."""
    by_replaced_terms: dict[frozenset[str], list[_Swapper]] = defaultdict(list)
    for swap in swaps_of(terms):
        by_replaced_terms[frozenset(swap)].append(_Swapper(swap))

    def swapped(text: str) -> str | None:
        choices = [
            swapper for swappers in by_replaced_terms.values() if swappers[0].first_term(text) for swapper in swappers
        ]
        return choices[zlib.crc32(text.encode()) % len(choices)](text) if choices else None

    return documents.assign(text=documents["text"].map(normalise).map(swapped)).dropna(subset="text")


def swapped_documents(documents: pd.DataFrame, axes: dict[str, list[str]]) -> pd.DataFrame:
    parts = []
    for axis, terms in axes.items():
        swapped = swapped_texts(documents.reset_index(drop=True), swaps_of(terms))
        chosen = sample(swapped.drop_duplicates("doc_id"), MOST_DOCUMENTS, "swap")["doc_id"]
        parts.append(swapped[swapped["doc_id"].isin(chosen)].assign(axis=axis))
    return pd.concat(parts, ignore_index=True)
