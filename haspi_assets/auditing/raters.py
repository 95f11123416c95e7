"""How far raters agree, whether a gap depends on how their votes are joined, and which texts to look at again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.gaps.disparities import gap_rows
from haspi_assets.auditing.gaps.log_counts import counts_of
from haspi_assets.auditing.gaps.registry import ERRORS
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.rows import Row, table_of
from haspi_assets.corpora.samples import UNDRAWN
from haspi_assets.corpora.votes import NAMED_RULES, Votes
from haspi_assets.stats.inference import Linear, Side
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA

UNANIMOUS = "unanimous"
MUCH_LESS = 0.1
"""By how much less often two raters have to agree on a group for a finding."""
_TEXTS_LISTED = 100
_WHO = dict.fromkeys(["label", "axis", "group_name"], "str")
_AGREEMENT = _WHO | {"n": "Int64", "found": "bool"}
_AGREEMENT |= dict.fromkeys(["value", "ci_low", "ci_high", "alpha", "rest_value", "p_adjusted"], "float")
_RULES = _WHO | dict.fromkeys(["metric", "rule", "reason"], "str")
_RULES |= dict.fromkeys(["signed_gap", "ci_low", "ci_high", "group_value", "rest_value", "p"], "float")
_SECOND_LOOK = {"label": "str", "doc_id": "str", "predicted": "bool"}
_SECOND_LOOK |= dict.fromkeys(["rank", "n_votes", "n_positive_votes"], "Int64") | {"score": "float"}


def _weights_of_drawn(population: Population, has_label: np.ndarray) -> np.ndarray | None:
    """The documents' weights if exactly these had a label. In a sample, a tie has none until a rule labels it."""
    if population.strata is None or population.weights is None:
        return population.weights
    strata, is_counted = population.strata + 1, has_label & (population.strata != UNDRAWN)
    weights: np.ndarray = (
        is_counted * (np.bincount(strata, population.weights) / np.bincount(strata, is_counted).clip(1))[strata]
    )
    return weights


def rater_agreement(population: Population) -> pd.DataFrame:
    """Rows of the table `rater_agreement`. Each group is tested against its rest, in one Holm family."""
    rows: list[Row] = [
        row | {"label": label} for label, votes in population.votes.items() for row in _agreement(population, votes)
    ]
    tested = [row for row in rows if "p" in row]
    for row, p_value in zip(tested, holm(np.array([row["p"] for row in tested])), strict=True):
        row["p_adjusted"] = p_value
    return table_of(
        [
            row | {"found": row.get("p_adjusted", 1) < ALPHA and row["rest_value"] - row["value"] >= MUCH_LESS}
            for row in rows
        ],
        _AGREEMENT,
    )


def _agreement(population: Population, votes: Votes) -> Iterator[Row]:
    weights = _weights_of_drawn(population, votes.total > 0)
    rated = np.flatnonzero((votes.total > 1) & (True if weights is None else weights > 0))
    if not len(rated):
        return
    total, positive = votes.total[rated], votes.positive[rated]
    codes, weights = (
        pd.factorize(population.codes[rated])[0],
        np.ones(len(rated)) if weights is None else weights[rated],
    )
    agreeing_pairs = 1 - 2 * positive * (total - positive) / (total * (total - 1))

    def mean(inside: np.ndarray) -> Linear | None:
        return (
            Linear.mean(agreeing_pairs[None], side) if (side := Side(inside, codes, None, weights)).is_usable else None
        )

    def row_of(inside: np.ndarray) -> Row:
        if (agreement := mean(inside)) is None:
            return {"n": inside.sum()}
        masses = weights * inside
        n_votes, n_positive = masses @ total, masses @ positive
        by_chance = 2 * n_positive * (n_votes - n_positive) / (n_votes * (n_votes - 1))
        alpha = 1 - masses @ (total * (1 - agreeing_pairs)) / n_votes / by_chance if by_chance > 0 else None
        low, high = (estimate := agreement.estimate()).bounds.clip(0, 1)
        return {"n": inside.sum(), "value": estimate.value, "ci_low": low, "ci_high": high, "alpha": alpha}

    yield row_of(np.ones(len(rated), bool))
    for (axis, name), members in population.groups.items():
        inside, rest = members[rated], population.rests.get((axis, name), ~members)[rated]
        row = {"axis": axis, "group_name": name} | row_of(inside)
        if (of_group := mean(inside)) and (of_rest := mean(rest)):
            row["rest_value"] = of_rest.estimate().value
            if min(inside.sum(), rest.sum()) >= population.reliability.min_group:
                row["p"] = 2 * special.ndtr(-abs((of_group - of_rest).estimate().z))
        yield row


def vote_rules(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    """Rows of the table `vote_rules`: every gap in errors again, under each rule and on the unanimous texts."""
    rows = []
    for label, votes in population.votes.items():
        for rule in NAMED_RULES:
            truth, documents = pd.Series(votes.truth(rule)), population.documents
            if population.strata is not None:
                documents = documents.assign(weight=_weights_of_drawn(population, truth.notna().to_numpy()))
            truth = truth.mask(population.unjudged.get(label, np.zeros(len(truth), bool)))
            under_rule = replace(population, documents=documents, truth=truth.to_frame(label))
            counts = counts_of(under_rule, label, models)
            for metric, error in ERRORS.items():
                # The unanimous negatives are the negatives of `any`, and the unanimous positives those of `all`.
                is_unanimous = rule == ("all" if error.is_complement else "any")
                gaps = list(gap_rows(under_rule, label, metric, counts))
                rows += [row | {"rule": name} for name in (rule, *[UNANIMOUS] * is_unanimous) for row in gaps]
    return table_of([row | {"p": row.get("p_conditional")} for row in rows], _RULES)


def second_look(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    """Rows of the table `second_look`: the split votes at which a changed label would most likely change an error."""
    rows = []
    for label, votes in population.votes.items():
        if not (with_verdicts := [model for model in models if label in model.predicted]):
            continue
        split = np.flatnonzero(votes.is_split & ~population.unjudged.get(label, np.False_))
        scores = np.mean([model.scores[label] for model in with_verdicts], axis=0)
        is_flagged = np.mean([model.predicted[label][split] for model in with_verdicts], axis=0) >= 0.5
        share = votes.positive[split] / votes.total[split]
        is_contested = ~population.labelled[label][split] | (is_flagged != population.actual[label][split])
        # Where the model sides with the outvoted raters: the closest votes first, and then its surest verdicts.
        sureness = np.where(is_flagged, 1, -1) * (pd.Series(scores).rank(pct=True).to_numpy()[split] - 0.5)
        order = np.lexsort([-sureness, abs(share - 0.5).round(9), ~is_contested])[:_TEXTS_LISTED]
        rows += [
            {
                "label": label,
                "rank": rank,
                "doc_id": str(population.documents["doc_id"].iloc[row]),
                "score": scores[row],
            }
            | {"predicted": flagged, "n_votes": votes.total[row], "n_positive_votes": votes.positive[row]}
            for rank, (row, flagged) in enumerate(zip(split[order], is_flagged[order], strict=True), 1)
        ]
    return table_of(rows, _SECOND_LOOK)
