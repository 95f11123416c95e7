"""Sampled explanations against known Shapley values, and their units."""

import numpy as np
import pytest

from haspi_assets.encoding.units import in_units, units_of
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.options import Options, WrongValuesError
from haspi_assets.explain.registry import explain
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.models.texts.words import WordClassifier
from haspi_assets_tests.support import explained, plain_scores, random_classifier

TEXT = "Unbelievably kind people came. They were well-meaning!\n\nThe mayor left early. Nobody minded."


def known_game(size, seed):
    """Each term needs all of its one to three words, so its Shapley value is split equally among them."""
    draw = np.random.default_rng(seed)
    terms = np.array([np.isin(range(size), draw.choice(size, 1 + at % 3, replace=False)) for at in range(3 * size)])
    worth = draw.normal(size=len(terms)) / terms.sum(axis=1)

    def scores(texts):
        kept = np.array([np.isin(range(size), list(map(int, text.split()))) for text in texts])
        return (kept @ terms.T.astype(int) == terms.sum(axis=1)) @ worth

    classifier = WordClassifier(
        Scorer("game", scores, Wanted(["y"]), 999), Card([Decision("y", 0.0)], None, "head", "bce")
    )
    return classifier, " ".join(map(str, range(size))), worth / terms.sum(axis=1) @ terms


def error(found, values):
    return np.square(found.values[:, 0] - values).sum() / np.square(values).sum()


@pytest.mark.parametrize("name", ["kernel_shap", "kernel_shap_plain"])
def test_the_stored_error_is_near_the_true_one(name):
    ratios = []
    for classifier, text, values in (known_game(size, seed) for size in (20, 60, 130) for seed in range(5)):
        [found] = explained(name, classifier, [text], coalitions=256)
        assert found.values.sum() == pytest.approx(values.sum())
        assert name != "kernel_shap" or error(found, values) < 0.5
        ratios.append(found.error[0] / error(found, values))
    assert np.mean(np.abs(np.log2(ratios)) < 1) >= 0.8


def test_auto_spends_until_the_error_is_small_or_the_cap_is_reached():
    classifier, text, values = known_game(150, 0)
    [enough], [capped] = (
        explained("kernel_shap", classifier, [text], coalitions=cap, target_error=0.02) for cap in (20_000, 300)
    )
    assert enough.error[0] <= 0.02 and error(enough, values) < 0.04 and enough.evaluations < 20_000
    assert capped.evaluations <= 302 and capped.error[0] > 0.02


def test_gradients_guide_a_budget_that_is_too_small_for_the_plain_regression(encoders, tmp_path):
    classifier, text = random_classifier(encoders["roberta"], tmp_path), [" ".join([TEXT] * 2)]
    values = explained("kernel_shap_plain", classifier, text, coalitions=3000)[0].values[:, 0]
    ours, plain = (explained(name, classifier, text, coalitions=90)[0] for name in ("kernel_shap", "kernel_shap_plain"))
    assert error(ours, values) < min(0.1, error(plain, values) / 3) and ours.evaluations <= 92


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        (TEXT, "sentence", "0000111222233"),
        (TEXT, "paragraph", "0000000111111"),
        ("one line\nanother line", "paragraph", "0011"),
        ("12. Mr J. Doe\nleft in 1999. He died.\n\nNext", "sentence", "0000000112"),
        ("it was dull . but why ? nobody knows", "sentence", "000011122"),
        ("她是医生。他很好！", "sentence", "0001"),
        ("यह अच्छा है। वह आया।", "sentence", "00011"),
        ("", "sentence", ""),
    ],
)
def test_units_in_any_script(text, unit, expected):
    found = "".join(map(str, units_of(text, unit)))
    assert found == expected if text.isascii() else sorted(set(found)) == ["0", "1"]


@pytest.mark.parametrize("name", ["kernel_shap", "kernel_shap_plain", "partition_shap", "occlusion"])
def test_hiding_a_unit_hides_all_its_tokens(name, encoders, tmp_path):
    classifier = random_classifier(encoders["bert"], tmp_path)
    tokens = in_units(classifier.tokeniser([TEXT])[0], TEXT, "paragraph")
    assert tokens.unit_texts() == TEXT.split("\n\n")
    first, second = np.isin(tokens.word_index, range(7)), tokens.word_index >= 7
    hidden = [np.where(own, classifier.tokeniser.mask_id, tokens.ids) for own in (False, first, second, first | second)]
    both, only_second, only_first, neither = plain_scores(classifier, hidden)
    expected = both - only_second if name == "occlusion" else (both - only_second + only_first - neither) / 2
    [found] = explain(name, Engine(classifier), [tokens], Options())
    np.testing.assert_allclose(found.by_unit()[0], expected, atol=1e-5)
    np.testing.assert_allclose(found.by_word()[1][:7], [expected / 7] * 7, atol=1e-5)
    assert found.error is None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda units, score, generator: np.zeros(len(units) + 1), r"shape \(5,\), not 4 units × 1 labels"),
        (lambda units, score, generator: [np.nan] * len(units), "returned nan"),
        (lambda units, score, generator: score([True, False]), "called `score` with the shape"),
    ],
)
def test_a_users_explainer_is_held_to_its_contract(function, message):
    classifier, text, _ = known_game(4, 0)
    with pytest.raises(WrongValuesError, match=message):
        explained("mine.py:f", classifier, [text], own=function)
