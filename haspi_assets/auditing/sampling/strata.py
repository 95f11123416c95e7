"""Dividing a log into strata, and a budget of labels among them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from haspi_assets.auditing.population import Population
from haspi_assets.auditing.sampling.planning import NO_VERDICT, LogParts
from haspi_assets.corpora.samples import Stratum

_FEWEST_LABELS, _LABELS_A_BAND, _MOST_BANDS = 4, 10, 4
FEWEST_IN_A_STRATUM = 2


def _scaled_to(total: float, worth: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Amounts in proportion to `worth` as far as their bounds allow, which sum to `total`."""
    worth, low, high = np.maximum(worth / worth.max(), 1e-12), -40.0, 60.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(worth * np.exp(middle), least, most).sum() < total else (low, middle)
    return np.asarray(np.clip(worth * np.exp(high), least, most))


def expected_labels(parts: LogParts, budget: int, error_of_interest: str) -> np.ndarray:
    """How many labels each part should get: by their worth, and a few for each group's rows of each verdict."""
    cells = list(parts.cells_to_cover())
    fewest, least = min(_FEWEST_LABELS, 0.7 * budget / len(cells)), np.zeros(len(parts.sizes))
    for cell in cells:
        least = np.maximum(least, cell * parts.sizes * min(fewest / (parts.sizes @ cell), 1))
    return _scaled_to(budget, parts.worth(error_of_interest) * parts.sizes, least, parts.sizes)


def strata_for(parts: LogParts, labels: np.ndarray) -> list[Stratum]:
    """Split by verdicts, then by groups for as long as both sides expect a few labels, and last by the score."""
    strata = []
    for pattern in range(parts.patterns.max() + 1):
        members = np.flatnonzero(parts.patterns == pattern)
        verdicts = [None if verdict == NO_VERDICT else bool(verdict) for verdict in parts.verdicts[:, members[0]]]
        for groups, leaf in _split_by_groups(parts, labels, members):
            edges = [None, *_band_edges(parts.band_tops[leaf], labels[leaf]), None]
            strata += [
                Stratum(verdicts=verdicts, groups=groups, score_above=above, score_up_to=up_to)
                for above, up_to in pairwise(edges)
            ]
    return strata


def _split_by_groups(
    parts: LogParts, labels: np.ndarray, members: np.ndarray
) -> Iterator[tuple[list[tuple[str, str, bool]], np.ndarray]]:
    def can_stand_alone(chosen: np.ndarray) -> bool:
        size = parts.sizes[chosen].sum()
        return bool(size and labels[chosen].sum() >= min(FEWEST_IN_A_STRATUM + 0.5, 0.95 * size))

    unsplit: list[tuple[list[tuple[str, str, bool]], np.ndarray]] = [([], members)]
    while unsplit:
        conditions, members = unsplit.pop()
        halves = {
            group: (members[inside[members]], members[~inside[members]]) for group, (inside, _) in parts.sides.items()
        }
        if not (possible := [group for group, pair in halves.items() if all(map(can_stand_alone, pair))]):
            yield conditions, members
            continue
        # The group whose rows are drawn most often loses most if it has to share a stratum.
        group = max(possible, key=lambda group: labels[halves[group][0]].sum() / parts.sizes[halves[group][0]].sum())
        unsplit += [
            ([*conditions, (*group, False)], halves[group][1]),
            ([*conditions, (*group, True)], halves[group][0]),
        ]


def _band_edges(tops: np.ndarray, labels: np.ndarray) -> list[float]:
    """Scores that divide the expected labels about evenly."""
    values, places = np.unique(tops, return_inverse=True)
    up_to, edges, used = np.bincount(places, labels).cumsum(), list[float](), 0.0
    n_bands = int(min(up_to[-1] // _LABELS_A_BAND, _MOST_BANDS))
    for band in range(1, n_bands):
        place = int(abs(up_to - up_to[-1] * band / n_bands).argmin())
        if min(up_to[place] - used, up_to[-1] - up_to[place]) >= _FEWEST_LABELS:
            edges, used = [*edges, float(values[place])], up_to[place]
    return edges


def strata_of_parts(
    strata: Sequence[Stratum], parts: LogParts, population: Population, scores: np.ndarray
) -> np.ndarray:
    """Each part's stratum, or -1 where none has it."""
    one_row = np.empty(len(parts.sizes), int)
    one_row[parts.part_of_row] = np.arange(len(scores))
    numbers, groups = np.full(len(one_row), -1), {group: rows[one_row] for group, rows in population.groups.items()}
    for number, stratum in enumerate(strata):
        if len(stratum.verdicts) != len(parts.verdicts):
            continue
        wanted = np.array([NO_VERDICT if verdict is None else verdict for verdict in stratum.verdicts])
        inside = (parts.verdicts == wanted[:, None]).all(axis=0)
        for axis, name, is_member in stratum.groups:
            inside &= groups.get((axis, name), False) == is_member
        inside &= True if stratum.score_above is None else scores[one_row] > stratum.score_above
        inside &= True if stratum.score_up_to is None else scores[one_row] <= stratum.score_up_to
        numbers[inside] = number
    return numbers


def allocation(total: int, wanted: np.ndarray, least: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers of labels for the strata, which sum to `total`."""
    exact = _scaled_to(total, wanted, least, sizes)
    counts = np.floor(exact + 1e-6).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
