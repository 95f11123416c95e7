from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

from haspi_assets.auditing import linearised
from haspi_assets.auditing.gaps.disparities import disparities
from haspi_assets.auditing.gaps.fairness import group_gaps
from haspi_assets.auditing.gaps.registry import GAPS, Gap
from haspi_assets.auditing.population import Outputs, Population, Reliability
from haspi_assets.stats.proportions import chances_of_hits


def measured(truth, predicted, groups, clusters=None, **options):
    documents = pd.DataFrame({"doc_id": np.arange(len(truth)), "cluster": clusters})
    members = {("axis", name): inside for name, inside in groups.items()}
    split = Population(documents, pd.DataFrame({"y": np.asarray(truth, bool)}), members, **options)
    return split, Outputs({}, {"y": np.asarray(predicted, float)})


def gaps(*arguments, **options):
    table = group_gaps(*measured(*arguments, **options)).loc[lambda rows: ~rows["metric"].str.endswith("_auc")]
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
    assert table["all", "mean_fpr_gap"] == pytest.approx((table["a", "fpr_gap"] + table["b", "fpr_gap"]) / 2)
    assert table["all", "worst_eod"] == max(table["a", "eod"], table["b", "eod"])


@pytest.mark.parametrize("seed", range(6))
def test_one_models_test_is_fishers_and_its_interval_newcombes(seed):
    truth, predicted, groups = population(seed, size=400)
    split, model = measured(truth, predicted, {"b": groups["b"]})
    tested, sizes, raw = disparities(split, [model]).set_index("metric"), gaps(truth, predicted, groups), {}
    for metric, among in {"dpd": truth | True, "tpr_gap": truth, "fpr_gap": ~truth}.items():
        sides = [predicted[among & side] for side in (groups["b"], ~groups["b"])]
        low, high = confint_proportions_2indep(*(n for own in sides for n in (own.sum(), len(own))), method="newcomb")
        assert tested.loc[metric, ["ci_low", "ci_high"]].tolist() == pytest.approx([low, high])
        assert sizes.loc[("b", metric), ["ci_low", "ci_high"]].tolist() == pytest.approx(
            [max(low, -high, 0), max(high, -low)]
        )
        counts = [[own.sum(), (~own).sum()] for own in sides]
        raw[metric] = min(1, 2 * min(stats.fisher_exact(counts, side).pvalue for side in ("less", "greater")))
    assert tested.loc[list(raw), "p_adjusted"].tolist() == pytest.approx(
        multipletests(list(raw.values()), method="holm")[1]
    )


@pytest.mark.parametrize(("size", "rate"), [(1, 0.87), (2, 0.9), (3, 0.05), (10, 0.015), (30, 0.005), (30, 0.5)])
def test_an_interval_covers_by_enumeration_where_a_group_has_few_trials(size, rate):
    covered = 0
    for hits in range(size + 1):
        predicted = np.r_[np.arange(size) < hits, np.arange(2000) < rate * 2000]
        row = gaps(np.zeros(size + 2000), predicted, {"a": np.arange(size + 2000) < size}).loc["a", "fpr_gap"]
        covered += stats.binom.pmf(hits, size, rate) * (row["ci_low"] == 0)
    assert covered >= 0.92


def test_the_ratios_interval_is_near_the_score_interval():
    truth, predicted, groups = population(0, size=1000)
    counts = [n for side in (groups["a"], ~groups["a"]) for n in (predicted[side].sum(), side.sum())]
    expected = confint_proportions_2indep(*counts, compare="ratio", method="score")
    assert gaps(truth, predicted, groups).loc[("a", "di"), ["ci_low", "ci_high"]].tolist() == pytest.approx(
        expected, rel=0.01
    )


def test_a_new_gap_is_one_entry_in_the_registry(monkeypatch):
    monkeypatch.setitem(GAPS, "precision_gap", Gap("gap in precision", ("precision",)))
    truth, predicted, groups = population(0)
    expected = np.subtract(*(truth[side & predicted].mean() for side in (groups["a"], ~groups["a"])))
    assert gaps(truth, predicted, groups).loc[("a", "precision_gap"), "signed_gap"] == pytest.approx(expected)
    split, _ = measured(truth, predicted, groups)
    assert linearised.gap(split, predicted[None], "y", ("axis", "a"), "precision").by_seed == pytest.approx([expected])


def test_intervals_cover_a_true_gap_of_zero():
    covered = [gaps(*population(seed)).loc[("b", "dpd"), "ci_low"] == 0 for seed in range(60)]
    assert 0.88 <= np.mean(covered) < 1


def test_chances_of_hits_are_scipys_at_any_size():
    draw = np.random.default_rng(0)
    for size, other in (10 ** draw.uniform(0, 6.5, (300, 2))).astype(int).tolist():
        rate = draw.choice([0, 0.001, 0.3, 0.999, 1])
        first = draw.binomial(size, min(1, rate + draw.choice([0, 0.01, 0.2])))
        hits = first + draw.binomial(other, rate)
        tail = stats.hypergeom.sf(first - 1, size + other, hits, size)
        assert chances_of_hits(first, hits, size, other)[1].sum() == pytest.approx(tail, rel=1e-6, abs=1e-290)
        assert chances_of_hits(None, hits, size, other)[1].sum() == pytest.approx(1)


def test_the_noise_floor_is_the_mean_over_all_permutations():
    truth, predicted = np.arange(10) < 5, np.array([1, 1, 1, 0, 0, 1, 0, 0, 0, 0], bool)
    table = gaps(truth, predicted, {"a": np.isin(np.arange(10), [0, 1, 5, 6])})["noise_floor"]["a"]

    def gap(rows, among):
        return abs(predicted[list(rows)].mean() - predicted[sorted(set(among) - set(rows))].mean())

    assert table["dpd"] == pytest.approx(np.mean([gap(rows, range(10)) for rows in combinations(range(10), 4)]))
    tpr, fpr = ([gap(rows, among) for rows in combinations(among, 2)] for among in (range(5), range(5, 10)))
    assert table["eod"] == pytest.approx(np.maximum.outer(tpr, fpr).mean())


def test_eleven_rows_in_three_groups_have_wide_intervals_and_no_summary():
    member = np.array(list("aabbbbccccc"))
    table = gaps(np.arange(11) % 2, np.arange(11) % 3 == 0, {name: member == name for name in "abc"})
    row = table.loc["a", "dpd"]
    assert (row["ci_low"], row["ci_high"] > 0.6, row["reliable"]) == (0, True, False)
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
    assert (row["value"], row["ci_low"], row["interval_method"]) == (0, 0, "score")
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
    assert by_cluster == pytest.approx(original, rel=0.02)
    assert by_row < original / 2


def test_reliable_labels_can_be_listed():
    data = population(0)
    rare = gaps(*data, reliability=Reliability(min_positives=999)).query("reliable")
    assert set(rare.index.get_level_values("metric")) == {"fpr_gap", "mean_fpr_gap"}  # false alarms need no positives
    assert gaps(*data, reliability=Reliability(min_positives=999, labels=["y"]))["reliable"].all()
    assert not gaps(*data, reliability=Reliability(labels=["other"]))["reliable"].any()
