import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import false_positive_rate
from sklearn.metrics import f1_score

from benchmarks.claims import findings
from haspi_assets.auditing.comparisons.frontier import frontier
from haspi_assets.auditing.population import Outputs, Population

DRAW = np.random.default_rng(0)
TRUTH, GROUP = DRAW.random(900) < 0.4, DRAW.integers(0, 3, 900)
POPULATION = Population(
    pd.DataFrame({"doc_id": range(900), "cluster": np.nan}),
    pd.DataFrame({"y": pd.array(TRUTH, "boolean")}),
    {("axis", str(name)): name == GROUP for name in range(3)},
)


def chosen(verdicts, f1_within=0.02, population=POPULATION):
    models = {strength: Outputs({"y": own * 1.0}, {"y": own * 1.0}) for strength, own in verdicts.items()}
    table = frontier(population, models, "fpr_gap", f1_within)
    told = findings(frontier=table.assign(encoder=None, arm="fix", seed=None, axis="axis", grid="amount"))
    return table, *told[["kind", "sentence"]].iloc[0]


@pytest.mark.parametrize("seed", range(8))
def test_the_choice_is_that_of_a_search_with_other_libraries(seed):
    draw = np.random.default_rng(seed)
    scores = TRUTH + draw.normal(size=900) * 0.5
    verdicts = {
        amount: scores + 0.6 * (1 - amount) * (GROUP == 0) + amount * draw.normal(size=900) * 0.4 > 0.6
        for amount in (0, 0.2, 0.5, 1)
    }
    f1 = {amount: f1_score(TRUTH, own) for amount, own in verdicts.items()}
    gap = {
        amount: np.mean([
            abs(false_positive_rate(TRUTH[inside], own[inside]) - false_positive_rate(TRUTH[~inside], own[~inside]))
            for inside in POPULATION.groups.values()
        ])
        for amount, own in verdicts.items()
    }  # fmt: skip
    table, *_ = chosen(verdicts)
    np.testing.assert_allclose(table[["macro_f1", "gap"]].T, [list(f1.values()), list(gap.values())], atol=1e-6)
    assert table.query("selected")["strength"].tolist() == [
        min((own for own in f1 if f1[own] >= f1[0] - 0.02), key=gap.get)
    ]
    assert table["on_frontier"].tolist() == [not any(f1[b] > f1[a] and gap[b] < gap[a] for b in f1) for a in f1]


def test_the_plain_model_stays_where_nothing_is_better_and_a_finding_says_why():
    biased, noise = TRUTH | (GROUP == 0), DRAW.random(900) < 0.5
    table, kind, sentence = chosen({0: biased, 1: noise})
    assert (table["selected"].tolist(), kind) == ([True, False], "plain_selected")
    assert "no amount keeps F1 within 0.02" in sentence
    assert "lowers the mean gap in false alarms" in chosen({0: biased, 1: biased})[2]
    table, kind, _ = chosen({0: biased, 1: np.ones(900, bool)}, f1_within=0.9)  # it has no gaps, and must not win
    assert (kind, table["reason"][1]) == ("plain_selected", "it predicts one class only")
    alone = Population(POPULATION.documents, POPULATION.truth, {("axis", "few"): np.arange(900) < 5})
    assert "no group of the validation split" in chosen({0: biased, 1: TRUTH}, population=alone)[2]
    assert chosen({0: biased, 0.5: TRUTH, 1: TRUTH})[1:] == (
        "selected",
        "‘fix’ uses the amount 0.5. On validation, where it was chosen, that takes the mean gap in false alarms from "
        f"{table['gap'][0]:.3f} to 0.000 and F1 from {f1_score(TRUTH, biased):.3f} to 1.000. "
        "Only the test split can confirm it.",
    )
