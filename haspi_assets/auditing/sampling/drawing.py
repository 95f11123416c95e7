"""Drawing the rows of a log that are worth labelling, and saying what they could show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from haspi_assets.auditing.gaps.disparities import family_and_level
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Row, table_of
from haspi_assets.auditing.sampling.planning import LogParts, verdicts_and_scores
from haspi_assets.auditing.sampling.strata import (
    FEWEST_IN_A_STRATUM,
    allocation,
    expected_labels,
    strata_for,
    strata_of_parts,
)
from haspi_assets.corpora.samples import UNDRAWN, Design, ErrorOfInterest, digests_of, id_hashes
from haspi_assets.errors import InputError
from haspi_assets.stats.proportions import ALPHA, rounded_up
from haspi_assets.stats.two_phase import distance_to_detect

_EXPECTED_COLUMNS = {
    **dict.fromkeys(["axis", "group_name", "error", "reason"], "str"),
    **dict.fromkeys(["n_rows", "n_drawn"], "Int64"),
    **dict.fromkeys(["detectable", "detectable_at_best", "gap"], "float"),
    "budget_needed": "Int64",
}


@dataclass(frozen=True)
class Draw:
    design: Design
    rows: np.ndarray
    """The positions of the rows that this round adds, shuffled."""
    expected: pd.DataFrame
    """The rows of the table `expected_gaps`."""


def draw(
    path: Path,
    population: Population,
    models: Sequence[Outputs],
    columns: pd.DataFrame,
    *,
    budget: int,
    error: ErrorOfInterest,
    seed: int,
    gap: float,
    after: Design | None = None,
) -> Draw:
    """Draw `budget` rows, beside those of the design `after`. By `columns`, an audit will know the log again."""
    [label], ids = population.actual, population.documents["doc_id"].astype("str")
    hashes, (verdicts, scores) = id_hashes(ids), verdicts_and_scores(models, label)
    parts = LogParts.of(population, verdicts, scores)
    if not parts.sides:
        raise InputError(
            f"{path}: no group has {population.reliability.min_group} rows inside and outside it, so none could be "
            "tested. Check --group, or lower --min-group."
        )
    if after:
        after.require_same_log(path, hashes, columns)
    was_drawn = after.strata_of(ids) != UNDRAWN if after else np.zeros(len(ids), bool)
    if (total := min(budget + int(was_drawn.sum()), len(ids))) == was_drawn.sum():
        raise InputError(f"Every row of {path} has been drawn already.")
    labels = expected_labels(parts, total, error)
    strata = after.strata if after else strata_for(parts, labels)
    stratum_of_part = strata_of_parts(strata, parts, population, scores)
    sizes = np.bincount(stratum_of_part + 1, parts.sizes, len(strata) + 1).astype(int)[1:]
    if after and sizes.tolist() != [stratum.size for stratum in strata]:
        raise InputError(
            "The earlier round was drawn with other options. Give the same --predicted, --threshold and --group."
        )
    least = np.maximum([len(stratum.drawn) for stratum in strata], np.minimum(sizes, FEWEST_IN_A_STRATUM))
    if least.sum() > total:
        raise InputError(
            f"A budget of {budget:,} is too small to draw from each verdict. It takes {least.sum():,} or more."
        )
    counts = allocation(total, np.bincount(stratum_of_part, labels), least, sizes)
    stratum_of_row, lots = stratum_of_part[parts.part_of_row], _lots(hashes, seed, 0)
    drawn = _lowest_lots(np.where(was_drawn, 0, lots), stratum_of_row, counts)
    every_row = np.concatenate(drawn)
    drawn_ids = np.split(ids.iloc[every_row].to_numpy(object), counts.cumsum()[:-1])
    error = "both" if after and after.error != error else error
    design = Design(
        round=after.round + 1 if after else 1,
        seed=seed,
        error=error,
        n_rows=len(ids),
        digests=after.digests if after else digests_of(hashes, columns),
        strata=[
            stratum.model_copy(update={"size": int(size), "drawn": own.tolist()})
            for stratum, size, own in zip(strata, sizes, drawn_ids, strict=True)
        ],
    )
    new_rows = every_row[~was_drawn[every_row]]
    expected = _expected_gaps(population, parts, (counts / sizes)[stratum_of_part], every_row, error, gap)
    return Draw(
        design, new_rows[np.argsort(_lots(hashes[new_rows], seed, 1))], table_of(list(expected), _EXPECTED_COLUMNS)
    )


def _lots(hashes: np.ndarray, seed: int, purpose: int) -> np.ndarray:
    """A random number above 0 for each id, which does not depend on the order of the rows."""
    key = np.random.SeedSequence([seed, purpose]).generate_state(1, np.uint64)
    lots: np.ndarray = pd.util.hash_array(hashes ^ key) | np.uint64(1)
    return lots


def _lowest_lots(lots: np.ndarray, strata: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """For each stratum, the positions of its rows with the lowest lots."""
    by_stratum = np.split(
        np.argsort(strata.astype(np.min_scalar_type(len(counts))), kind="stable"), np.bincount(strata).cumsum()[:-1]
    )
    lowest = (
        rows[np.argpartition(lots[rows], count - 1)[:count]] for rows, count in zip(by_stratum, counts, strict=True)
    )
    return [rows[np.argsort(lots[rows], kind="stable")] for rows in lowest]


def _expected_gaps(
    population: Population, parts: LogParts, drawn_shares: np.ndarray, drawn: np.ndarray, sampled_for: str, gap: float
) -> Iterator[Row]:
    """For each group and error, how large a gap the sample could show in the model with the noisiest estimate."""
    by_interest = sorted(ERRORS.items(), key=lambda item: (item[1].key != sampled_for, item[1].is_complement))
    for metric, error in by_interest:
        n_tests = len(parts.sides) * (2 if sampled_for == "both" else 1)
        distance = distance_to_detect(ALPHA * family_and_level(metric, sampled_for)[1] / n_tests)
        for group, inside in population.groups.items():
            row: Row = {"axis": group[0], "group_name": group[1], "error": error.key, "gap": gap}
            row |= {"n_rows": np.count_nonzero(inside), "n_drawn": inside[drawn].sum()}
            if group not in parts.sides:
                yield row | {"reason": "it or its rest is smaller than `min_group`"}
                continue
            effects, of_whole_log = parts.effects(error, group)
            of_labels = (np.square(effects) @ (parts.sizes * parts.label_variances(error) / drawn_shares)).max()
            detectable, room = (
                distance * np.sqrt(of_labels + of_whole_log.max()),
                (gap / distance) ** 2 - of_whole_log.max(),
            )
            needed = len(drawn) * of_labels / room if room > 0 else np.inf
            row |= {"detectable": detectable if detectable <= 1 else None}
            row |= {"detectable_at_best": min(distance * np.sqrt(of_whole_log.max()), 1)}
            if needed <= len(inside):
                yield row | {"budget_needed": rounded_up(needed)}
            else:
                yield row | {"reason": "the log has too few of its rows to show a gap that small"}
