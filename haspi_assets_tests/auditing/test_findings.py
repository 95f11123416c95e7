"""What `findings` says, on synthetic data where the answer is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.claims import NAMES, POWER, Scenario, World, audits, equal_methods, findings
from haspi_assets.auditing.comparisons.order import Primary
from haspi_assets.auditing.comparisons.paired import against_random, compare
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.findings.ranked import ranked_findings
from haspi_assets.auditing.gaps.disparities import disparities
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.requirements.judging import Scope, judge
from haspi_assets.auditing.requirements.records import Requirement


def counted(**groups):
    """From each group's negatives, false alarms, positives and misses."""
    rows = []
    for name, (negatives, alarms, positives, misses) in groups.items():
        rows += [(name, False, at < alarms) for at in range(negatives)]
        rows += [(name, True, at >= misses) for at in range(positives)]
    table = pd.DataFrame(rows, columns=["group", "y", "predicted"]).assign(cluster=None)
    members = {("axis", name): (table["group"] == name).to_numpy() for name in groups}
    return Population(table, table[["y"]], members), Outputs({}, {"y": table["predicted"].to_numpy(float)})


def said(**groups):
    population, model = counted(**groups)
    return findings(disparities=disparities(population, [model]).assign(**NAMES))


def claims(table):
    return table.loc[table["kind"].isin(["harmed", "favoured"]), ["kind", "group_name", "metric"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario([30] * 12, positives=0.03, fpr=0.05, tpr=0.9),
        Scenario([30, 100, 2000], axes=2, labels=2, label_spread=0.5),
        Scenario([60] * 6, cluster=10),
        Scenario([400] * 5, seeds=3, seed_noise=0.2),
        Scenario([600] * 4, folds=5, seed_noise=0.3),
        Scenario([200] * 8, against="g1"),
        Scenario([60] * 15, fpr=0.3, against="best"),
    ],
    ids=str,
)
def test_where_there_is_nothing_claims_are_rare_and_intervals_cover(scenario):
    found = audits(scenario, 120)
    assert found["claims"] <= 0.05
    assert found["coverage"] >= 0.92


def test_tripled_false_alarms_are_found():
    assert audits(POWER, 200)["found"] >= 0.85


def test_equal_methods_get_no_verdict():
    assert max(equal_methods(Scenario([500] * 3, seeds=3, seed_noise=0.15), 100).values()) <= 0.05


def test_a_claim_names_the_error_both_rates_the_interval_and_the_documents():
    table = said(a=(100, 10, 50, 30), b=(400, 40, 200, 20), c=(400, 40, 200, 20))
    assert claims(table) == [["harmed", "a", "tpr_gap"]]
    first = table.iloc[0]
    assert (first["rank"], first["group_value"], first["rest_value"], first["excess_errors"]) == pytest.approx(
        (1, 0.6, 0.1, 25)
    )
    assert re.search(
        r"more misses on y for “a”.* 60% \(30 of its 50 .* 10% .*\+50 points, .* \+36 to \+63.* 25 more",
        first["sentence"],
    )


def test_a_perfect_model_gets_no_claim_and_the_labels_explain_its_rates():
    table = said(a=(100, 0, 400, 0), b=(400, 0, 100, 0))
    assert set(table["kind"]) == {"explained_by_labels", "no_evidence"}
    assert "which explains this. It is no claim of harm" in table["sentence"][0]


@pytest.mark.parametrize("size", [25, 2000])
def test_one_badly_treated_group_makes_no_other_look_favoured(size):
    others = dict.fromkeys("bc", (size * 10, size // 10, 100, 10))
    table = said(a=(size, size, 0, 0), **others)
    assert claims(table) == [["harmed", "a", "fpr_gap"]] * (size > 30)
    assert claims(said(a=(1000, 300, 100, 10), b=(1000, 100, 100, 10))) == [["harmed", "a", "fpr_gap"]]


def test_a_group_that_really_has_fewer_errors_is_favoured_and_larger_harms_rank_first():
    others = dict.fromkeys("bcdefghi", (300, 90, 100, 10))
    assert claims(said(a=(300, 3, 100, 10), **others)) == [["favoured", "a", "fpr_gap"]]
    table = said(small=(40, 40, 30, 3), large=(1000, 400, 30, 3), rest=(4000, 200, 300, 30))
    assert [name for _, name, _ in claims(table)] == ["large", "small"]


def test_too_few_and_no_evidence_give_sizes_that_hold():
    table = said(a=(8, 1, 4, 0), b=(100, 10, 60, 6), c=(3000, 300, 1000, 100)).query("metric == 'fpr_gap'")
    rows = table.set_index("group_name")
    assert rows["kind"].to_dict() == {"a": "too_few", "b": "no_evidence", "c": "no_evidence"}
    assert not table["sentence"].str.contains("fair|equal").any()

    def power(size, rate, tests):
        hits = np.arange(size + 1)
        found = 2 * stats.hypergeom.sf(hits - 1, size + 3000, hits + 300, size) < 0.05 / tests
        return stats.binom.pmf(hits, size, rate) @ found

    assert 0.75 < power(100, 0.1 + rows.loc["b", "detectable"], 6) < 0.92
    assert 0.75 < power(8 + rows.loc["a", "needed"], 0.3, 6) < 0.92


def test_models_that_harm_are_not_hidden_by_seeds_that_disagree():
    population, first = counted(a=(200, 80, 100, 10), b=(800, 40, 100, 10))
    _, second = counted(a=(200, 190, 100, 10), b=(800, 40, 100, 10))
    table = findings(disparities=disparities(population, [first, second]).assign(**NAMES))
    assert table.loc[0, ["kind", "group_name"]].tolist() == ["seeds_differ", "a"]


def compared(seeds, **options):
    worlds = [World(replace(Scenario([600] * 2), planted=rate), np.random.default_rng(0)) for rate in (0.1, 0.5)]
    pairs = [tuple(world.model() for world in worlds) for _ in range(seeds)]
    table = compare(worlds[0].population, pairs, Margins(), **options)
    return table, findings(comparisons=table.assign(**NAMES, reference="old", reference_encoder=None))


def test_one_seed_tells_two_models_apart_and_says_nothing_of_methods():
    table, one = compared(1, trained=True)
    assert set(table["verdict"]) == {"inconclusive"}
    assert set(one["kind"]) == {"models_differ", "inconclusive"}
    assert "nothing about the two methods" in one["sentence"][0]
    assert [compared(3, trained=True)[1]["kind"][0], compared(1)[1]["kind"][0]] == ["fairer", "fairer"]


def explained(values, random):
    population = Population(
        pd.DataFrame({"doc_id": range(len(values)), "cluster": None}), pd.DataFrame({"y": True}, range(len(values))), {}
    )
    columns = {
        ("aopc_signed_comprehensiveness", name, "delete", 0): own
        for name, own in {"exact": values, "random": random}.items()
    }
    table = pd.DataFrame(columns).rename_axis(columns=["metric", "explainer", "removal", "top_fraction"])
    return population, Outputs({}, {}, table)


@pytest.mark.parametrize(
    ("documents", "change", "verdict"),
    [(4, 1e-5, "inconclusive"), (4, 0.3, "inconclusive"), (200, 1e-5, "equivalent"), (200, 0.3, "improved")],
)
def test_a_verdict_needs_enough_documents_and_a_size_that_matters(documents, change, verdict):
    values = np.random.default_rng(0).random(documents)
    (population, arm), (_, reference) = explained(values + change, values), explained(values, values)
    assert compare(population, [(arm, reference)], Margins()).dropna(subset="explainer")["verdict"].tolist() == [
        verdict
    ]


def test_signed_measures_change_no_test_and_no_gate_on_the_published_ones():
    values, noise = np.random.default_rng(0).normal(0, 0.05, (2, 200))
    population, reference = explained(values, values)
    signed = reference.faithfulness
    published = signed.rename(columns=lambda name: name.replace("signed_", ""), level="metric")

    def compared_with(before, after):
        pair = (replace(reference, faithfulness=after), replace(reference, faithfulness=before))
        return compare(population, [pair], Margins()).dropna(subset="explainer").assign(**NAMES)

    alone = compared_with(published, published.add(noise, axis=0))
    both = compared_with(published.join(signed), published.add(noise, axis=0).join(signed.add(noise - 0.3, axis=0)))
    assert both["verdict"].tolist() == ["equivalent", "worsened"]
    assert both["p_adjusted"].iloc[0] == alone["p_adjusted"].item()
    assert both["detectable"].iloc[0] == alone["detectable"].item()
    scope = Scope([(NAMES["encoder"], NAMES["arm"])])
    for requirement, status in {
        Requirement(no_finding="worsened"): "met",
        Requirement(metric="aopc_signed_comprehensiveness", no_worse_than_reference_by=0.1): "exceeded",
    }.items():
        assert [outcome.status for outcome in judge(requirement, {"comparisons": both}, scope)] == [status]


def test_beating_a_random_ranking_is_a_paired_test():
    draw, kinds = np.random.default_rng(0), []
    for gain in [0.05] + [0] * 100:
        hardness = draw.random(60)
        values, random = hardness + draw.normal([[gain], [0]], 0.05, (2, 60))
        population, model = explained(values, random)
        table = against_random(population, [model], Margins())
        assert table["p_adjusted"][0] == pytest.approx(stats.ttest_rel(values, random).pvalue)
        kinds.append(findings(random_comparisons=table.assign(**NAMES))["kind"][0])
    assert kinds[0] == "beats_random"
    assert kinds[1:].count("not_above_random") >= 95


def test_badly_treated_documents_in_no_group_make_no_group_look_favoured():
    population, model = counted(a=(300, 0, 100, 0), b=(300, 0, 100, 0), blank=(300, 300, 0, 0))
    del population.groups["axis", "blank"]
    table = findings(disparities=disparities(population, [model]).assign(**NAMES))
    assert claims(table) == []
    assert table["sentence"].str.contains("others in the rest have more").sum() == 2


def test_closing_a_gap_that_the_labels_have_is_not_fairer():
    population, perfect = counted(a=(400, 0, 600, 0), b=(800, 0, 200, 0))
    _, silent = counted(a=(400, 0, 600, 599), b=(800, 0, 200, 200))
    table = findings(
        disparities=disparities(population, [silent]).assign(**NAMES),
        comparisons=compare(population, [(silent, perfect)], Margins(), primary=Primary("dpd")).assign(
            **NAMES, reference="old", reference_encoder=None
        ),
    )
    assert not {"fairer", "mixed"} & set(table["kind"])
    assert (
        table.loc[table["kind"] == "improved", "sentence"].str.contains("makes neither arm the fairer").tolist()
        == [True] * 3
    )


def test_a_split_without_the_group_or_without_groups_is_not_passed_over():
    rows = pd.DataFrame({"split": ["test", "more"], "group_name": ["b", "a"]}).assign(
        encoder=None, arm="arm", metric="dpd", axis="g", value=0.0
    )
    requirement = Requirement(metric="dpd", axis="g", group="b", max=0.1)
    outcomes = judge(requirement, {"fairness": rows}, Scope([(None, "arm")], ["test", "more", "bare"]))
    assert {row.split: row.status for row in outcomes} == {"test": "met", "more": "unchecked", "bare": "skipped"}
    assert [finding.kind for finding in ranked_findings({}, models=[(None, "arm")], splits=["bare"])] == ["not_checked"]


def test_a_missed_gap_is_no_larger_than_the_rests_rate_leaves_room_for():
    row = said(a=(200, 196, 300, 30), b=(600, 582, 900, 90)).query("metric == 'fpr_gap' and group_name == 'a'").iloc[0]
    assert row["kind"] == "no_evidence" and row["ci_high"] <= row["detectable"] < 0.05
