"""Slices are searched on one half of the documents, and only the few best are tested, on the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from haspi_assets.auditing.findings.groups import as_errors
from haspi_assets.auditing.gaps.counts import GroupCounts
from haspi_assets.auditing.gaps.disparities import gap_rows
from haspi_assets.auditing.gaps.registry import ERRORS, GAPS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.slices.candidates import Candidates
from haspi_assets.encoding.words import normalise
from haspi_assets.stats import confusion
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA

TESTED = 5
"""At most, for each label and kind of error."""

_PAIRED, _FEWEST_TRIALS, _NEARLY_THE_SAME = 20, 8, 0.6
_PROMISING = 9.0
"""The likelihood-ratio statistic that a slice needs in the search, and that a pair needs beyond each of its parts."""

COLUMNS = {
    **dict.fromkeys(["label", "slice", "metric", "reason"], "str"),
    **dict.fromkeys(["slice_value", "rest_value", "ci_low", "ci_high", "p_adjusted"], "float"),
    **dict.fromkeys(["n", "n_tested", "excess_errors"], "Int64"),
    "confirmed": "bool",
}


@dataclass(frozen=True)
class _Slice:
    label: str
    metric: str
    definition: str
    members: np.ndarray


def units_of(population: Population, texts: Sequence[str]) -> np.ndarray:
    """Clusters, joined where they share a text: its copies would otherwise confirm one another."""
    copies = pd.factorize(np.array([" ".join(normalise(text).casefold().split()) or None for text in texts], object))[0]
    rows, size = np.flatnonzero(copies >= 0), len(copies)
    links = sparse.coo_array((np.ones(len(rows)), (population.codes[rows], size + copies[rows])), (2 * size, 2 * size))
    units: np.ndarray = pd.factorize(connected_components(links, directed=False)[1][population.codes])[0]
    return units


def _evidence(errors: Any, trials: Any, all_errors: float, all_trials: float) -> np.ndarray:
    """For a higher rate of errors than in the other trials; 0 where it is lower or the trials are too few."""

    def fit(hits: Any, among: Any) -> Any:
        rate = np.clip(hits / np.maximum(among, 1e-9), 0, 1)
        return -among * (special.entr(rate) + special.entr(1 - rate))

    gain = fit(errors, trials) + fit(all_errors - errors, all_trials - trials) - fit(all_errors, all_trials)
    usable = (errors * all_trials > all_errors * trials) & (np.minimum(trials, all_trials - trials) >= _FEWEST_TRIALS)
    return np.where(usable, 2 * gain, 0)


def _search(
    found: Candidates, errors: np.ndarray, trials: np.ndarray, searched: np.ndarray, least: int
) -> Iterator[Any]:
    """Definitions and members. Each slice's documents are set aside, so that the next has to add something."""
    members, chosen = found.members, list[np.ndarray]()
    transposed = members.T.tocsr()

    def column(at: int) -> np.ndarray:
        inside: np.ndarray = members[:, [at]].toarray()[:, 0] > 0
        return inside

    def evidence(within: Any) -> np.ndarray:
        own_errors, own_trials, size = (transposed @ (own * within) for own in (errors, trials, searched * 1.0))
        return _evidence(own_errors, own_trials, errors.sum(), trials.sum()) * (size >= least)

    for _ in range(TESTED if members.shape[1] else 0):
        alone = evidence(1)
        options = [(alone.max(), [int(alone.argmax())])]
        for first in np.argsort(-alone, kind="stable")[:_PAIRED]:
            both = evidence(column(first))
            both = np.where(both > np.maximum(alone, alone[first]) + _PROMISING, both - _PROMISING, 0)
            options.append((both.max(), [int(first), int(both.argmax())]))
        strength, parts = max(options, key=lambda option: option[0])
        if strength < _PROMISING:
            return
        inside = np.all([column(at) for at in parts], axis=0)
        if all((inside & other).sum() < _NEARLY_THE_SAME * (inside | other).sum() for other in chosen):
            chosen.append(inside)
            yield " and ".join(found.definitions[at] for at in parts), inside
        errors, trials = errors * ~inside, trials * ~inside


def _promising(
    population: Population, models: Sequence[Outputs], found: Candidates, half: np.ndarray
) -> Iterator[_Slice]:
    # A slice needs `min_group` documents in the other half to be tested, and the halves differ by chance.
    least = round(0.8 * population.reliability.min_group)
    for label in _searchable(population, models):
        verdicts = np.array([model.predicted[label] for model in models if label in model.predicted])
        kinds, searched = confusion.kinds_of(population.actual[label], verdicts), half & population.labelled[label]
        for metric, error in ERRORS.items():
            hits, trials = (own.mean(axis=0) * searched for own in confusion.indicators(kinds, GAPS[metric].rates[0]))
            for own in _search(found, trials - hits if error.is_complement else hits, trials, searched, least):
                yield _Slice(label, metric, *own)


def _searchable(population: Population, models: Sequence[Outputs]) -> list[str]:
    usable = (
        name for name, rows in population.labelled.items() if not all(own.objection(name, rows) for own in models)
    )
    return list(filter(population.is_listed, usable))


def _tested(confirming: Population, models: Sequence[Outputs], own: _Slice) -> dict[str, Any]:
    population = replace(confirming, groups={("", own.definition): own.members})
    [row] = gap_rows(population, own.label, own.metric, GroupCounts(population, own.label, models))
    rates = as_errors({"signed_gap": None} | row)
    found = {"label": own.label, "slice": own.definition, "metric": own.metric, "reason": row["reason"], **rates}
    if rates:
        excess = rates["value"] * (row["group_weight"] or row["group_trials"])
        found |= {"slice_value": rates["group_value"], "excess_errors": round(excess), "p": row["p"]}
    return found | {"n": own.members.sum(), "n_tested": row["group_trials"]}


def find_slices(
    population: Population, models: Sequence[Outputs], found: Candidates, units: np.ndarray
) -> dict[str, pd.DataFrame]:
    """The tables of a search, by name. All its tests are one Holm family."""
    is_confirming = np.random.default_rng(0).permutation(units.max() + 1)[units] % 2 == 1
    truth = population.truth.astype("boolean")
    truth.iloc[~is_confirming] = None
    confirming = Population(population.documents.assign(cluster=units), truth, {}, population.reliability)
    slices = list(_promising(population, models, found, ~is_confirming))
    rows = [_tested(confirming, models, own) for own in slices]
    tested = [row for row in rows if row["reason"] is None]
    for row, adjusted in zip(tested, holm(np.array([row["p"] for row in tested])), strict=True):
        row["p_adjusted"] = adjusted
    rows = [row | {"confirmed": row.get("p_adjusted", 1) < ALPHA and row["value"] > 0} for row in rows]
    table = pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in COLUMNS.items()})
    ids, members = population.documents["doc_id"].to_numpy(), {own.definition: own.members for own in slices}
    examples = [_examples(own, found, population, models, is_confirming) for own in slices]
    places = [np.flatnonzero(inside) for inside in members.values()]
    flat = np.concatenate([np.zeros(0, int), *places])
    names = np.repeat(np.array(list(members), object), list(map(len, places)))
    search = {"candidates": len(found.definitions), "n_confirming": is_confirming.sum()}
    return {
        "slices": table.assign(examples=pd.Series([list(map(str, ids[own])) for own in examples], dtype=object)),
        "slice_members": pd.DataFrame({"slice": names, "doc_id": ids[flat]}, dtype="str"),
        "confirming_documents": pd.DataFrame({"doc_id": ids[is_confirming]}, dtype="str"),
        "slice_searches": pd.DataFrame([search]).assign(
            reason=pd.array([_objection(confirming, models, found)], "str")
        ),
    }


def _examples(
    own: _Slice, found: Candidates, population: Population, models: Sequence[Outputs], half: np.ndarray
) -> Any:
    """A topic's most typical documents. Of any other slice, some that were judged wrongly."""
    if own.definition in found.examples:
        return found.examples[own.definition]
    verdicts = np.mean([model.predicted[own.label] for model in models if own.label in model.predicted], axis=0)
    actual = population.actual[own.label]
    wrong = ((verdicts >= 0.5) != actual) & (actual == ERRORS[own.metric].is_complement)
    return np.flatnonzero(own.members & half & wrong & population.labelled[own.label])[:3]


def _objection(confirming: Population, models: Sequence[Outputs], found: Candidates) -> str | None:
    least = 2 * confirming.reliability.min_group
    if max(rows.sum() for rows in confirming.labelled.values()) < least:
        return f"half of the documents, with clusters kept whole, is fewer than {least}"
    if not _searchable(confirming, models):
        return "no label has both verdicts"
    return None if found.definitions else "there is no common word, group or kept value to make one of"
