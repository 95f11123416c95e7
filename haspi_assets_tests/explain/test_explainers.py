from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
import shap
import torch
from captum.attr import IntegratedGradients
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances
from transformers import AutoModel

from haspi_assets.explain.explanation import explanation_rows
from haspi_assets.explain.kernel_shap import draw_pairs
from haspi_assets.explain.kernel_shap_plain import draw_coalitions
from haspi_assets.explain.lime import draw_neighbours
from haspi_assets.explain.options import NotApplicableError, Options
from haspi_assets.explain.partition_shap import span_tree
from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.pipeline.steps.model_checks import check_stability
from haspi_assets_tests.models.test_finetune import fit
from haspi_assets_tests.support import explained, plain_scores, random_classifier

FAMILIES = ["bert", "roberta", "gpt2"]
SHORT = "you are so very kind"
LONGER = "the quick brown fox jumps over a lazy dog and runs far away today"


@pytest.fixture
def classifier(encoders, tmp_path, request):
    return random_classifier(encoders[getattr(request, "param", "bert")], tmp_path, max_length=512)


def payoff(classifier, text, backgrounds=()):
    """The game that the SHAP explainers play, written without the engine."""
    [tokens] = classifier.tokeniser([text])
    fills = [other.ids[other.content][: len(tokens.content)] for other in backgrounds] or [classifier.tokeniser.mask_id]

    def value(masks):
        scores = []
        for fill in fills:
            inputs = np.tile(tokens.ids, (len(masks), 1))
            inputs[:, tokens.content] = np.where(masks, tokens.ids[tokens.content], fill)
            with torch.no_grad():
                scores.append(
                    classifier(torch.tensor(inputs), torch.ones(inputs.shape, dtype=torch.bool)).double().numpy()
                )
        return np.mean(scores, axis=0)

    return value, tokens.content


@pytest.mark.parametrize("background", [[], ["one two three four five six", "a b c d e f g"]])
@pytest.mark.parametrize("classifier", FAMILIES, indirect=True)
def test_kernel_shap_with_all_coalitions_equals_brute_force_shapley_values(classifier, background):
    background = classifier.tokeniser(background)
    value, content = payoff(classifier, SHORT, background)
    masks = list(product([False, True], repeat=len(content)))
    table, shapley = dict(zip(masks, value(np.array(masks)), strict=True)), []
    for order in permutations(range(len(content))):
        place = np.argsort(order)
        shapley.append([table[tuple(place <= own)] - table[tuple(place < own)] for own in place])
    [explanation] = explained("kernel_shap", classifier, [SHORT], background=background)
    np.testing.assert_allclose(explanation.values[content], np.mean(shapley, axis=0), atol=1e-5)
    assert explanation.instability is None


@pytest.mark.slow
def test_sampled_kernel_shap_keeps_every_token_and_approaches_shaps_exhaustive_values(classifier):
    value, content = payoff(classifier, LONGER)
    size = len(content)
    oracle = shap.KernelExplainer(value, np.zeros((1, size))).shap_values(
        np.ones(size), nsamples=2**size, l1_reg=0, silent=True
    )
    [explanation] = explained("kernel_shap", classifier, [LONGER], coalitions=1000)
    assert np.count_nonzero(explanation.values[:, 0]) == size > 10
    assert np.abs(explanation.values[content] - oracle).mean() < 0.05 * np.abs(oracle).mean()


@pytest.mark.parametrize(("tokens", "pairs"), [(3, 1), (5, 14), (9, 200), (12, 100), (40, 256), (510, 205)])
def test_pairs_stay_in_budget_and_weigh_about_as_the_kernel_does(tokens, pairs):
    keep, weights = draw_pairs(tokens, pairs, np.random.default_rng(0))
    assert len(np.unique(keep, axis=0)) == len(keep) <= 2 * pairs
    assert weights.sum() == pytest.approx(sum(1 / (size * (tokens - size)) for size in range(1, tokens)), rel=0.1)


@pytest.mark.parametrize(("tokens", "budget"), [(2, 2), (5, 29), (9, 510), (12, 100), (40, 512), (510, 512), (7, 3)])
def test_coalitions_stay_in_budget_and_carry_the_kernels_whole_weight(tokens, budget):
    keep, weights = draw_coalitions(tokens, budget, np.random.default_rng(0))
    assert budget - 1 <= len(keep) <= budget
    assert weights.sum() == pytest.approx(sum(1 / (size * (tokens - size)) for size in range(1, tokens)))
    assert 0 < keep.sum(axis=1).min() <= keep.sum(axis=1).max() < tokens


def test_partition_shap_equals_shaps_exact_owen_values(classifier):
    text = "so well-meaning and kind"
    value, content = payoff(classifier, text)
    tree = span_tree(classifier.tokeniser([text])[0].word_index[content])
    assert [sorted(row) for row in tree[:2, :2].tolist()] == [[2, 3], [1, 6]]  # a word's tokens join first
    masker = shap.maskers.Partition(np.zeros((1, len(content))), clustering=tree)
    oracle = shap.PartitionExplainer(value, masker)(np.ones((1, len(content))), max_evals=1000, silent=True)
    np.testing.assert_allclose(
        explained("partition_shap", classifier, [text])[0].values[content], oracle.values[0], atol=1e-5
    )


def captum_terms(classifier, text, baseline, target):
    [tokens] = classifier.tokeniser([text])
    ids, embed = torch.tensor(tokens.ids)[None], classifier.backbone.get_input_embeddings()
    start = embed(ids).clone()
    start[0, tokens.content] = 0 if baseline == "zero" else embed(torch.tensor(classifier.tokeniser.mask_id))

    def forward(embeddings):
        return target(classifier(ids, torch.ones(embeddings.shape[:2], dtype=torch.bool), embeddings))

    terms, delta = IntegratedGradients(forward).attribute(embed(ids), start, n_steps=20, return_convergence_delta=True)
    return terms[0].detach().numpy(), float(delta)


@pytest.mark.parametrize("baseline", ["mask", "zero"])
@pytest.mark.parametrize("classifier", FAMILIES, indirect=True)
def test_integrated_gradients_equals_captums(classifier, baseline):
    signed, _ = explained("integrated_gradients", classifier, [SHORT, LONGER], steps=20, baseline=baseline)
    for label in range(2):
        terms, delta = captum_terms(classifier, SHORT, baseline, lambda scores, label=label: scores[:, label])
        np.testing.assert_allclose(signed.values[:, label], terms.sum(axis=1), atol=1e-4)
        assert signed.completeness_error[label] == pytest.approx(-delta, abs=1e-4)
    [norms] = explained("integrated_gradients", classifier, [SHORT], steps=20, baseline=baseline, gradient="norm")
    terms, delta = captum_terms(classifier, SHORT, baseline, lambda scores: (1.5 * scores + 0.2).sigmoid().sum(dim=1))
    np.testing.assert_allclose(norms.values[:, 1], np.linalg.norm(terms, axis=1), atol=1e-4)
    assert norms.completeness_error[0] == pytest.approx(-delta, abs=1e-4)


@pytest.mark.parametrize("classifier", ["roberta"], indirect=True)
def test_512_tokens_by_200_steps_go_in_bounded_batches_whose_size_changes_nothing(classifier):
    sizes, results = [], []
    classifier.backbone.register_forward_hook(
        lambda module, _, output: sizes.append(output.last_hidden_state.shape[:2].numel())
    )
    for limit in (1024, 7 * 512):
        classifier.runtime.batch_tokens = limit
        results += explained("integrated_gradients", classifier, ["kind words " * 300], steps=200)
        assert max(sizes) == limit
    small, large = results
    np.testing.assert_allclose(small.values, large.values, atol=1e-6)
    assert len(small.values) == 512
    assert not small.values[[0, -1]].any()
    [row, _] = explanation_rows([("d", small)], "ab").to_dict("records")
    assert row["completeness_error"] == pytest.approx(row["residual"], abs=1e-5)
    assert abs(row["completeness_error"]) < 1e-3


def test_occlusion_is_the_drop_when_one_token_is_masked(classifier):
    value, content = payoff(classifier, SHORT)
    expected = value(np.ones((1, len(content)))) - value(~np.eye(len(content), dtype=bool))
    np.testing.assert_allclose(explained("occlusion", classifier, [SHORT])[0].values[content], expected, atol=1e-5)


def test_lime_equals_scikit_learns_weighted_ridge(classifier):
    value, content = payoff(classifier, LONGER)
    masks = np.vstack([np.ones(len(content)), draw_neighbours(classifier.tokeniser([LONGER])[0], 200)[0]])
    weights = np.sqrt(np.exp(-((100 * cosine_distances(masks, masks[:1]).ravel()) ** 2) / 25**2))
    ridge = Ridge(alpha=1).fit(masks, value(masks), sample_weight=weights)
    [explanation] = explained("lime", classifier, [LONGER], coalitions=200)
    np.testing.assert_allclose(explanation.values[content], ridge.coef_.T, atol=1e-5)
    np.testing.assert_allclose(explanation.base_value, ridge.intercept_, atol=1e-5)


def test_attention_is_the_last_layers_and_leaves_the_model_fused(classifier, encoders):
    ids = torch.tensor(classifier.tokeniser([SHORT])[0].ids)[None]
    layers = AutoModel.from_pretrained(encoders["bert"], attn_implementation="eager")(
        ids, output_attentions=True
    ).attentions
    explanation, _ = explained("attention", classifier, [SHORT, LONGER])
    np.testing.assert_allclose(explanation.values[:, 0], layers[-1][0].mean(dim=(0, 1)).detach(), atol=1e-5)
    assert classifier.backbone.config._attn_implementation == "sdpa"


def test_a_model_without_attention_is_refused_with_a_reason(classifier):
    from transformers import FNetConfig, FNetModel

    class Mixer(FNetModel):
        def forward(self, input_ids, **ignored):
            return super().forward(input_ids)

    classifier.backbone = Mixer(FNetConfig(hidden_size=128, num_hidden_layers=1, intermediate_size=8))
    with pytest.raises(NotApplicableError, match="no attention"):
        explained("attention", classifier, [SHORT])


@pytest.fixture(scope="module")
def checkpoint(encoders, tmp_path_factory):
    from haspi_assets.encoding.batching import Runtime
    from haspi_assets.models.opening import open_classifier

    folder = tmp_path_factory.mktemp("checkpoint")
    fit(encoders["bert"], folder)
    return open_classifier(folder, encoders["bert"], Runtime())


@pytest.mark.parametrize("name", [name for name in EXPLAINERS if not EXPLAINERS[name].comes_with_head])
@pytest.mark.parametrize("kind", [*FAMILIES, "checkpoint"])
def test_every_explainer_takes_any_text_on_any_model(name, kind, encoders, checkpoint, tmp_path):
    classifier = checkpoint if kind == "checkpoint" else random_classifier(encoders[kind], tmp_path)
    texts = ["", "kind", "well-meaning", "a 😀 [MASK] \x07 unbelievably <s> text"]
    documents, found = classifier.tokeniser(texts), explained(name, classifier, texts, coalitions=40)
    rows = explanation_rows(zip("abcd", found, strict=True), classifier.card.labels).groupby("doc_id").first()
    np.testing.assert_allclose(
        rows["score"], plain_scores(classifier, [tokens.ids for tokens in documents])[:, 0], atol=2e-5
    )
    assert np.isfinite(rows[["base_value", "residual"]]).all(axis=None)
    assert rows["word_values"].map(len).tolist()[:3] == [0, 1, 1]
    for doc_id in "bc":
        assert rows["word_values"][doc_id][0] == pytest.approx(
            rows["score"][doc_id] - rows["base_value"][doc_id], abs=1e-6
        )
    if "shap" in name:
        assert rows["residual"].abs().max() < 1e-5
    planned = [EXPLAINERS[name].passes(len(tokens.content), Options(coalitions=40)) for tokens in documents]
    assert (rows["evaluations"] <= np.maximum(planned, 2)).all()
    [alone] = explained(name, classifier, texts[-1:], coalitions=40)
    np.testing.assert_allclose(alone.values[:, 0], found[-1].values[:, 0], atol=1e-4)


def test_exact_does_not_apply_to_a_first_token_head(checkpoint):
    with pytest.raises(NotApplicableError, match="needs a score that is a sum over tokens"):
        explained("exact", checkpoint, [SHORT])


@pytest.mark.parametrize("classifier", ["roberta"], indirect=True)
def test_unstable_estimates_fail_the_check(classifier):
    def check(name, text, **options):
        return check_stability(explanation_rows([("d", explained(name, classifier, [text], **options)[0])], "ab"))

    assert check("kernel_shap", LONGER)["passed"]
    assert "mostly noise" in check("kernel_shap_plain", LONGER * 4, coalitions=20)["actual"]
    assert not check("partition_shap", LONGER, coalitions=8)["passed"]
    assert check("integrated_gradients", LONGER)["passed"]
    assert "completeness error" in check("integrated_gradients", LONGER, steps=1, baseline="zero")["actual"]


def test_random_values_do_not_favour_words_with_many_pieces(classifier):
    texts = [f"antidisestablishmentarianism is a word {number}" for number in range(300)]
    winners = [found.by_word()[1][:, 0].argmax() for found in explained("random", classifier, texts)]
    assert np.mean(np.array(winners) == 0) == pytest.approx(1 / 5, abs=0.07)


def test_importance_is_the_mean_absolute_value_over_scored_labels(classifier):
    [explanation] = explained("exact", classifier, [SHORT])
    np.testing.assert_allclose(explanation.importance, np.abs(explanation.values[1:-1]).mean(axis=1), rtol=1e-6)
    unscored = replace(explanation, score=np.array([np.nan, 1.0]))
    np.testing.assert_allclose(unscored.importance, np.abs(explanation.values[1:-1, 1]))
