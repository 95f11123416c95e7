"""Models that only score texts: what they return, their faults, and what explainers send them."""

import pickle
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

from haspi_assets import InputError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.texts.objects import function_of, load_skops
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.models.texts.words import WordClassifier
from haspi_assets_tests.endpoints import toxicity
from haspi_assets_tests.support import explained

TEXTS, IDS = ["fine day", 'a {text} "stupid" \\ {0}', "boom", "fine day", "last"], list("abcde")


def scores(function, labels=("y",), **wanted):
    return Scorer("mine.py:f", function, Wanted(labels, **wanted), 3)(TEXTS, IDS)


@pytest.mark.parametrize(
    "shape",
    [
        list,
        torch.tensor,
        lambda p: np.c_[1 - p, p],
        lambda p: pd.DataFrame({"other": 0, "Y": p}, index=[7] * len(p)),
        lambda p: [{"y": own} for own in p],
    ],
)
def test_any_shape_of_scores(shape):
    found = scores(lambda texts: shape(np.array(list(map(toxicity, texts)))))
    assert found[:, 0] == pytest.approx(list(map(toxicity, TEXTS)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda texts: [0.5 for text in texts if text != "boom"],
            "mine.py:f returned 0 scores for 1 text, at document c",
        ),
        (lambda texts: [np.nan if text == "last" else 0.5 for text in texts], "mine.py:f returned nan for document e"),
        (lambda texts: [1 / (text != "boom") for text in texts], "mine.py:f failed on document c: ZeroDivisionError"),
        (lambda texts: ["high"] * len(texts), "which is no score"),
        (lambda texts: None, "returned None"),
        (lambda texts: [{"label": "a", "score": 0.9}] * len(texts), "top_k=None"),
        (lambda texts: np.full((len(texts), 2), 0.3), "which of the model's classes"),
    ],
)
def test_a_fault_names_the_function_and_the_document(function, message):
    with pytest.raises(InputError, match=message):
        scores(function)


def letters(text):
    return list(text)


def test_skops_trusts_only_what_is_named_and_a_pickle_is_refused(tmp_path):
    truth = np.array([[0, 1], [1, 0], [1, 1], [0, 1], [0, 0]])
    model = make_pipeline(CountVectorizer(analyzer=letters), MultiOutputClassifier(LogisticRegression())).fit(
        TEXTS, truth
    )
    skops.io.dump(model, tmp_path / "m.skops")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(InputError, match=r"trusted: \[.*letters"):
        load_skops(tmp_path / "m.skops", [])
    with pytest.raises(InputError, match=r"pickle is not loaded.*skops.io.dump"):
        load_skops(tmp_path / "m.pkl", [])
    loaded = load_skops(tmp_path / "m.skops", [f"{__name__}.letters"])
    np.testing.assert_allclose(scores(function_of(loaded), ["a", "b"]), np.array(model.predict_proba(TEXTS))[..., 1].T)


def test_shapley_values_by_word_equal_brute_force():
    def score(text):
        return 0.3 * ("not" in text) * ("bad" in text) + 0.01 * len(text)

    text, scorer = " Not  not\tso bad. ", Scorer("f", lambda texts: list(map(score, texts)), Wanted(["y"]))
    classifier = WordClassifier(scorer, Card([Decision("y", 0.5)], None, "head", "bce"))
    pieces = [" Not  ", "not\t", "so ", "bad. "]

    def payoff(kept):
        joined = "".join(pieces[at] for at in sorted(kept))
        return score(joined if 3 in kept else joined.rstrip())

    others = [[own for size in range(4) for own in combinations({0, 1, 2, 3} - {at}, size)] for at in range(4)]
    expected = [
        sum((payoff({*own, at}) - payoff(own)) / 4 / comb(3, len(own)) for own in others[at]) for at in range(4)
    ]
    [found] = explained("kernel_shap", classifier, [text])
    assert found.score[0] == score(text) and found.values[:, 0] == pytest.approx(expected, abs=1e-6)
    for name in ("partition_shap", "lime", "occlusion", "random"):
        assert [len(own.by_word()[0]) for own in explained(name, classifier, [text, "", "她是医生"])][:2] == [4, 0]
