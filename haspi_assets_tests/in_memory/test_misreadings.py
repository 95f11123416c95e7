"""Frames and models that are easy to misread give the right result, or are refused. All data is synthetic."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

from haspi_assets import InputError, audit
from haspi_assets.tables.cells import as_list
from haspi_assets_tests.in_memory.test_audit import FRAME, PLAIN, TEXTS, G, Y, auroc, fitted

CLASSES = np.where(Y, np.where(FRAME["t"].str.contains("w1"), "Hate", "abuse"), "fine")
MODEL = {"truth": "y", "groups": "g", "text": "t"}


def values(result, metric):
    return result.performance.query("metric == @metric")["value"].tolist()


def groups(result):
    return sorted(set(result.fairness["group_name"].dropna()))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['a' 'z'\n 'b c']", ["a", "z", "b c"]),
        ("[1 2]", [1, 2]),
        ("[np.str_('a'), np.int64(3)]", ["a", 3]),
        (repr(["it's", 'a "b", c']), ["it's", 'a "b", c']),
        ("[]", []),
        ("[deleted]", "[deleted]"),
        ("[" + "1" * 60 + "x]", "[" + "1" * 60 + "x]"),
    ],
)
def test_lists_as_python_and_numpy_print_them(cell, expected):
    assert as_list(cell) == expected


def test_margins_of_several_classes_pick_one_and_those_of_two_have_a_direction():
    model = fitted(LinearSVC(C=0.01), CLASSES)
    found = values(audit(FRAME.assign(y=CLASSES), model=model, **MODEL), "macro_f1")
    assert found == pytest.approx([metrics.f1_score(CLASSES, model.predict(TEXTS), average="macro")])
    model = fitted(LinearSVC(), Y)
    assert auroc(model=model, positive=0, predicted_positive=0) == pytest.approx(auroc(model=model))


def test_models_whose_verdicts_would_be_misread_are_refused():
    three, two = fitted(LogisticRegression(), CLASSES), fitted(LogisticRegression(), Y)
    classes = FRAME.assign(y=CLASSES)
    own_cut = fitted(FixedThresholdClassifier(LogisticRegression(), threshold=0.85), Y)
    for frame, options, message in [
        (classes[CLASSES != "Hate"], {"model": three}, "can predict 'Hate', which is none of the exclusive"),
        (classes, {"model": lambda texts: three.predict_proba(texts)}, "columns have no names"),
        (FRAME, {"model": own_cut}, "a threshold of its own, 0.85"),
        (FRAME, {"model": two.predict, "positive": 0}, "the positive class is 0"),
        (FRAME, {"model": {"a": two, "b": fitted(LinearSVC(), Y)}, "threshold": 0.8}, "cannot be for both"),
        (FRAME.assign(p=[f"{own:.0%}" for own in FRAME["p"]]), {"predicted": "p", "threshold": 50}, "threshold 0.5"),
        (FRAME, {"predicted": "p", "cluster": ["k", "g"]}, "takes one column, not 2"),
        (FRAME["y"], {"predicted": "p"}, "not a Series"),
    ]:
        with pytest.raises(InputError, match=message):
            audit(frame, **MODEL | options)
    found = values(audit(FRAME, model=own_cut, threshold=0.85, **MODEL), "f1")
    assert found == pytest.approx([metrics.f1_score(Y, own_cut.predict(TEXTS))])


def test_verdicts_beside_scores_keep_their_cut():
    frame = FRAME.assign(v=(FRAME["p"] >= 0.5).astype(int), z=(FRAME["p"] * 100).round(1))
    first, second = values(audit(frame, **PLAIN | {"predicted": ["v", "z"]}, threshold=50), "f1")
    assert first == second


def test_short_floats_meet_a_threshold_that_they_equal(tmp_path):
    frame = FRAME.assign(p=FRAME["p"].round(1).astype("float32"))
    frame.to_parquet(tmp_path / "t.parquet")
    expected = metrics.accuracy_score(Y, frame["p"] >= 0.7)
    for source in (frame, frame.astype({"p": "Float32"}), pa.table(frame), tmp_path / "t.parquet"):
        assert values(audit(source, **PLAIN, threshold=0.7), "accuracy") == pytest.approx([expected])


def test_groups_stay_apart():
    ids = [None, *(2**60 + ord(name) for name in G[1:])]
    assert len(groups(audit(pa.table(FRAME.drop(columns="g")).append_column("g", [ids]), **PLAIN))) == 3
    letters = FRAME.assign(g=pd.Series(G).map({"a": "M", "b": "F", "c": "N"}))
    assert groups(audit(letters, **PLAIN, unknown_group="N")) == ["F", "M"]


@pytest.mark.parametrize(
    ("columns", "options", "note"),
    [
        ({}, {"unknown_group": "?"}, "never holds '?'"),
        ({"g": ""}, {"unknown_group": "NA"}, "names no group"),
        ({"g": np.where(G == "a", "1", "1.0")}, {}, "differ only in punctuation"),
        ({"p": np.where(G == "a", "ERROR", np.where(Y, "spam", "ham"))}, {"predicted_positive": "spam"}, "'ERROR' ("),
    ],
)
def test_what_may_not_be_meant_is_noted(columns, options, note):
    assert note in " ".join(audit(FRAME.assign(**columns), **PLAIN, **options).notes)


@pytest.mark.parametrize("truth", [0, 1])
def test_a_truth_of_one_class_is_audited(truth, cli, tmp_path):
    FRAME[truth == Y].assign(q=G[truth == Y] == "a").to_csv(tmp_path / "t.csv", index=False)
    options = ["--truth", "y", "--predicted", "q", "--group", "g", "--home", tmp_path / "home"]
    run = cli("audit", tmp_path / "t.csv", *options)
    assert run.status == 0 and "Harmed" in run.out
