import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.exclusive import tuned
from haspi_assets.models.decisions.operating import at_operating_point
from haspi_assets.models.decisions.thresholds import Decision, fit_decisions


def scored(seed):
    draw = np.random.default_rng(seed)
    truth = draw.random(300) < 0.3
    return (1.5 * truth + draw.normal(size=300)).round(1), truth, draw.choice([1.0, 4.0], 300)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("goal", "value"), [("fpr", 0.05), ("precision", 0.7), ("recall", 0.9), ("costs", 5)])
def test_the_cut_is_the_best_that_brute_force_finds(seed, goal, value):
    scores, truth, weights = scored(seed)

    def merit(cut):
        flagged = scores >= cut
        recall, alarms = (recall_score(own, flagged, sample_weight=weights) for own in (truth, ~truth))
        return {
            "fpr": (alarms <= value, recall, -alarms),
            "precision": (precision_score(truth, flagged, sample_weight=weights) >= value, recall, -alarms),
            "recall": (recall >= value, -alarms, recall),
            "costs": (-(weights @ (flagged & ~truth)) - value * (weights @ (~flagged & truth)),),
        }[goal]

    found = at_operating_point(Decision("y", 0.0), scores, truth * 1.0, weights, goal, value)
    assert merit(found.threshold)[:2] == max(map(merit, np.unique(scores)))[:2]


@pytest.mark.parametrize(
    ("goal", "value", "why"), [("fpr", 0.001, "takes 1,000 negatives"), ("precision", 0.99, "the best is")]
)
def test_one_that_cannot_be_reached_gives_no_threshold(goal, value, why):
    scores, truth, weights = scored(0)
    found = at_operating_point(Decision("y", 0.0), -scores, truth * 1.0, weights, goal, value)
    assert found.threshold is None and "cannot be reached" in found.reason and why in found.reason


def test_exactly_one_class_wins_and_a_rare_one_gains_from_tuning():
    draw = np.random.default_rng(0)
    classes = draw.choice(3, 6000, p=[0.8, 0.15, 0.05])
    truth = np.eye(3)[classes]
    scores = ((truth + draw.normal(size=truth.shape)) * [1, 5, 0.3]).round(1)
    plain = fit_decisions(list("abc"), scores[:3000], truth[:3000])
    card = Card(tuned(plain, scores[:3000], truth[:3000], np.ones(3000)), None, "head", exclusive=True)
    verdicts = scores >= np.column_stack(list(card.thresholds(scores).values()))
    assert (verdicts.sum(axis=1) == 1).all()
    likeliest = (scores * [own.slope for own in plain] + [own.intercept for own in plain]).argmax(axis=1)
    ours, theirs = (
        f1_score(classes[3000:], own[3000:], average="macro") for own in (verdicts.argmax(axis=1), likeliest)
    )
    assert ours > theirs + 0.02
