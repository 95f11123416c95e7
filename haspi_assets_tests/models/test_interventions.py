import numpy as np
import pandas as pd
import pytest

from haspi_assets.corpora.groups.swaps import swapped_texts, swaps_of
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.fixes.interventions import (
    balancing_weights,
    document_thresholds,
    erasure_targets,
    group_thresholds,
)
from haspi_assets.models.frozen.mean_head import fit_mean_head

DRAW = np.random.default_rng(0)
MEMBERS = DRAW.random((4000, 2)) < [0.3, 0.2]
EVEN = np.ones(4000)
TRUTH = (DRAW.random(4000) < 0.3 + 0.4 * MEMBERS[:, 0])[:, None]
FEATURES = DRAW.normal(size=(4000, 12)) + np.hstack([MEMBERS, TRUTH]) @ DRAW.normal(size=(3, 12))


def scores(**options):
    chunks = [(FEATURES[:1500], TRUTH[:1500]), (FEATURES[1500:], TRUTH[1500:])]
    return fit_mean_head(lambda: chunks, **options).fold().scores(FEATURES)[:, 0]


def gap(values, rows=slice(None), weights=EVEN):
    inside = MEMBERS[rows, 0]
    return np.subtract(*(np.average(values[rows][own], weights=weights[rows][own]) for own in (inside, ~inside)))


def test_leace_leaves_the_groups_with_equal_mean_scores():
    assert gap(scores()) > 0.3
    erased = scores(erased=erasure_targets(MEMBERS, TRUTH, conditional=False))
    np.testing.assert_allclose(np.cov(erased, MEMBERS.T)[0, 1:], 0, atol=1e-6)
    assert np.corrcoef(erased, TRUTH[:, 0])[0, 1] > 0.5


def test_conditional_leace_leaves_only_the_gap_that_the_label_explains():
    erased = scores(erased=erasure_targets(MEMBERS, TRUTH, conditional=True))
    design = np.column_stack([MEMBERS, TRUTH, np.ones(4000)]).astype(float)
    np.testing.assert_allclose(np.linalg.lstsq(design, erased)[0][:2], 0, atol=1e-5)
    assert gap(erased) > 0.1


def test_an_amount_takes_each_intervention_part_of_the_way():
    erased = scores(erased=erasure_targets(MEMBERS, TRUTH, conditional=False), amount=0.25)
    assert gap(erased) == pytest.approx(0.75 * gap(scores()), abs=0.01)
    weights = balancing_weights(MEMBERS, TRUTH, 0.5)
    assert gap(TRUTH[:, 0], weights=weights[:, 0]) == pytest.approx(gap(TRUTH[:, 0]) / 2, abs=0.02)
    whole, half = (group_thresholds(MEMBERS, erased, TRUTH[:, 0], Decision("y", 0), "dpd", part) for part in (1, 0.5))
    np.testing.assert_allclose(half["threshold"], whole["threshold"] / 2)


def test_reweighting_evens_out_the_labels_and_narrows_the_gap():
    weights = balancing_weights(MEMBERS, TRUTH)
    assert gap(TRUTH[:, 0], weights=weights[:, 0]) == pytest.approx(0, abs=0.02)
    assert gap(scores(weights=weights)) < gap(scores())


@pytest.mark.parametrize(
    ("parity", "rows"), [("dpd", slice(None)), ("fpr_gap", ~TRUTH[:, 0]), ("tpr_gap", TRUTH[:, 0])]
)
def test_group_thresholds_close_the_chosen_gap(parity, rows):
    own, members = scores() + 0.5 * MEMBERS[:, 0], MEMBERS[:, :1]
    assert gap(own >= 0.2, rows) > 0.05
    cuts = group_thresholds(members, own, TRUTH[:, 0], Decision("y", 0.2), parity)["threshold"]
    assert gap(own >= document_thresholds(members, cuts), rows) == pytest.approx(0, abs=0.01)


def test_group_thresholds_take_the_nearest_rate_that_tied_scores_allow():
    tied, members = np.repeat([0.0, 1.0, 0.0, 1.0], [80, 20, 70, 30]), (np.arange(200) < 100)[:, None]
    cuts = group_thresholds(members, tied, tied > 0, Decision("y", 0.5), "dpd")["threshold"]
    assert (tied >= document_thresholds(members, cuts)).sum() == 50


@pytest.mark.parametrize(
    ("parity", "n_positives", "min_group", "n_documents", "is_kept"),
    [
        ("dpd", 2, 30, 2, True),
        ("dpd", 98, 30, 2, True),
        ("dpd", 30, 30, 30, False),
        ("tpr_gap", 29, 30, 29, True),
        ("tpr_gap", 98, 30, 98, False),
        ("fpr_gap", 2, 30, 98, False),
        ("fpr_gap", 91, 1, 9, True),
    ],
)
def test_a_group_needs_enough_of_the_class_that_matters(parity, n_positives, min_group, n_documents, is_kept):
    members = (np.arange(1000) < 100)[:, None]
    truth = np.where(members[:, 0], np.arange(1000) < n_positives, np.arange(1000) % 2 == 0)
    shifted = np.random.default_rng(0).random(1000) + 0.3 * members[:, 0]
    group = group_thresholds(members, shifted, truth, Decision("y", 0.5), parity, min_group=min_group).iloc[0]
    assert (group["n_documents"], group["threshold"] == 0.5, pd.notna(group["reason"])) == (
        n_documents,
        is_kept,
        is_kept,
    )


def test_two_documents_beyond_a_cut_do_not_set_it():
    members = (np.arange(1000) < 100)[:, None]
    shifted = np.append(np.linspace(0.2, 1.2, 100), np.zeros(900))
    group = group_thresholds(members, shifted, np.zeros(1000, bool), Decision("y", 1), "fpr_gap").iloc[0]
    assert (group["threshold"], group["n_documents"]) == (1, 100)
    assert "beyond its own cut: 2 of" in group["reason"]


def test_swaps_exchange_whole_words_at_once_and_keep_their_case():
    documents = pd.DataFrame({"text": ["He told the men that SHE left.", "The theme is hermetic."]})
    assert swapped_texts(documents, swaps_of(["he/she", "men/women"]))["swapped_text"].tolist() == [
        "She told the women that HE left."
    ]
