import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from haspi_assets.auditing.performance import performance, ranking_metrics
from haspi_assets.auditing.population import Population
from haspi_assets.models.decisions.predictions import prediction_rows
from haspi_assets.models.decisions.thresholds import Decision


def measure(truth, scores, thresholds):
    ids = pd.Series(range(len(truth))).astype(str)
    decisions = [Decision(str(n), cut, "no threshold" if cut is None else None) for n, cut in enumerate(thresholds)]
    rows = prediction_rows(ids, pd.DataFrame(truth).rename(columns=str), scores, decisions)
    population = Population(pd.DataFrame({"doc_id": ids, "cluster": None}), pd.DataFrame(truth).rename(columns=str), {})
    table = performance(population, population.outputs(rows), draws=200)
    return table.fillna({"label": "all"}).set_index(["label", "metric"]).sort_index()


def tied_scores(seed):
    draw = np.random.default_rng(seed)
    truth = draw.random((150, 3)) < [0.5, 0.2, 0.1]
    return truth, (truth + draw.normal(size=truth.shape)).round(1)


@pytest.mark.parametrize("seed", range(3))
def test_values_equal_scikit_learns(seed):
    truth, scores = tied_scores(seed)
    table, predicted = measure(truth, scores, [0.5] * 3), scores >= 0.5
    for n in range(3):
        expected = {
            "auroc": metrics.roc_auc_score(truth[:, n], scores[:, n]),
            "auprc": metrics.average_precision_score(truth[:, n], scores[:, n]),
            "f1": metrics.f1_score(truth[:, n], predicted[:, n]),
            "precision": metrics.precision_score(truth[:, n], predicted[:, n]),
            "recall": metrics.recall_score(truth[:, n], predicted[:, n]),
        }
        expected["accuracy"] = metrics.accuracy_score(truth[:, n], predicted[:, n])
        assert table["value"][str(n)].dropna().to_dict() == pytest.approx(expected)
    for average in ("macro", "micro"):
        assert table["value"]["all", f"{average}_f1"] == pytest.approx(
            metrics.f1_score(truth, predicted, average=average)
        )
    table = table.dropna(subset="value")
    assert ((table["ci_low"] <= table["value"]) & (table["value"] <= table["ci_high"])).all()


def test_a_resample_equals_scikit_learns_sample_weights():
    (truth, scores), weights = tied_scores(0), np.random.default_rng(0).poisson(size=150)
    given = {"y_true": truth[:, 0], "y_score": scores[:, 0], "sample_weight": weights}
    expected = [metrics.roc_auc_score(**given), metrics.average_precision_score(**given)]
    assert np.ravel(ranking_metrics(scores[:, 0], truth[:, 0], weights[None])) == pytest.approx(expected)


def test_what_cannot_be_computed_is_null_with_a_reason():
    truth, scores = tied_scores(0)
    truth[:, 1] = False
    table = measure(truth, scores, [99.0, 0.5, None])
    assert table["reason"]["0", "precision"] == "the model predicts no positives"
    assert table["value"]["1"].drop("accuracy").isna().all()
    assert table["reason"]["2", "f1"] == "no threshold"
    assert table["value"]["2", "auroc"] > 0.5
    assert (table["value"].isna() == table["reason"].notna()).all()


def test_a_large_split_resampled_by_counts_has_the_intervals_of_one_resampled_by_rows(monkeypatch):
    draw = np.random.default_rng(0)
    truth = draw.random((21_000, 1)) < 0.2
    scores = truth + draw.normal(size=truth.shape)
    by_counts = measure(truth, scores, [0.5])
    monkeypatch.setattr("haspi_assets.auditing.performance._ROWS_RESAMPLED", 10**6)
    by_rows = measure(truth, scores, [0.5])
    assert by_counts["value"].equals(by_rows["value"])
    assert not by_counts["ci_low"].equals(by_rows["ci_low"])
    by_counts, by_rows = by_counts.dropna(subset="value"), by_rows.dropna(subset="value")
    for end in ("ci_low", "ci_high"):
        assert ((by_counts[end] - by_rows[end]).abs() < 0.25 * (by_rows["ci_high"] - by_rows["ci_low"])).all()
