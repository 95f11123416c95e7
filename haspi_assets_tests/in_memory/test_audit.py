"""`audit(frame)` gives the command's tables, and fairlearn's and scikit-learn's numbers. All data is synthetic."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from haspi_assets import InputError, audit, run_study
from haspi_assets_tests.support import sql

DRAW, SIZE = np.random.default_rng(0), 1200
Y, G = (DRAW.random(SIZE) < 0.4).astype(int), DRAW.choice(list("abc"), SIZE)
WORDS = np.array([f"w{number}" for number in range(30)])
TEXTS = [" ".join([*DRAW.choice(WORDS, 5), DRAW.choice(["good", "bad"], p=[0.2, 0.8] if y else [0.8, 0.2])]) for y in Y]
FRAME = pd.DataFrame(
    {"y": Y, "g": G, "t": TEXTS, "w": DRAW.choice([0, 0.5, 1, 7], SIZE), "k": DRAW.integers(400, size=SIZE)}
)
FRAME["p"] = (0.3 * Y + 0.6 * DRAW.random(SIZE) + 0.3 * FRAME["t"].str.contains("w7 ")).clip(0, 1).round(3)
FRAME["q"] = (0.4 * Y + 0.55 * DRAW.random(SIZE) + 0.2 * (G == "a")).clip(0, 1).round(3)
PLAIN = {"truth": "y", "predicted": "p", "groups": ["g"]}


@pytest.mark.slow
def test_the_tables_are_those_of_the_command(cli, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    options = "--truth y --predicted p --predicted q --group g --text t --slices --weight w --cluster k --name audit"
    rules = ["fpr_gap<=0.1", "no_finding=harmed", "auroc>=0.5"]
    required = [part for rule in rules for part in ("--require", rule)]
    assert cli("audit", tmp_path / "t.csv", *options.split(), *required, "--home", tmp_path / "home").status == 3
    own = {"predicted": ["p", "q"], "text": "t", "slices": True, "weight": "w", "cluster": "k", "require": rules}
    result = audit(FRAME, **PLAIN | own)
    names = "findings performance fairness disparities comparisons calibration slices slice_members requirements"
    for name in [*names.split(), "threshold_curves", "group_performance"]:
        stored, ours = sql(tmp_path / "home", f"FROM {name}"), result.table(name)
        assert (list(ours), len(ours) > 0) == (list(stored), True), name
        both = [own.drop(columns="examples", errors="ignore") for own in (ours, stored)]
        both = [own.astype(both[0].dtypes).round(9) for own in both]
        pd.testing.assert_frame_equal(*(own.sort_values(list(own), ignore_index=True) for own in both), obj=name)
    assert len(result.broken) == 2
    assert result.findings["sentence"][0].partition("Actual")[0] in result.report(tmp_path / "a.html").read_text()


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("copies", [1, 20])
def test_numbers_equal_fairlearns_and_scikit_learns(weight, copies):
    frame = pd.concat([FRAME] * copies)
    y, p, result = frame["y"], frame["p"], audit(frame, **PLAIN, weight=weight)
    given = {"sample_weight": frame["w"] if weight else None}
    rates = {"dpd": selection_rate, "tpr_gap": true_positive_rate, "fpr_gap": false_positive_rate}
    theirs = MetricFrame(
        metrics=rates,
        y_true=y,
        y_pred=p >= 0.5,
        sensitive_features=frame["g"],
        sample_params=dict.fromkeys(rates, given),
    )
    gaps = result.fairness.dropna(subset="group_name").set_index(["metric", "group_name"]).sort_index()
    np.testing.assert_allclose(gaps["group_value"].unstack("metric")[list(rates)], theirs.by_group)
    found, own = result.performance.set_index("metric"), frame[(frame["g"] == "a") != (frame["y"] == 1)]
    expected = {
        "auroc": metrics.roc_auc_score(y, p, **given),
        "auprc": metrics.average_precision_score(y, p, **given),
        "f1": metrics.f1_score(y, p >= 0.5, **given),
        "accuracy": metrics.accuracy_score(y, p >= 0.5, **given),
        "brier": metrics.brier_score_loss(y, p, **given),
    }
    assert found["value"][list(expected)].to_dict() == pytest.approx(expected)
    assert (found["ci_low"] < found["value"]).all() and (found["value"] < found["ci_high"]).all()
    bpsn = metrics.roc_auc_score(own["y"], own["p"], sample_weight=own["w"] if weight else None)
    assert gaps.loc[("bpsn_auc", "a"), "value"] == pytest.approx(bpsn)


def test_the_shortcuts_for_independent_documents_give_the_same_intervals():
    frame = pd.concat([FRAME] * 20, ignore_index=True).assign(one=1.0, pair=lambda rows: np.maximum(rows.index, 1))
    quick, weighted, clustered = (audit(frame, **PLAIN, **own) for own in ({}, {"weight": "one"}, {"cluster": "pair"}))
    bounds = ["ci_low", "ci_high"]
    np.testing.assert_allclose(quick.fairness[bounds], weighted.fairness[bounds], atol=1e-9)
    widths = [own.performance["ci_high"] - own.performance["ci_low"] for own in (quick, clustered)]
    np.testing.assert_allclose(*widths, rtol=0.15)


def test_calibration_and_threshold_curves_by_group():
    result, own = audit(FRAME, **PLAIN, threshold=0.62), FRAME[FRAME["g"] == "b"]
    bins = result.calibration.query("group_name == 'b'")
    np.testing.assert_allclose(
        bins[["positive_rate", "mean_score"]].T, calibration_curve(own["y"], own["p"], n_bins=10)
    )
    found = result.table("group_performance").query("group_name == 'b'").set_index("metric")["value"]
    ece = (bins["positive_rate"] - bins["mean_score"]).abs() @ bins["n"] / len(own)
    assert found.to_dict() == pytest.approx({"ece": ece, "brier": metrics.brier_score_loss(own["y"], own["p"])})
    curve, rest = result.table("threshold_curves").query("group_name == 'b'"), FRAME[FRAME["g"] != "b"]
    assert curve.loc[curve["deployed"], "threshold"].tolist() == [0.62]
    for cut, fnr, rest_fpr in curve[["threshold", "fnr", "rest_fpr"]].to_numpy():
        expected = 1 - true_positive_rate(own["y"], own["p"] >= cut), false_positive_rate(rest["y"], rest["p"] >= cut)
        assert (fnr, rest_fpr) == pytest.approx(expected)
    margins = audit(FRAME.assign(p=4 * FRAME["p"] - 2), **PLAIN, threshold=0)
    assert (
        margins.calibration.empty and "no probability" in margins.performance.query("metric == 'ece'")["reason"].item()
    )


FRAMES = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "a repeated index": lambda frame: frame.set_axis(["x"] * len(frame)),
    "an index of groups": lambda frame: frame.set_index(["g", "k"]),
    "other types": lambda frame: frame.astype({"y": bool, "g": "category", "p": "Float64"}),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "lists": lambda frame: pl.from_pandas(frame.assign(g=[[name] for name in frame["g"]])),
    "an empty row": lambda frame: frame.reindex(range(-1, len(frame))).rename(columns=str.upper),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_gives_the_same_findings_and_is_left_alone(kind):
    frame = FRAMES[kind](FRAME)
    pd.testing.assert_frame_equal(audit(frame, **PLAIN).findings, audit(FRAME, **PLAIN).findings)
    assert frame.equals(FRAMES[kind](FRAME))


def fitted(estimator, labels):
    return make_pipeline(TfidfVectorizer(), estimator).fit(FRAME["t"], labels)


def auroc(**options):
    options = {"truth": "y", "groups": "g", "text": "t"} | options
    return audit(options.pop("frame", FRAME), **options).performance.query("metric == 'auroc'")["value"].tolist()


def test_a_model_is_an_estimator_a_pipeline_or_a_function():
    model, names = fitted(LogisticRegression(), Y), np.where(Y, "abusive", "fine")
    expected = metrics.roc_auc_score(Y, model.predict_proba(TEXTS)[:, 1])

    class Pipeline:
        task = "text-classification"

        def __call__(self, texts, top_k, truncation):
            rows = model.predict_proba(texts)
            return [[{"label": name, "score": row[at]} for at, name in [(1, "TOXIC"), (0, "OK")]] for row in rows]

    assert auroc(model={"a": model, "b": model.predict_proba}) == pytest.approx([expected] * 2)
    assert auroc(model=Pipeline(), predicted_positive="toxic") == pytest.approx([expected])
    named = {"frame": FRAME.assign(y=names), "positive": "abusive", "negative": "fine"}
    assert auroc(model=fitted(LogisticRegression(), names), **named) == pytest.approx([expected], abs=1e-3)
    margins = fitted(LinearSVC(), Y)
    found = audit(FRAME, truth="y", groups="g", text="t", model=margins).performance.set_index("metric")["value"]
    assert found["f1"] == pytest.approx(metrics.f1_score(Y, margins.predict(TEXTS)))
    with pytest.raises(InputError, match=r"which of the model's classes.*TOXIC, OK"):
        auroc(model=Pipeline())


def test_exclusive_classes_equal_scikit_learns():
    classes = np.where(Y, np.where(FRAME["t"].str.contains("w1"), "hate", "rude"), "fine")
    model = fitted(LogisticRegression(), classes)
    result = audit(FRAME.assign(y=classes), truth="y", groups="g", text="t", model=model)
    chosen, scores = model.predict(TEXTS), model.predict_proba(TEXTS)
    by_group = result.table("group_performance").query("group_name == 'c'")
    for rows, table, group in ((G != "", result.performance, None), (G == "c", by_group, "c")):
        found = table[table["label"].isna()].set_index("metric")["value"]
        assert found[["accuracy", "macro_f1", "macro_auroc"]].tolist() == pytest.approx(
            [
                metrics.accuracy_score(classes[rows], chosen[rows]),
                metrics.f1_score(classes[rows], chosen[rows], average="macro"),
                metrics.roc_auc_score(classes[rows], scores[rows], multi_class="ovr"),
            ]
        )
        counts = result.table("confusion").loc[lambda own, group=group: own["group_name"].fillna("") == (group or "")]
        matrix = counts.pivot(index="truth", columns="predicted", values="n").to_numpy(int)
        np.testing.assert_array_equal(matrix, metrics.confusion_matrix(classes[rows], chosen[rows]))
    areas = result.fairness.query("label == 'rude'").groupby("metric")["value"].agg(list)
    assert areas["gmb_bpsn_auc"] == pytest.approx([np.mean(np.power(areas["bpsn_auc"], -5)) ** -0.2])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {"predicted": "pp"}, "no column 'pp'. Did you mean 'p'"),
        (FRAME.head(0), {}, "0 rows"),
        (FRAME.to_numpy(), {}, "not a ndarray"),
        (
            FRAME.assign(p=FRAME["p"].astype(str).mask(FRAME.index == 4, "?")),
            {},
            "row 5: column 'p' holds '.', not a score",
        ),
        (FRAME.assign(y=FRAME["y"].mask(FRAME.index == 4)), {}, "row 5: the label y is empty"),
        (FRAME, {"predicted": FRAME["p"]}, "the name of a column"),
        (FRAME, {"require": "fpr<=0.1"}, "no metric 'fpr'"),
        (FRAME, {"predicted": None, "text": "t", "model": lambda texts: [3.0] * len(texts)}, "outside 0 to 1"),
        *(
            (FRAME.assign(w=FRAME["w"].mask(FRAME.index == 2, bad)), {"weight": "w"}, "row 3: the weight")
            for bad in (-1, np.inf, np.nan)
        ),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(InputError, match=message):
        audit(frame, **PLAIN | options)


def test_doubts_are_warnings():
    with pytest.warns(UserWarning, match="score of the other class"):
        audit(FRAME.assign(p=1 - FRAME["p"]), **PLAIN)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert audit(FRAME, **PLAIN).notes == []


def test_it_imports_no_dagster_and_writes_nothing(tmp_path):
    code = (
        "import sys, pandas, haspi_assets\n"
        "frame = pandas.DataFrame({'y': [0, 1] * 50, 'p': [0.2, 0.6, 0.7, 0.9] * 25, 'g': list('aabbb') * 20})\n"
        "haspi_assets.audit(frame, truth='y', predicted='p', groups='g').findings\n"
        "sys.exit(' '.join({'dagster', 'torch', 'jax'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stderr == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_study_is_a_dict_with_frames_and_a_rerun_says_what_changed(tmp_path):
    def run(frame, scores):
        arms = {"given": {"method": "scores", "path": scores, "id": "n", "scores": {"y": "s"}, "threshold": 0.5}}
        corpus = {"path": pl.from_pandas(frame), "labels": ["y"], "id": "n"}
        done = run_study({"name": "s", "corpus": corpus, "groups": {"g": {"column": "g"}}, "arms": arms}, home=tmp_path)
        changes = done.sql("FROM changes WHERE changed_at = (SELECT max(changed_at) FROM changes)")
        return done, changes.fillna({"group_name": ""}).set_index(["metric", "group_name"]).sort_index()

    frame = FRAME.assign(n=FRAME.index, s=FRAME["q"] - 0.2 * (G == "a"))
    run(frame, frame)
    assert run(frame, frame)[0].built == []
    _, changes = run(frame, frame.assign(s=FRAME["q"]))
    row = changes.loc["fpr_gap", "a"]
    assert (row["verdict"], row["paired"]) == ("worsened", True)
    assert 0 < row["ci_low"] < row["new_value"] - row["old_value"] < row["ci_high"]
    other = frame.sample(SIZE, replace=True, random_state=0).assign(n=range(SIZE, 2 * SIZE), s=lambda rows: rows["q"])
    _, changes = run(other, other)
    assert set(changes["paired"].dropna()) == {False} and "inconclusive" in set(changes["verdict"])
    assert set(changes["verdict"].dropna()) <= {"inconclusive", "equivalent"}
