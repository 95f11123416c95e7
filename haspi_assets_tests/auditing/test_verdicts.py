"""Inference, against the simulation, scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.verdicts import POWER, SCENARIOS, simulate
from haspi_assets.auditing.comparisons.by_seed import compare_models
from haspi_assets.auditing.comparisons.paired import compare
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.gaps.ranking_bias import ranking_bias
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats.multiple_tests import holm

SIZE = 3000
TRUTH, INSIDE = np.random.default_rng(0).random((2, SIZE)) < 0.4
POPULATION = Population(
    pd.DataFrame({"doc_id": np.arange(SIZE), "cluster": None}), pd.DataFrame({"y": TRUTH}), {("axis", "group"): INSIDE}
)


def model(seed, skill=1.5, bias=0.0):
    scores = (skill * (TRUTH - 0.5) + bias * INSIDE + np.random.default_rng(seed).normal(size=SIZE)).round(2)
    return Outputs({"y": scores}, {"y": (scores > 0).astype(float)})


def verdicts(arm, reference):
    return compare(POPULATION, [(model(n, **arm), model(n, **reference)) for n in range(3)], Margins()).set_index(
        "metric"
    )


@pytest.mark.parametrize("name", ["gaps of zero", "noisy seeds", "noisy seeds, changing sign", "clusters"])
def test_intervals_cover_and_false_verdicts_are_rare(name):
    found = simulate(SCENARIOS[name], 100)
    assert min(found["coverage"], found["mean_dpd coverage"]) >= 0.93
    assert found["any verdict"] <= 0.06


def test_a_halved_gap_is_found():
    assert simulate(POWER, 100)["found"] >= 0.9


def test_holm_on_a_worked_example():
    np.testing.assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005, 0.9])), [0.04, 0.09, 0.09, 0.025, 0.9])


def test_deltas_equal_scikit_learns_and_each_verdict_is_reached():
    found = verdicts({}, {"bias": 1.0})
    for metric, oracle, kind in (("auroc", roc_auc_score, "scores"), ("f1", f1_score, "predicted")):
        each = [[oracle(TRUTH, getattr(model(n, bias=bias), kind)["y"]) for bias in (0, 1.0)] for n in range(3)]
        assert found.loc[metric, "delta"] == pytest.approx(np.mean(each, axis=0) @ [1, -1])
    assert found.loc["dpd", "verdict"] == "improved"
    assert found.loc["mean_dpd", "meets_mark"]
    worse = verdicts({"skill": 0.8}, {})
    assert (worse.loc["auroc", "verdict"], worse.loc["auroc", "non_inferior"]) == ("worsened", False)
    same = verdicts({}, {}).drop("eod")  # which of its two gaps is the larger adds doubt
    assert set(same["verdict"]) == {"equivalent"}
    assert same["non_inferior"].all()
    noisy = compare(POPULATION, [(model(n, skill=skill), model(n)) for n, skill in enumerate([1, 2, 1.5])], Margins())
    assert noisy.set_index("metric").loc["auroc", "verdict"] == "inconclusive"
    assert noisy["detectable"][0] > 10 * same["detectable"].iloc[0]


def test_one_seeds_intervals_agree_with_scipys_paired_bootstrap():
    arm, reference = model(1), model(2, bias=0.5)

    def change(truth, ours, theirs, axis):
        return np.subtract(*(2 * (truth * own).sum(axis) / (truth + own).sum(axis) for own in (ours, theirs)))

    data = (TRUTH, arm.predicted["y"], reference.predicted["y"])
    oracle = stats.bootstrap(
        data, change, paired=True, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    for table in (
        compare_models(POPULATION, arm, reference, margins=Margins(), draws=2000),
        compare(POPULATION, [(arm, reference)], Margins()),
    ):
        np.testing.assert_allclose(
            table.set_index("metric").loc["f1", ["ci_low", "ci_high"]].astype(float), oracle, atol=0.003
        )


def test_a_change_in_auroc_has_an_interval_as_wide_as_its_spread_with_a_few_large_clusters():
    draw, codes = np.random.default_rng(0), np.repeat(np.arange(308), [100] * 8 + [3] * 300)
    documents, rows = pd.DataFrame({"doc_id": np.arange(len(codes)), "cluster": codes}), []

    def noise():
        return 0.5 * draw.normal(size=308)[codes] + draw.normal(size=len(codes))

    for _ in range(200):
        truth = noise() > 0
        shared, population = truth + noise(), Population(documents, pd.DataFrame({"y": truth}), {})
        twins = tuple(Outputs({"y": shared + 0.4 * noise()}, {}) for _ in range(2))
        rows.append(compare(population, [twins], Margins()).query("metric == 'auroc'"))
    found = pd.concat(rows)
    assert ((found["ci_low"] <= 0) & (found["ci_high"] >= 0)).mean() >= 0.93
    assert (found["ci_high"] - found["ci_low"]).mean() < 1.3 * 2 * 1.96 * found["delta"].std()


def test_the_three_aucs_equal_scikit_learns():
    scores = model(0, bias=1.0).scores["y"]
    rows_by_group = ranking_bias(POPULATION, model(0, bias=1.0), "y")
    found = pd.DataFrame(rows_by_group["axis", "group"]).set_index("metric")["value"]
    for metric, rows in {"subgroup_auc": INSIDE, "bpsn_auc": INSIDE != TRUTH, "bnsp_auc": INSIDE == TRUTH}.items():
        assert found[metric] == pytest.approx(roc_auc_score(TRUTH[rows], scores[rows]))
    assert found["bpsn_auc"] < found["subgroup_auc"] < found["bnsp_auc"]
