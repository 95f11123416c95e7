"""The sets of documents that a search looks at, each with its definition. None depends on a label or a verdict."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from haspi_assets.auditing.population import Group
from haspi_assets.encoding.words import split_words, term_of
from haspi_assets.text import is_short

FEWEST = 20
"""Documents in a candidate."""

_MOST_VALUES, _NUMBERS_LISTED, _TOPICS, _TELLING_WORDS, _EXAMPLES = 200, 10, (8, 32), 5, 3

Described = tuple[str, np.ndarray]


@dataclass(frozen=True)
class Candidates:
    definitions: list[str]
    """Each completes "documents where ..."."""
    members: sparse.csc_array
    """Documents × candidates."""
    examples: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For a topic, its most typical documents."""


def value_clause(column: str, value: str) -> str:
    """The definition of a listed group, or of one value of a kept column."""
    return f"{column} is “{value}”"


def candidates(
    texts: Sequence[str], groups: Mapping[Group, np.ndarray], kept: pd.DataFrame, features: np.ndarray | None = None
) -> Candidates:
    """`kept` holds texts, and null for an empty cell. Of candidates with the same members, the first is taken."""
    term = cache(term_of)
    words = [[term(word) for word in split_words(text)] for text in texts]
    phrases, holding = _phrases(words)
    described = [(value_clause(*group), inside) for group, inside in groups.items()]
    described += [candidate for name, cells in kept.items() for candidate in _values(str(name), cells)]
    if any(words):
        described += [*_bins("the number of words", pd.Series(map(len, words))), *_scripts(texts)]
    topics = list(_topics(features, phrases, holding)) if features is not None else []
    parts = [_columns(described, len(texts)), holding, _columns([topic for topic, _ in topics], len(texts))]
    names = [*(name for name, _ in described), *_containing(phrases)]
    names += [name for (name, _), _ in topics]
    members = sparse.hstack(parts, format="csc")
    usable = np.flatnonzero((members.sum(axis=0) >= FEWEST) & ~pd.Index(names).duplicated())
    return Candidates(
        [names[at] for at in usable], members[:, usable], {name: typical for (name, _), typical in topics}
    )


def _columns(described: Sequence[Described], documents: int) -> sparse.csc_array:
    rows = [np.flatnonzero(inside) for _, inside in described]
    flat, starts = np.concatenate([np.zeros(0, int), *rows]), np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.ones(len(flat), np.float32), flat, starts), (documents, len(rows)))


def _phrases(words: list[list[str]]) -> tuple[list[str], sparse.csc_array]:
    """Words, then runs of two and of three. Only a common phrase can start or end a longer common one."""
    codes, names = pd.factorize(np.array([word for text in words for word in (*text, "")], object))
    owners, phrases = np.repeat(np.arange(len(words)), [len(text) + 1 for text in words]), list[str]()
    is_word, runs, spelt, parts = (names != "")[codes], codes, list(names), []
    valid = is_word
    for length in (1, 2, 3):
        shape = (len(words), len(spelt))
        holding = sparse.csc_array((np.ones(valid.sum(), np.float32), (owners[: len(runs)][valid], runs[valid])), shape)
        common = np.diff(holding.indptr) >= FEWEST
        parts.append(holding[:, common].sign())
        phrases += [spelt[at] for at in np.flatnonzero(common)]
        if length < 3:
            valid[valid] = common[runs[valid]]
            valid = valid[:-1] & valid[1:]
            longer, pairs = pd.factorize((runs[:-1] * len(names) + codes[length:])[valid])
            spelt = [f"{spelt[pair // len(names)]} {names[pair % len(names)]}" for pair in pairs]
            (runs := np.zeros(len(valid), int))[valid] = longer
    return phrases, sparse.hstack(parts, format="csc")


def _containing(phrases: list[str]) -> Iterator[str]:
    long_ones = count(1)
    for phrase in phrases:
        is_quoted = all(map(is_short, phrase.split(" ")))
        yield f"the text contains “{phrase}”" if is_quoted else f"the text contains long word number {next(long_ones)}"


def _values(name: str, cells: pd.Series) -> Iterator[Described]:
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    dates = cells.str.fullmatch(r"\d{4}-\d\d-\d\d([ T].*)?")
    if cells.nunique() > _NUMBERS_LISTED and np.isfinite(numbers).sum() == cells.count():
        yield from _bins(name, numbers)
    elif cells.nunique() > _NUMBERS_LISTED and dates.sum() == cells.count():
        yield from _bins(name, cells.str[:10])
    else:
        common = cells.value_counts().head(_MOST_VALUES).loc[lambda counts: counts >= FEWEST]
        for rank, value in enumerate(common.index, 1):  # a long value may be a whole post, and a name is never private
            definition = (
                value_clause(name, value) if is_short(value) else f"{name} is its value number {rank} (a long one)"
            )
            yield definition, (cells == value).to_numpy()
    yield f"{name} is empty", cells.isna().to_numpy()


def _bins(name: str, values: pd.Series) -> Iterator[Described]:
    """Each fifth, and the tails of a tenth to a half. Numbers, or dates as text."""
    ordered = values.dropna().sort_values().to_numpy()

    def edges(tenths: Iterable[int]) -> list[tuple[str, object]]:
        found = dict.fromkeys(ordered[len(ordered) * tenth // 10] for tenth in tenths)
        return [(f"{edge:.15g}" if isinstance(edge, float) else str(edge), edge) for edge in found]

    yield from ((f"{name} is under {shown}", (values < edge).to_numpy()) for shown, edge in edges(range(1, 6)))
    yield from ((f"{name} is {shown} or more", (values >= edge).to_numpy()) for shown, edge in edges(range(5, 10)))
    for (first, low), (last, high) in pairwise(edges(range(2, 10, 2))):
        yield f"{name} is from {first} to under {last}", ((values >= low) & (values < high)).to_numpy()


@cache
def _script_of(letter: str) -> str:
    name = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "other").split()[0]
    return "Han" if name == "CJK" else name.capitalize()


def _scripts(texts: Sequence[str]) -> Iterator[Described]:
    def main(text: str) -> str:
        if text.isascii():
            return "Latin" if text.lower() != text.upper() else ""
        return next(iter(Counter(map(_script_of, filter(str.isalpha, text[:500]))).most_common(1)), ("",))[0]

    scripts = np.array(list(map(main, texts)))
    for name in np.unique(scripts):
        yield f"the script is {name}" if name else "the text has no letters", scripts == name


def _topics(
    features: np.ndarray, phrases: list[str], holding: sparse.csc_array
) -> Iterator[tuple[Described, np.ndarray]]:
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.preprocessing import normalize

    points, everywhere = normalize(features - features.mean(axis=0)), holding.mean(axis=0)
    is_word = np.array([" " not in phrase and is_short(phrase) for phrase in phrases], bool)
    for topics in (number for number in _TOPICS if len(points) >= number * FEWEST):
        distances = MiniBatchKMeans(topics, n_init=3, random_state=0).fit_transform(points)
        for topic in np.unique(nearest := distances.argmin(axis=1)):
            rows = np.flatnonzero(inside := nearest == topic)
            share = holding.T @ inside.astype(np.float32) / len(rows)
            telling = is_word * share * np.log(share.clip(1e-9) / everywhere)
            words = ", ".join(f"“{phrases[at]}”" for at in np.argsort(-telling)[:_TELLING_WORDS] if telling[at] > 0)
            name = f"the encoder puts the text in topic {topic + 1} of {topics}"
            name += f" (typical words: {words})" if words else ""
            yield (name, inside), rows[np.argsort(distances[rows, topic])[:_EXAMPLES]]
