"""A model's columns are read as it declares them, or it is refused. All data is synthetic."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import transformers as hf
from sklearn import metrics
from sklearn.ensemble import IsolationForest, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.preprocessing import LabelEncoder
from sklearn.svm import SVC

from haspi_assets import InputError, audit
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.pretrained import PretrainedClassifier
from haspi_assets.models.texts.objects import function_of
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.study_file.arms.texts import PythonArm, SklearnArm, Surroundings
from haspi_assets_tests.encoding.test_families import save
from haspi_assets_tests.in_memory import test_audit
from haspi_assets_tests.support import built_cell, planner_of, write_study
from warehouse.files import sha256_of

TEXTS, Y = test_audit.TEXTS[:120], test_audit.Y[:120]
NAMES = np.where(Y, "abusive", "fine")
THREE = np.where(Y, np.where(np.arange(120) % 2, "hate", "rude"), "fine")
P = np.random.default_rng(0).random(len(TEXTS))


def fitted(classifier, truth):
    return test_audit.make_pipeline(test_audit.TfidfVectorizer(), classifier).fit(TEXTS, truth)


def read(model, true=("toxic",), labels=("y",), named=None):
    wanted = Wanted(labels, {"y": [named]} if named else {}, {"y": true})
    return Scorer("m", function_of(model), wanted, 1000)(TEXTS)


def audited(model, truth, **options):
    frame = pd.DataFrame({"spam": truth, "t": TEXTS, "g": test_audit.G[:120]})
    result = audit(frame, truth="spam", text="t", groups="g", model=model, **options)
    return result.performance.set_index("metric")["value"]


class ToxicFirst:
    def __init__(self, **declared):
        vars(self).update(declared)

    def predict_proba(self, texts):
        return torch.tensor(np.c_[P, 1 - P])


@pytest.mark.parametrize(
    "declared",
    [
        {"labels": ["toxic", "fine"]},
        {"id2label": {"1": "fine", "0": "toxic"}},
        {"config": SimpleNamespace(id2label={0: "toxic", 1: "fine"})},
        {"classes_": np.arange(2), "class_names": ("toxic", "fine")},
        {"labels": ["fine", "toxic"], "model_head": SimpleNamespace(classes_=np.array(["toxic", "fine"]))},
    ],
)
def test_declared_classes_are_read(declared):
    model = ToxicFirst(**declared)
    for form in (model, model.predict_proba):
        np.testing.assert_allclose(np.c_[read(form), read(form, ["fine"])], np.c_[P, 1 - P], atol=1e-6)


@pytest.mark.parametrize(
    "declared",
    [{}, {"labels": ["toxic", "fine", "fine"]}, {"labels": ["toxic", "fine"], "classes": ["fine", "toxic"]}],
)
def test_columns_without_names_need_the_option_unless_the_truth_is_0_and_1(declared):
    model = ToxicFirst(**declared)
    with pytest.raises(InputError, match=r"nothing says which stands for 'toxic'.*`predicted_positive`"):
        read(model)
    with pytest.raises(InputError, match="columns have no names"):
        read(model, labels=["fine", "toxic"])
    np.testing.assert_allclose(np.c_[read(model, named="0"), read(model, [])], np.c_[P, 1 - P], atol=1e-6)


def test_a_callables_second_column_and_a_column_by_its_number():
    np.testing.assert_allclose(read(lambda texts: np.c_[1 - P, P])[:, 0], P)
    np.testing.assert_allclose(read(ToxicFirst(labels=["bad", "ok"]), named="0")[:, 0], P, atol=1e-6)


def test_one_probability_for_two_classes_is_that_of_the_second():
    model = SimpleNamespace(classes_=["toxic", "fine"], predict_proba=lambda texts: P)
    np.testing.assert_allclose(read(model)[:, 0], 1 - P)


@pytest.mark.parametrize(
    ("truth", "positive"), [(NAMES, "abusive"), (2 - Y, 1), (np.where(Y, "Toxic", "fine"), "toxic")]
)
def test_encoded_classes_are_not_guessed(truth, positive):
    model = fitted(LogisticRegression(), LabelEncoder().fit_transform(truth))
    for form in (model, model.predict_proba):
        with pytest.raises(InputError, match=r"its classes are the numbers 0, 1.*`predicted_positive`"):
            audited(form, truth, positive=positive)
    found = audited(model, truth, positive=positive, predicted_positive=0)
    assert found["f1"] == pytest.approx(metrics.f1_score(Y, model.predict(TEXTS) == 0))


@pytest.mark.parametrize(("truth", "positive"), [(np.where(Y, "toxic", "fine"), "toxic"), (Y + 1, 2)])
def test_column_1_is_read_where_a_label_encoder_agrees(truth, positive):
    model = fitted(LogisticRegression(), LabelEncoder().fit_transform(truth))
    expected = metrics.roc_auc_score(Y, model.predict_proba(TEXTS)[:, 1])
    assert audited(model, truth, positive=positive)["auroc"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "truth", "positive"),
    [
        (ToxicFirst(classes_=[0, 1]), THREE, "rude"),
        (ToxicFirst(classes_=[0, 1]), np.where(Y, "10", "2"), "2"),
        (ToxicFirst(), np.where(Y, "toxic", "fine"), "toxic"),
    ],
)
def test_sorting_last_is_not_enough(model, truth, positive):
    with pytest.raises(InputError, match="nothing says which stands for"):
        Scorer("m", function_of(model), Wanted(["y"], {}, {"y": [positive]}, true_values=truth), 1000)(TEXTS)


@pytest.mark.parametrize("arm", [{"method": "sklearn", "model": "m.skops"}, {"method": "python", "function": "m.py:m"}])
def test_a_studys_arms_know_the_truths_other_class(arm, tmp_path):
    skops.io.dump(model := fitted(LogisticRegression(), Y), path := tmp_path / "m.skops")
    (tmp_path / "m.py").write_text(f"import skops.io\nm = skops.io.load({str(path)!r})\n")

    def scores(positive, other):
        table = pd.DataFrame({"t": TEXTS, "y": np.where(Y, positive, other)})
        corpus = {"path": "comments.csv", "text": "t", "labels": {"y": {"positive": positive}}}
        planner = planner_of(write_study(tmp_path, table, corpus=corpus, arms={"m": arm}, groups={}))
        return built_cell(planner, "m/predictions").table("predictions")["score"]

    np.testing.assert_allclose(scores("toxic", "fine"), model.predict_proba(TEXTS)[:, 1], atol=1e-6)
    for classes in (("toxic", "wholesome"), (1, 2)):  # the first has the same labels, so only its class makes it stale
        with pytest.raises(InputError, match="its classes are the numbers 0, 1"):
            scores(*classes)


def test_encoded_classes_are_not_shifted_onto_numbers_from_1():
    codes = LabelEncoder().fit_transform(THREE)
    model = fitted(LogisticRegression(), codes)
    with pytest.raises(InputError, match="nothing says which stands for spam_1, spam_2, spam_3"):
        audited(model, codes + 1, threshold=0.5)
    expected = metrics.f1_score(codes, model.predict(TEXTS), average="macro")
    assert audited(model, codes)["macro_f1"] == pytest.approx(expected)


def test_true_and_false_are_no_codes_and_a_columns_name_is_no_class():
    model = fitted(LogisticRegression(), Y == 1)
    np.testing.assert_allclose(read(model)[:, 0], model.predict_proba(TEXTS)[:, 1])
    truth = np.where(Y, "ham", "spam")
    model = fitted(LogisticRegression(), truth)
    expected = metrics.roc_auc_score(Y, model.predict_proba(TEXTS)[:, 0])
    assert audited(model, truth, positive="ham")["auroc"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc: svc,
        lambda svc: GridSearchCV(svc, {"C": [1]}, cv=2),
        lambda svc: StackingClassifier([("inner", LogisticRegression())], svc, cv=2),
    ],
)
def test_margins_of_pairs_are_not_those_of_classes(wrap):
    with pytest.raises(InputError, match=r"each pair of classes.*decision_function_shape='ovr'"):
        function_of(fitted(wrap(SVC(decision_function_shape="ovo")), THREE))


def test_margins_that_are_by_class_are_read_and_votes_have_no_cut():
    two = fitted(SVC(decision_function_shape="ovo"), NAMES)
    np.testing.assert_allclose(read(two, ["fine"])[:, 0], two.decision_function(TEXTS))
    rest = fitted(OneVsRestClassifier(SVC(decision_function_shape="ovo")), THREE)
    np.testing.assert_allclose(read(rest, ["hate"])[:, 0], rest.decision_function(TEXTS)[:, 1])
    for voting in (SVC(break_ties=True), OneVsOneClassifier(SVC())):
        model = fitted(voting, THREE)
        with pytest.raises(InputError, match="counts votes"):
            audited(model, THREE, positive="hate")
    assert audited(model, THREE)["macro_f1"] == pytest.approx(
        metrics.f1_score(THREE, model.predict(TEXTS), average="macro")
    )


def test_outputs_that_are_no_classes_of_0_and_1():
    with pytest.raises(InputError, match="no classifier"):
        function_of(fitted(IsolationForest(n_estimators=2, random_state=0), None))
    with pytest.raises(InputError, match="has the class 'abusive'"):
        read(fitted(MultiOutputClassifier(LogisticRegression()), np.c_[NAMES, NAMES]), labels=["a", "b"])
    chain = fitted(ClassifierChain(LogisticRegression()), np.c_[Y, 1 - Y])
    np.testing.assert_allclose(read(chain, labels=["a", "b"]), chain.predict_proba(TEXTS))


def test_a_studys_arms_refuse_alike_and_only_what_may_have_been_misread_is_stale(tmp_path):
    skops.io.dump(fitted(LogisticRegression(), 1 - Y), path := tmp_path / "m.skops")
    (code := tmp_path / "m.py").write_text(
        f"import skops.io\nmodel = skops.io.load({str(path)!r})\ndef plain(texts): return [0.5] * len(texts)\n"
    )
    arms = [SklearnArm(method="sklearn", model=path), PythonArm(method="python", function=f"{code}:model")]
    for arm in arms:
        with pytest.raises(InputError, match=r"`positive: \{y: CLASS\}`"):
            arm.scorer(["y"], {"y": ["abusive"]}, Surroundings(tmp_path, sha256_of(arm.file)))(TEXTS)
        assert arm.may_have_been_misread({"y": ["abusive"]})
    assert not arms[0].may_have_been_misread({})
    assert not PythonArm(method="python", function=f"{code}:plain").may_have_been_misread({"y": ["abusive"]})


@pytest.mark.parametrize(
    ("problem", "activation", "function"),
    [("regression", None, None), (None, None, None), (None, "none", "none"), ("regression", "sigmoid", "sigmoid")],
)
def test_one_output_gets_the_scores_of_transformers_pipeline(problem, activation, function, tmp_path):
    save(tmp_path, "bert", hf.AutoModelForSequenceClassification, num_labels=1, problem_type=problem)
    texts, pipeline = ["w5 w6", "w70"], hf.pipeline("text-classification", str(tmp_path), device="cpu")
    expected = [[row["score"]] for row in pipeline(texts, function_to_apply=function)]
    card = Card([Decision("y", 0.5)], None, "head", "bce", options={"y": [0]}, activation=activation)
    classifier = PretrainedClassifier(tmp_path, load_tokeniser(tmp_path), card, Runtime())
    np.testing.assert_allclose(classifier.score(classifier.tokeniser(texts)), expected, atol=1e-5)
    if not activation:
        np.testing.assert_allclose(Scorer("m", function_of(pipeline), Wanted(["y"]))(texts), expected, atol=1e-5)
