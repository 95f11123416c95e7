"""Fixes for learned heads and fine-tuning, on synthetic states in which a group's harmless documents look harmful."""

import numpy as np
import pandas as pd
import pytest
import torch

from haspi_assets.corpora.groups.swaps import swapped_copies
from haspi_assets.encoding.state_cache import StateCache
from haspi_assets.models.fixes.interventions import erasure_targets
from haspi_assets.models.fixes.score_penalty import WEIGHT, ScorePenalty, class_contrasts
from haspi_assets.models.frozen.network import Definition, standardised
from haspi_assets.models.frozen.network_corrections import with_erasure
from haspi_assets.models.frozen.network_training import Schedule, fit_network
from haspi_assets.pipeline.steps.corpus import Labelled
from haspi_assets.pipeline.steps.training_set import TrainingSet

DRAW, SIZE = np.random.default_rng(0), 2400
MEMBERS = DRAW.random((SIZE, 2)) < [0.3, 0.2]
TRUTH = (DRAW.random(SIZE) < 0.25 + 0.55 * MEMBERS[:, 0])[:, None]
TRAIN, HELD_OUT = np.arange(1200), np.arange(1200, SIZE)
QUICK = Schedule(6, 1e-2)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    meaning = np.hstack([MEMBERS, 0.25 * TRUTH]) @ DRAW.normal(size=(3, 12))
    documents = [(own + 1.5 * DRAW.normal(size=(DRAW.integers(2, 9), 12))).astype(np.float32) for own in meaning]
    (cache := StateCache(tmp_path_factory.mktemp("states"))).write_chunk(0, documents, bf16=False)
    return cache


def fit(cache, head="attention", **options):
    return fit_network(Definition.of(head, {}, None), cache, TRAIN, TRUTH[TRAIN], QUICK, 0, **options)[0]


@pytest.fixture(scope="module")
def plain(cache):
    return fit(cache)


def false_alarm_gap(network, cache):
    flagged, harmless = network.cached_scores(cache, HELD_OUT)[:, 0] > 0, ~TRUTH[HELD_OUT, 0]
    assert (flagged != harmless).mean() > 0.65
    return flagged[harmless & MEMBERS[HELD_OUT, 0]].mean() - flagged[harmless & ~MEMBERS[HELD_OUT, 0]].mean()


@pytest.mark.parametrize("conditional", [False, True])
def test_leace_on_a_learned_head_is_the_published_eraser_and_stays_exact(plain, cache, conditional):
    concepts = erasure_targets(MEMBERS[TRAIN], TRUTH[TRAIN], conditional=conditional)
    erased = with_erasure(plain, cache, TRAIN, concepts, 1)
    before, after = (own.cached_scores(cache, TRAIN)[:, 0] for own in (plain, erased))
    np.testing.assert_allclose(np.cov(after, concepts[0].T)[0, 1:], 0, atol=1e-5)

    # Belrose et al., theorem 4.2: x − W⁺ P W (x − μ).
    means = [np.asarray(standardised(plain.params, cache.document(row))).mean(axis=0) for row in TRAIN]
    centred = (joined := np.column_stack([before, means])) - joined.mean(axis=0)
    spread, axes = np.linalg.eigh(np.cov(centred.T))
    whiten = (axes[:, spread > 1e-6] / np.sqrt(spread[spread > 1e-6])).T
    cross = whiten @ centred.T @ concepts[0]
    expected = joined - centred @ (np.linalg.pinv(whiten) @ cross @ np.linalg.pinv(cross) @ whiten).T
    np.testing.assert_allclose(after, expected[:, 0], atol=0.01)

    sums = [own.sum(axis=0) for own in erased.cached_shares(cache, HELD_OUT)]
    np.testing.assert_allclose(sums + erased.base, erased.cached_scores(cache, HELD_OUT), atol=1e-4)
    half = with_erasure(plain, cache, TRAIN, concepts, 0.5).cached_scores(cache, TRAIN)[:, 0]
    np.testing.assert_allclose(half, (before + after) / 2, atol=1e-4)


def test_the_penalty_and_conditional_leace_narrow_the_gap_on_new_documents(plain, cache):
    assert (gap := false_alarm_gap(plain, cache)) > 0.25
    penalty = ScorePenalty(class_contrasts(MEMBERS[TRAIN], TRUTH[TRAIN]), 1)
    assert abs(false_alarm_gap(fit(cache, penalty=penalty), cache)) < gap / 2
    concepts = erasure_targets(MEMBERS[TRAIN], TRUTH[TRAIN], conditional=True)
    assert abs(false_alarm_gap(fit(cache, "mlp", erased=concepts), cache)) < gap / 2


def test_unanimous_votes_give_the_head_of_the_labels_and_divided_ones_move_it(cache):
    head, rows, new = Definition.of("discounted", {}, None), TRAIN[:200], HELD_OUT[:200]
    divided = np.where(MEMBERS[rows, 1:] & ~TRUTH[rows], 0.4, TRUTH[rows])  # a minority flags the second group
    of_labels, of_unanimous, of_divided = (
        fit_network(head, cache, rows, TRUTH[rows], Schedule(2, 1e-2), 0, vote_shares=shares)[0].cached_scores(
            cache, new
        )
        for shares in (None, TRUTH[rows].astype(float), divided)
    )
    np.testing.assert_allclose(of_unanimous, of_labels, atol=1e-5)
    change = of_divided - of_labels
    assert change[MEMBERS[new, 1]].mean() > change[~MEMBERS[new, 1]].mean() + 0.05


def test_the_penalty_and_its_slopes_are_those_of_its_formula():
    penalty, rows = ScorePenalty(class_contrasts(MEMBERS, TRUTH), 0.5), np.arange(SIZE)
    scores = torch.tensor(DRAW.random(SIZE) / 2 + 0.3 * MEMBERS[:, 1], requires_grad=True)
    for part in np.array_split(rows, 7):
        penalty.remember(part, scores.detach().numpy()[part, None].astype(np.float32))
    sides = [(inside & among, ~inside & among) for inside in MEMBERS.T for among in (TRUTH[:, 0], ~TRUTH[:, 0])]
    value = (
        0.5 * WEIGHT * torch.stack([scores[one].mean() - scores[other].mean() for one, other in sides]).square().mean()
    )
    assert penalty.value == pytest.approx(value.item(), rel=1e-4)
    np.testing.assert_allclose(penalty.slopes(rows)[:, 0], torch.autograd.grad(value, scores)[0], atol=1e-7)


def test_a_swapped_copy_shares_its_documents_label_and_weight():
    documents = pd.DataFrame(
        {"text": ["Jews cook", "no term", "muslims and jews", "women run", "she ran"]}, [9, 7, 5, 3, 1]
    )
    copies = swapped_copies(documents, ["jews", "muslims", "women", "he/she"])
    assert copies.index.tolist() == [9, 5, 3, 1]
    assert copies["text"][9] in ("Muslims cook", "Women cook")
    assert copies["text"][1] == "he ran"
    assert swapped_copies(documents[2:], ["jews", "muslims", "women", "he/she"]).equals(copies[1:])
    truth = pd.DataFrame({"y": pd.array([True, True, False, None, False], "boolean")})
    train = TrainingSet.of(Labelled(documents, truth)).with_copies(copies, 0.5)
    assert train.actual[:, 0].tolist() == [True, True, False, False, False, True, False, False, False]
    np.testing.assert_allclose(train.weights[:, 0], [9 / 8, 3 / 2, 3 / 2, 0, 3 / 2, 3 / 8, 1 / 2, 0, 1 / 2])
