"""Did a change help? On synthetic data where the answer is known, and against independent computations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate
from scipy import special, stats

from benchmarks.claims import findings
from benchmarks.fixes import Scenario, compared, draw_arm, scenarios, verdicts
from haspi_assets import InputError, audit
from haspi_assets.auditing.comparisons.order import Primary, adjust_gap_tests
from haspi_assets.auditing.population import Outputs
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.squared_gaps import MeanSquares, PairedGaps

SCENARIOS = dict(scenarios(0))
THREE = Scenario((1.2, 0.3, 0, 0), (0.3, 0.3, 0, 0), negatives=(150, 80, 40, 600))


def frame_of(scenario, seed=0):
    arm = draw_arm(scenario, np.random.default_rng(seed))
    groups = np.select(list(arm.population.groups.values()), [name for _, name in arm.population.groups], "others")
    scores = {"old": arm.reference.models[0].scores["y"], "new": arm.model.scores["y"]}
    return arm.population.documents.assign(
        y=arm.population.actual["y"], g=groups, **{name: special.expit(values) for name, values in scores.items()}
    )


def audited(frame, **options):
    return audit(frame, truth="y", predicted=["old", "new"], groups="g", **options)


def verdict_of(table):
    [verdict] = table[table["reference"].notna() & table["metric"].isna()].to_dict("records")
    return verdict


@pytest.mark.parametrize("weight", [None, "weight"])
def test_errors_before_and_after_equal_fairlearns(weight):
    frame = frame_of(replace(THREE, weighted=True))
    changes = audited(frame, weight=weight).error_changes.fillna({"group_name": "everyone"})
    weights = frame["weight"] if weight else pd.Series(1.0, frame.index)
    for error, metric in {"false_alarms": false_positive_rate, "misses": false_negative_rate}.items():
        rows = changes[changes["error"] == error].set_index("group_name")
        for column, model in {"before": "old", "after": "new"}.items():
            given = {"y_true": frame["y"], "y_pred": frame[model] >= 0.5, "sensitive_features": frame["g"]}
            oracle = MetricFrame(metrics=metric, **given, sample_params={"sample_weight": weights})
            assert rows[column].to_dict() == pytest.approx(oracle.by_group.to_dict() | {"everyone": oracle.overall})
        of_class = frame[(frame["y"] == (error == "misses")) & (frame["g"] == "g0")]
        differences = (of_class["new"] >= 0.5).astype(int) - (of_class["old"] >= 0.5)
        differences *= -1 if error == "misses" else 1
        assert rows.loc["g0", ["n", "documents"]].tolist() == [len(of_class), differences @ weights[of_class.index]]
        if not weight:  # ours adds one imagined disagreement
            paired = stats.ttest_1samp(differences, 0).confidence_interval()
            assert rows.loc["g0", ["ci_low", "ci_high"]].tolist() == pytest.approx(list(paired), abs=0.005)


def test_the_root_mean_square_gaps_equal_a_direct_computation():
    frame = frame_of(THREE)
    row = audited(frame).comparisons.set_index("metric").loc["rms_fpr_gap"]
    negatives = frame[~frame["y"]]
    for column, model in {"before": "old", "after": "new"}.items():
        flagged, terms = negatives[model] >= 0.5, []
        for inside in (negatives["g"] == name for name in negatives["g"].unique()):
            variance = flagged[inside].var() / inside.sum() + flagged[~inside].var() / (~inside).sum()
            terms.append(((flagged[inside].mean() - flagged[~inside].mean()) ** 2 - variance, inside.var()))
        squares, weights = np.transpose(terms)
        assert row[column] == pytest.approx(np.average(squares, weights=weights) ** 0.5)
    assert row["ci_low"] < row["delta"] == pytest.approx(row["after"] - row["before"])
    assert (row["ci_high"] < 0, row["verdict"], row["cause"]) == (True, "improved", "fewer_errors")


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0.2, 0.2), (0.2, 0.1), (0.2, 0), (0.05, 0.15)])
def test_the_interval_of_the_change_covers_and_is_not_much_wider_than_it_need_be(before, after):
    draw, pattern, units, changes = np.random.default_rng(0), np.linspace(0.3, 1.7, 6), 60, []
    true_gaps = np.outer([before, after], pattern / np.sqrt(np.mean(pattern**2)))
    for _ in range(250):
        noise = 0.35 * (draw.normal(size=(6, units)) + 0.6 * draw.normal(size=(2, 6, units)))
        residuals = (noise - noise.mean(axis=-1, keepdims=True)) / np.sqrt(units * (units - 1))
        influences = np.einsum("mgu,gh->mghu", residuals, np.eye(6)).reshape(2, 1, 6, -1)
        gaps = PairedGaps((true_gaps + noise.mean(axis=-1))[:, None], influences, np.ones(6), np.zeros(6), 6 * units)
        changes.append(MeanSquares(gaps).change())
    table = pd.DataFrame(changes)
    assert ((table["ci_low"] <= after - before) & (after - before <= table["ci_high"])).mean() >= 0.93
    critical = (table["z"].abs() > special.ndtri(0.975)).tolist()
    assert ((table["ci_low"] > 0) | (table["ci_high"] < 0)).tolist() == critical
    if after:
        assert (table["ci_high"] - table["ci_low"]).median() < 1.35 * 2 * 1.96 * table["delta"].std()


def test_narrower_gaps_wait_for_the_first_tests_and_wider_ones_do_not():
    def adjusted(overall, primary=None):
        tests = [{"metric": name, "z": z} for name, z in zip(("rms_fpr_gap", "rms_tpr_gap"), overall, strict=True)]
        tests += [{"metric": "fpr_gap", "group_name": name, "z": z} for name, z in {"a": -3.5, "b": 3, "c": 0}.items()]
        adjust_gap_tests(tests, primary)
        return [test["p_adjusted"] for test in tests]

    def p(z):
        return 2 * stats.norm.sf(z)

    narrower, wider, _ = holm(np.array([p(3.5), p(3), 1]))
    assert adjusted([-1, 0.5])[2:4] == pytest.approx([2 * p(1), wider])
    assert adjusted([6, 6])[2:4] == pytest.approx([1, wider])
    assert adjusted([-6, 0.5])[:4] == pytest.approx([2 * p(6), 1, 2 * narrower, wider])
    assert adjusted([-6, -6])[2] == pytest.approx(narrower)
    assert adjusted([-2, 0], Primary("fpr_gap"))[0] == pytest.approx(p(2))
    assert adjusted([0, 0], Primary("fpr_gap", group="A"))[2:4] == pytest.approx([p(3.5), wider])


@pytest.mark.parametrize(
    ("name", "kind", "least"),
    [
        ("same: two halves", "inconclusive", 0.85),
        ("moved: from the primary group", "mixed", 0.5),
        ("levelled: both errors", "levelled_down", 1),
        ("threshold: higher, large groups", "moved_threshold", 0.8),
    ],
)
def test_what_is_no_fix_is_not_called_fairer(name, kind, least):
    shares = verdicts(SCENARIOS[name], 25)
    assert shares.get("fairer", 0) <= 0.08 and shares[kind] >= least


def test_folds_whose_models_lean_by_chance_show_no_change():
    shares = verdicts(replace(SCENARIOS["same: five folds"], training_noise=0.3), 20)
    assert shares["inconclusive"] >= 0.9


def test_a_real_fix_of_many_small_groups_is_found():
    assert verdicts(SCENARIOS["fix: takes a third off"], 15)["fairer"] >= 0.9


def test_a_fairer_sentence_names_its_cost_and_a_remaining_gap_in_misses_has_the_sign_of_misses():
    said = audited(frame_of(Scenario((-1.5, 0), (-0.7, 0), negatives=(600, 1500), positives=1))).findings
    first_sentence = verdict_of(said)["sentence"].partition(". For everyone")[0]
    assert first_sentence.startswith("‘new’ is fairer than ‘old’: misses for “g0” fall from 7")
    assert "at a cost: false alarms for “g0” rise from" in first_sentence
    [of_misses] = said.query("kind == 'improved' and metric == 'tpr_gap' and group_name == 'g0'")["sentence"]
    assert "A gap remains (the group's misses minus the rest's: +2" in of_misses


def test_a_gap_in_misses_that_closes_as_one_groups_misses_double_is_levelled_down():
    frame = frame_of(Scenario((0, 0), (0, 0), negatives=(1000, 2000), positives=1, tpr=0.7))
    caught = (frame["g"] == "g0") & frame["y"] & (frame.index % 2 == 0)
    said = audited(frame.assign(old=frame["old"].mask(caught, 0.99))).findings
    assert verdict_of(said)["kind"] == "levelled_down"
    assert "misses for “g0” rise from 1" in verdict_of(said)["sentence"]
    assert not said.query("axis.notna()")["kind"].isin(["fairer", "improved"]).any()


def test_thresholds_by_group_are_a_fix_though_the_scores_stay():
    arm = draw_arm(
        Scenario((1.2, 0), (1.2, 0), negatives=(400, 1500), shifts_positives=False), np.random.default_rng(0)
    )
    scores = arm.reference.models[0].scores["y"]
    beyond = scores - 0.8 * arm.population.groups["axis", "g0"]
    by_group = Outputs({"y": scores}, {"y": (beyond >= 0) * 1.0}, beyond_threshold={"y": beyond})
    for model, kind in (
        (by_group, "fewer_errors"),
        (Outputs({"y": scores}, {"y": (scores >= 1.2) * 1.0}), "moved_threshold"),
    ):
        comparisons = compared(replace(arm, models=[model]))["comparisons"].set_index("metric")
        assert comparisons.loc["rms_fpr_gap", "cause"] == kind
    assert comparisons.loc["rms_fpr_gap", "matched_delta"] == 0


def test_the_documents_that_would_settle_it_do():
    small = Scenario((1, 0), (0.6, 0), negatives=(40, 200), shifts_positives=False)
    draw = np.random.default_rng(0)
    rows = [verdict_of(findings(**compared(draw_arm(small, draw)))) for _ in range(15)]
    needed = [row["needed"] for row in rows if row["kind"] == "inconclusive"]
    assert len(needed) >= 8 and all(
        "would probably settle it" in row["sentence"] for row in rows if row["kind"] == "inconclusive"
    )
    larger = replace(small, negatives=(np.array(small.negatives) * (1 + np.median(needed) / 360)).astype(int))
    assert verdicts(larger, 20)["fairer"] >= 0.5


@pytest.mark.parametrize(
    ("primary", "message"),
    [("fpr_gap:g9", "no group 'g9'"), ("fpr", "Did you mean 'fpr_gap'"), ("rms_fpr_gap:g0", "all of an axis's groups")],
)
def test_a_primary_that_names_nothing_is_refused(primary, message):
    with pytest.raises(InputError, match=message):
        audited(frame_of(THREE), primary=primary)


def test_a_primary_is_tested_first_and_alone():
    rows = audited(frame_of(THREE), primary="FPR_gap: g0").comparisons
    assert rows.loc[rows["tested_first"].fillna(False), ["metric", "group_name"]].to_numpy().tolist() == [
        ["fpr_gap", "g0"]
    ]


def test_two_seeds_show_a_gap_that_vanishes_and_seldom_a_difference_between_equal_noisy_methods():
    vanishing = Scenario((3, 0), (0, 0), negatives=(200, 400), shifts_positives=False, seeds=2, training_noise=0.2)
    assert verdicts(vanishing, 10)["fairer"] >= 0.8
    equal = verdicts(replace(vanishing, before=(1, 0), after=(1, 0), training_noise=0.4), 60)
    assert equal.get("fairer", 0) + equal.get("less_fair", 0) <= 0.07
