from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from haspi_assets.auditing.explanations.faithfulness import summarise, top_counts, with_areas
from haspi_assets.explain.bounds import aopc_bounds
from haspi_assets.explain.costs import bound_passes, removal_passes
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.removal import removal_effects
from haspi_assets_tests.support import explained, plain_scores, random_classifier

KEYS = ["doc_id", "explainer", "removal", "metric", "top_fraction"]


@pytest.fixture
def classifier(encoders, tmp_path):
    return random_classifier(encoders["bert"], tmp_path)


def looped(classifier, tokens, top, removal, metric):
    """The change in probability for one set of top content tokens."""
    gone = [at + 1 for at in range(len(tokens.content)) if (at in top) == (metric == "comprehensiveness")]
    ids = tokens.ids.copy()
    ids[gone] = classifier.tokeniser.mask_id
    whole, changed = expit(
        1.5 * plain_scores(classifier, [tokens.ids, np.delete(ids, gone) if removal == "delete" else ids]) + 0.2
    )
    return np.abs(whole - changed).mean()


def test_the_top_is_rounded_down_and_never_empty():
    assert top_counts(510, [0.01, 0.05, 0.1]).tolist() == [5, 25, 51]
    assert top_counts(9, [0.01, 1]).tolist() == [1, 9]
    assert top_counts(100, [0.29]).tolist() == [29]


def test_effects_equal_a_plain_loop(classifier):
    documents = dict(zip("abc", classifier.tokeniser(["you are so very kind to me", "", "cruel words"]), strict=True))
    draw, asked = np.random.default_rng(0), []
    importance = {name: {key: draw.random(len(tokens.content)) for key, tokens in documents.items()} for name in "xy"}
    effects = removal_effects(Engine(classifier, asked.append), documents, importance, [0.1, 0.5])
    assert len(effects) == 2 * 16
    assert sum(asked) == 2 * removal_passes(2, [0.1, 0.5])
    for doc_id, name, removal, metric, fraction, value in effects[[*KEYS, "value"]].to_numpy():
        values = importance[name][doc_id]
        top = np.argsort(-values)[: max(1, int(fraction * len(values)))]
        assert value == pytest.approx(looped(classifier, documents[doc_id], top, removal, metric), abs=1e-5)


def reads_only(classifier, word):
    token = classifier.tokeniser.backend.convert_tokens_to_ids(word)
    classifier.forward = lambda ids, mask, **_: 3.0 * ((ids == token) & mask).any(dim=1, keepdim=True).expand(-1, 2)
    return classifier


def test_a_model_that_reads_one_of_three_words_has_sufficiency_0_for_the_true_explanation(classifier):
    classifier, text = reads_only(classifier, "cruel"), "so cruel today"
    [explanation] = explained("kernel_shap", classifier, [text])
    importance = {"true": {"d": explanation.importance}, "wrong": {"d": np.array([1.0, 0, 0])}}
    effects = removal_effects(Engine(classifier), {"d": explanation.tokens}, importance, [0.1])
    values = effects.groupby(["explainer", "metric"])["value"].agg(list)
    assert values["true", "sufficiency"] == values["wrong", "comprehensiveness"] == [0, 0]
    assert values["true", "comprehensiveness"] == pytest.approx([expit(4.7) - expit(0.2)] * 2)


def test_ties_do_not_favour_early_tokens(classifier):
    documents = dict(enumerate(classifier.tokeniser([f"cruel or not {number}" for number in range(200)])))
    tied = {"flat": dict.fromkeys(documents, np.zeros(4))}
    effects = removal_effects(Engine(reads_only(classifier, "cruel")), documents, tied, [0.25])
    assert (effects.query("metric == 'sufficiency'")["value"] == 0).mean() == pytest.approx(0.25, abs=0.08)


def test_a_wide_beam_finds_the_bounds_over_all_rankings(classifier):
    [tokens], fractions, asked = classifier.tokeniser(["you are very kind"]), [0.25, 0.3, 0.75], []
    bounds = aopc_bounds(Engine(classifier), {"d": tokens}, fractions, beam=12)
    for _, removal, metric, lowest, highest in bounds.to_numpy():
        areas = [
            np.mean(
                [
                    looped(classifier, tokens, order[:count], removal, metric.removeprefix("aopc_"))
                    for count in (1, 1, 3)
                ]
            )
            for order in permutations(range(4), 3)
        ]
        assert (lowest, highest) == pytest.approx((min(areas), max(areas)), abs=1e-5)
    aopc_bounds(Engine(classifier, asked.append), {"d": tokens}, fractions, beam=2)
    assert sum(asked) == bound_passes(4, fractions, 2)


def test_areas_groups_and_the_random_floor():
    values = {("a", "x"): [0.2, 0.4], ("a", "random"): [0.1, 0.1], ("b", "x"): [0.6, 0.8], ("b", "random"): [0.3, 0.5]}
    rows = [
        (*key, "mask", "sufficiency", fraction, value)
        for key, own in values.items()
        for fraction, value in zip((0.1, 0.5), own, strict=True)
    ]
    bounds = pd.DataFrame(
        {
            "doc_id": ["a", "b"],
            "removal": "mask",
            "metric": "aopc_sufficiency",
            "lowest": [0.1, 0.4],
            "highest": [0.9, 0.4],
        }
    )
    by_document = with_areas(pd.DataFrame(rows, columns=[*KEYS, "value"]), bounds)
    documents = pd.DataFrame({"doc_id": ["a", "b"], "cluster": None})
    members = pd.DataFrame({"doc_id": ["b"], "axis": "g", "group_name": "one"})
    table = summarise(by_document, documents, members, [("g", "one"), ("g", "none")]).query("explainer == 'x'")
    table = (
        table.fillna({"group_name": "all", "top_fraction": 0})
        .set_index(["group_name", "metric", "top_fraction"])
        .sort_index()
    )
    shown = table[["value", "random_value", "n_documents"]]
    assert shown.loc["all", "sufficiency", 0.1].tolist() == pytest.approx([0.4, 0.2, 2])
    assert shown.loc["all", "aopc_sufficiency", 0].tolist() == pytest.approx([0.5, 0.25, 2])
    assert shown.loc["one", "aopc_sufficiency", 0].tolist() == pytest.approx([0.7, 0.4, 1])
    assert shown.loc["all", "normalised_aopc_sufficiency", 0].tolist() == pytest.approx([0.25, 0, 1])
    assert table.loc[("all", "sufficiency", 0.1), ["ci_low", "ci_high"]].tolist() == pytest.approx([0.2, 0.6])
    assert (table["value"].isna() == table["reason"].notna()).all()
    assert table.loc["none", "value"].isna().all()
