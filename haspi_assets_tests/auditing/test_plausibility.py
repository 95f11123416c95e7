import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, jaccard_score, roc_auc_score

from haspi_assets.auditing.explanations.plausibility import plausibility


def measure(values, votes, masks):
    ids = [str(number) for number in range(len(values))]
    indices = [np.arange(len(row)) for row in values]
    explanations = pd.DataFrame({"doc_id": ids, "label": "y", "word_indices": indices, "word_values": values})
    rationales = pd.DataFrame({"doc_id": ids, "label": "y", "votes": votes, "n_masks": masks})
    return plausibility(explanations, rationales, draws=100).set_index(["rationale_rule", "metric"]).sort_index()


@pytest.mark.parametrize(("rule", "needed"), [("majority", 2), ("union", 1)])
def test_values_equal_scikit_learns(rule, needed):
    draw = np.random.default_rng(0)
    votes = [draw.binomial(3, 0.35, size) for size in draw.integers(2, 14, 60)]
    values = [row + draw.normal(size=len(row)) for row in votes]
    mixed = [(row >= needed, value) for row, value in zip(votes, values, strict=True) if len(set(row >= needed)) == 2]
    top = [(marked, value >= np.sort(value)[-5:][0]) for marked, value in mixed]
    table = measure(values, votes, 3).loc[rule]
    assert table["value"].to_dict() == pytest.approx(
        {
            "token_f1": np.mean([f1_score(*pair) for pair in top]),
            "iou_f1": np.mean([jaccard_score(*pair) > 0.5 for pair in top]),
            "auroc": np.mean([roc_auc_score(*pair) for pair in mixed]),
            "auprc": np.mean([average_precision_score(*pair) for pair in mixed]),
            "pooled_auroc": roc_auc_score(*(np.concatenate(column) for column in zip(*mixed, strict=True))),
        }
    )
    assert set(table["n_documents"]) == {len(mixed)}


def test_ties_do_not_favour_early_words():
    table = measure([np.zeros(20)] * 300, [[1] * 5 + [0] * 15] * 300, 1)
    assert table.loc[("majority", "token_f1"), "value"] == pytest.approx(0.25, abs=0.03)


def test_two_masks_need_both_votes_and_an_unread_word_ranks_last():
    table = measure([np.array([-3.0, -1.0])], [[1, 0, 1]], 2)
    assert table.loc[("majority", "token_f1"), "n_documents"] == 0
    assert "no explained document" in table.loc[("majority", "token_f1"), "reason"]
    assert table.loc[("union", "auroc"), "value"] == 0
    assert table.loc[("union", "token_f1"), "value"] == 0.5
