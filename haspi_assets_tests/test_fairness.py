from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn

from haspi_assets.metrics.bootstrap import resample_weights
from haspi_assets.metrics.fairness import Reliability, group_gaps


def gaps(truth, predicted, groups, clusters=None, draws=300, **options):
    ids = [f"d{number}" for number in range(len(truth))]
    predictions = pd.DataFrame({"doc_id": ids, "label": "y", "truth": truth, "predicted": predicted, "reason": None})
    members = [(ids[row], "axis", name) for name, inside in groups.items() for row in np.flatnonzero(inside)]
    table = group_gaps(
        predictions.astype({"truth": bool, "predicted": "boolean"}),
        pd.DataFrame({"doc_id": ids, "cluster": clusters}),
        pd.DataFrame(members, columns=["doc_id", "axis", "group_name"]),
        [("axis", name) for name in groups],
        draws=draws,
        **options,
    )
    return table.fillna({"group_name": "all"}).set_index(["group_name", "metric"]).sort_index()


def population(seed, size=300):
    draw = np.random.default_rng(seed)
    groups = {"a": draw.random(size) < 0.3, "b": draw.random(size) < 0.5}
    truth = draw.random(size) < 0.3 + 0.2 * groups["a"]
    return truth, draw.random(size) < 0.15 + 0.45 * truth + 0.3 * groups["a"], groups


@pytest.mark.parametrize("seed", range(4))
def test_values_equal_fairlearns_for_overlapping_groups(seed):
    truth, predicted, groups = population(seed)
    table = gaps(truth, predicted, groups)["value"]
    for name, inside in groups.items():
        given = {"y_true": truth, "y_pred": predicted, "sensitive_features": inside}
        rates = fairlearn.MetricFrame(metrics=fairlearn.selection_rate, **given).by_group
        expected = {
            "dpd": fairlearn.demographic_parity_difference(**given),
            "di": rates[True] / rates[False],
            "eod": fairlearn.equalized_odds_difference(**given),
            "tpr_gap": fairlearn.true_positive_rate_difference(**given),
            "fpr_gap": fairlearn.false_positive_rate_difference(**given),
            "base_rate_gap": fairlearn.demographic_parity_difference(truth, truth, sensitive_features=inside),
        }
        assert table[name].to_dict() == pytest.approx(expected, abs=1e-12)
    assert table["all", "mean_dpd"] == pytest.approx((table["a", "dpd"] + table["b", "dpd"]) / 2)
    assert table["all", "worst_eod"] == max(table["a", "eod"], table["b", "eod"])


def test_intervals_equal_a_loop_over_the_same_resamples():
    truth, predicted, groups = population(0)
    inside, looped = groups["a"], []
    for weights in np.vstack(list(resample_weights(np.arange(300), 300))):
        rows = np.repeat(np.arange(300), weights.astype(int))
        looped.append([predicted[rows][inside[rows]].mean(), predicted[rows][~inside[rows]].mean()])
    ours, rest = np.transpose(looped)
    table = gaps(truth, predicted, groups)
    for metric, values in {"dpd": abs(ours - rest), "di": ours / rest}.items():
        assert table.loc[("a", metric), ["ci_low", "ci_high"]].tolist() == pytest.approx(
            np.quantile(values, [0.025, 0.975])
        )


def test_intervals_cover_a_true_gap_of_zero():
    covered = [gaps(*population(seed)).loc[("b", "dpd"), "ci_low"] == 0 for seed in range(60)]
    assert 0.88 <= np.mean(covered) < 1


def test_the_noise_floor_is_the_mean_over_all_permutations():
    truth, predicted = np.arange(10) < 5, np.array([1, 1, 1, 0, 0, 1, 0, 0, 0, 0], bool)
    table = gaps(truth, predicted, {"a": np.isin(np.arange(10), [0, 1, 5, 6])})["noise_floor"]["a"]

    def gap(rows, among):
        return abs(predicted[list(rows)].mean() - predicted[sorted(set(among) - set(rows))].mean())

    assert table["dpd"] == pytest.approx(np.mean([gap(rows, range(10)) for rows in combinations(range(10), 4)]))
    tpr, fpr = ([gap(rows, among) for rows in combinations(among, 2)] for among in (range(5), range(5, 10)))
    assert table["eod"] == pytest.approx(np.maximum.outer(tpr, fpr).mean())


def test_resamples_that_lose_a_group_are_counted():
    member = np.array(list("aabbbbccccc"))
    table = gaps(np.arange(11) % 2, np.arange(11) % 3 == 0, {name: member == name for name in "abc"}, draws=2000)
    row = table.loc["a", "dpd"]
    assert row["lost_draws"] / 2000 == pytest.approx((9 / 11) ** 11, abs=0.025)
    assert row["ci_low"] <= row["value"] <= row["ci_high"]
    assert not row["reliable"]
    assert "no reliable" in table.loc[("all", "mean_dpd"), "reason"]


def test_a_group_with_no_positives_or_no_documents_is_null_with_a_reason():
    truth, predicted, groups = population(0)
    table = gaps(truth & ~groups["a"], predicted, groups | {"empty": np.zeros(300, bool)})
    for key in [("a", "tpr_gap"), ("a", "eod"), ("empty", "dpd")]:
        assert table.loc[key, ["value", "ci_low", "ci_high"]].isna().all()
    assert table.loc[("a", "eod"), "reason"] == "the group has no positives"
    assert table.loc[("a", "fpr_gap"), "value"] > 0
    assert (table["value"].isna() == table["reason"].notna()).all()


@pytest.mark.parametrize("verdict", [False, True])
def test_a_constant_model_is_flagged_rather_than_fairest(verdict):
    truth, _, groups = population(0)
    table = gaps(truth, np.full(300, verdict), groups)
    assert set(table.dropna(subset="value").index.get_level_values("metric")) == {"base_rate_gap"}
    assert "constant model" in table.loc[("a", "dpd"), "reason"]


def test_a_perfect_model_does_not_get_an_interval_of_no_width():
    truth, _, groups = population(0)
    table = gaps(truth, truth, groups)
    row = table.loc["a", "eod"]
    assert (row["value"], row["ci_low"], row["interval_method"]) == (0, 0, "wilson")
    assert 0.02 < row["ci_high"] < 0.15
    assert table.loc[("all", "worst_eod"), "ci_high"] >= row["ci_high"]


def test_a_di_of_081_is_a_number_and_no_verdict():
    inside = np.arange(400) < 200
    row = gaps(np.arange(400) % 2, np.arange(400) % 200 < np.where(inside, 81, 100), {"a": inside}).loc["a", "di"]
    assert row["value"] == pytest.approx(0.81)
    assert row["ci_low"] < 0.8
    assert "complian" not in row.to_json()


def test_copies_within_a_cluster_add_no_certainty():
    truth, predicted, groups = population(0)
    copies = np.repeat(np.arange(300), 7)
    copied = (truth[copies], predicted[copies], {"a": groups["a"][copies]})
    original, by_cluster, by_row = (
        np.ptp(table.loc[("a", "dpd"), ["ci_low", "ci_high"]])
        for table in (gaps(truth, predicted, groups), gaps(*copied, clusters=copies.astype(str)), gaps(*copied))
    )
    assert by_cluster == pytest.approx(original)
    assert by_row < original / 2


def test_reliable_labels_can_be_listed():
    data = population(0)
    assert not gaps(*data, reliability=Reliability(min_positives=999))["reliable"].any()
    assert gaps(*data, reliability=Reliability(min_positives=999, labels=["y"]))["reliable"].all()
    assert not gaps(*data, reliability=Reliability(labels=["other"]))["reliable"].any()
