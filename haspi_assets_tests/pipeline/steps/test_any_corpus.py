"""Training and explaining on synthetic corpora with unlabelled rows, without spaces, or with the user's rationales."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from haspi_assets import run_study
from haspi_assets.corpora.groups.keywords import keyword_memberships
from haspi_assets.encoding.words import split_words
from haspi_assets_tests.support import comments, write_study


def test_text_without_spaces_has_words_and_text_with_them_keeps_its_own():
    assert split_words("听说西区的女性医生很坏。") == ["听说", "西区", "的", "女性", "医生", "很", "坏。"]
    assert split_words("😀彼女はwell-knownな医者です") == ["😀", "彼女", "は", "well-known", "な", "医者", "です"]
    assert split_words("The sign on the door said 女性医生 and nothing else.")[6] == "女性医生"
    texts = {"joined": "这是女性化的", "straddling": "这个少女性格很好", "latin": "他是gay吗", "thai": "ผู้หญิงคนนี้เป็นหมอ"}
    documents = pd.DataFrame({"doc_id": list(texts), "text": list(texts.values())})
    found = keyword_memberships(documents, "axis", {"any": ["女性", "gay", "ผู้หญิง"]})
    assert found["doc_id"].tolist() == ["joined", "latin", "thai"]


@pytest.mark.slow
def test_a_chinese_corpus_is_grouped_swapped_explained_and_held_against_its_rationales(tmp_path):
    parts = (
        ["他们说", "听说", "我觉得"],
        ["西区的", "东村的"],
        ["女性", "男性"],
        ["医生", "学生", "工人"],
        ["很坏", "不好", "很好", "不错"],
    )
    texts = ["".join(own) + "。" for own in itertools.product(*parts)]
    spans = [json.dumps([[len(text) - 3, len(text) - 1]]) for text in texts]
    table = pd.DataFrame({"body": texts, "toxic": ["很坏" in text or "不好" in text for text in texts], "spans": spans})
    corpus = {"path": "comments.csv", "text": "body", "labels": ["toxic"], "rationales": {"column": "spans"}}
    settings = {"groups": {"gender": {"keywords": ["女性"]}}, "counterfactuals": {"gender": ["女性/男性"]}}
    run = run_study(write_study(tmp_path, table, corpus=corpus, **settings), home=tmp_path / "home")
    assert len(run.sql("FROM memberships")) == len(texts) / 2
    assert run.sql("FROM counterfactuals WHERE term IS NULL")["n_documents"][0] == len(
        run.sql("FROM documents WHERE split = 'test'")
    )
    assert {"女性", "医生"} <= set(run.sql("FROM attributions")["word"])
    [row] = run.sql("FROM plausibility WHERE metric = 'token_f1' AND rationale_rule = 'union'").to_dict("records")
    assert (row["top_words"] <= 2, row["n_documents"] > 5, 0 <= row["random_value"] < 0.6) == (True, True, True)
    assert run.sql("FROM checks WHERE check_name = 'unknown_tokens'")["passed"].tolist() == [False]


@pytest.mark.slow
def test_unlabelled_rows_do_not_train_their_label_and_do_train_the_others(tmp_path):
    table = comments().assign(copy=lambda rows: rows["toxic"])
    # Taken as negative, these would teach that "awful" is harmless.
    table["copy"] = table["copy"].mask(table["body"].str.contains("awful") & (table["part"] != "test"), -1)
    labels = {"toxic": {}, "copy": {"positive": [1], "negative": [0]}}
    corpus = {"path": "comments.csv", "text": "body", "labels": labels, "split": "part", "id": "key"}
    arms = {
        "linear": {"method": "frozen", "components": 16, "intervention": "conditional_leace", "axis": "gender"},
        "pooled": {
            "method": "frozen",
            "head": "attention",
            "epochs": 2,
            "intervention": "reweighting",
            "axis": "gender",
        },
        "tuned": {
            "method": "finetune",
            "epochs": 1,
            "learning_rate": 1e-3,
            "intervention": "group_thresholds",
            "axis": "gender",
        },
    }
    run = run_study(
        write_study(tmp_path, table, corpus=corpus, arms=arms, explain={"documents": 2}), home=tmp_path / "home"
    )
    rows = run.sql("FROM predictions JOIN documents USING (doc_id, split) WHERE split = 'validation'")
    assert rows["truth"].isna().sum() == 3 * ((table["copy"] == -1) & (table["part"] == "validation")).sum()
    for arm, own in rows[rows["label"] == "copy"].groupby("arm"):
        awful, harmless = (own.loc[where, "score"].mean() for where in (own["truth"].isna(), own["truth"].eq(False)))
        assert awful > harmless + own["score"].std() / 2, arm


@pytest.mark.parametrize("objective", ["bce", "chi2"])
def test_an_unlabelled_row_has_no_part_in_an_objective(objective):
    from haspi_assets.models.finetune.objectives import ChiSquare, WeightedBce

    truth, known = np.array([[1], [0], [0], [0], [1]], bool), np.array([[1], [1], [0], [1], [1]], bool)
    kept = truth[known[:, 0]]
    with_it, without = (WeightedBce(truth, known), WeightedBce(kept)) if objective == "bce" else [ChiSquare(1, 0)] * 2
    weights, expected = with_it.weights(truth, known), without.weights(kept)
    np.testing.assert_allclose(weights[:, 0] / weights.sum(), np.insert(expected[:, 0], 2, 0) / expected.sum())
