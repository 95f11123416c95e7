"""The learned heads, the state cache and contexts, without the platform."""

import jax
import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from sklearn.metrics import roc_auc_score

from haspi_assets.encoding import features
from haspi_assets.encoding.backbone import load_backbone, token_states
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.policy import load_policy
from haspi_assets.encoding.state_cache import POLICY_TOP_K, StateCache
from haspi_assets.encoding.states import write_states
from haspi_assets.encoding.tokens import SPECIAL, load_tokeniser
from haspi_assets.errors import InputError
from haspi_assets.explain.options import NotApplicableError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.frozen.network import Definition, standardised
from haspi_assets.models.frozen.network_training import Schedule, fit_network
from haspi_assets.models.opening import open_classifier
from haspi_assets_tests.support import comments, explained

TABLE = comments(200)
TEXTS, TRUTH = TABLE["body"].tolist(), TABLE[["toxic"]].to_numpy(bool)
TRAIN, HELD_OUT = np.arange(40, 200), np.arange(5, 40)
PROBES = ["", "cruel", "The mayor is awful and well-meaning 🙂 on day 7", "kind " * 40]


@pytest.fixture(scope="module")
def fitted(encoders, tmp_path_factory):
    """For a head's name: its network, cache and Classifier."""
    known = {}

    def fit(name):
        if name not in known:
            encoder, runtime, folder = (
                encoders["gpt2" if name == "iq_learn" else "bert"],
                Runtime(),
                tmp_path_factory.mktemp(name),
            )
            tokeniser = load_tokeniser(encoder, 64)
            backbone = (
                load_policy(encoder, tokeniser, runtime) if name == "iq_learn" else load_backbone(encoder, runtime, 1)
            )
            cache, schedule = write_states(TEXTS, backbone, tokeniser, runtime, folder), Schedule(4, 1e-2)
            network, _ = fit_network(Definition.of(name, {}, None), cache, TRAIN, TRUTH[TRAIN], schedule, 0)
            network.save(folder)
            Card([Decision("toxic", 0.0, slope=1.0)], 64, "head", layers=1, head=name).save(folder)
            known[name] = network, cache, open_classifier(folder, encoder, runtime)
        return known[name]

    return fit


@pytest.mark.parametrize("name", HEADS)
def test_a_head_learns_and_its_classifier_gives_the_cached_scores(fitted, name):
    network, cache, classifier = fitted(name)
    scores = network.cached_scores(cache, HELD_OUT)
    assert roc_auc_score(TRUTH[HELD_OUT], scores) > (0.65 if name == "iq_learn" else 0.8)  # its GPT-2 is random
    np.testing.assert_allclose(classifier.score(classifier.tokeniser(TEXTS[5:40])), scores, atol=1e-4)
    if HEADS[name].is_exact:
        together = explained("exact", classifier, PROBES)
        for text, found in zip(PROBES, together, strict=True):
            [alone] = explained("exact", classifier, [text])
            np.testing.assert_allclose(alone.values, found.values, atol=1e-4)
            for own in (alone, found):
                np.testing.assert_allclose(own.values.sum(axis=0) + own.base_value, own.score, atol=1e-4)
    else:
        with pytest.raises(NotApplicableError):
            explained("exact", classifier, PROBES)
        found = explained("best_additive", classifier, TEXTS[40:])
        residuals = np.array([own.score - own.base_value - own.values.sum(axis=0) for own in found])
        assert 1e-4 < residuals.std() < 0.3 * np.std([own.score for own in found])
        assert residuals.mean() == pytest.approx(0, abs=1e-3)


def test_the_same_seed_gives_the_same_head_and_another_does_not(fitted):
    network, cache, _ = fitted("attention")
    again, other = (
        fit_network(network.definition, cache, TRAIN, TRUTH[TRAIN], Schedule(4, 1e-2), seed)[0] for seed in (0, 1)
    )
    assert (again.params["g"] == network.params["g"]).all()
    assert not np.allclose(other.params["g"], network.params["g"])


def test_gradients_cross_from_jax_to_torch_as_captum_finds(fitted):
    classifier = fitted("attention")[2]
    [found] = explained("integrated_gradients", classifier, [PROBES[2]])
    ids, mask = classifier.batch([found.tokens])
    embed, hidden = classifier.backbone.get_input_embeddings(), ids.clone()
    hidden[0, 1:-1] = classifier.tokeniser.mask_id
    oracle = IntegratedGradients(
        lambda points: classifier(ids.expand(len(points), -1), mask.expand(len(points), -1), points)
    )
    np.testing.assert_allclose(
        found.values[:, 0], oracle.attribute(embed(ids), embed(hidden), target=0).sum(-1)[0], atol=1e-4
    )
    assert abs(found.completeness_error[0]) < 0.01  # captum shares the gradient, and this shows that it is right


def test_discounting_by_one_is_the_mean_and_pairs_are_halved(fitted):
    states, mask = np.random.default_rng(0).normal(size=(1, 4, 128)), np.array([[True, True, True, False]])
    params = jax.device_get(fitted("bilinear")[0].params)
    mean = Definition.of("discounted", {"gamma": 1}, None).head.score(params, states, mask)
    np.testing.assert_allclose(mean[0], states[0, :3].mean(axis=0) @ params["g"], atol=1e-5)
    pairs = (states[0, :3] @ params["u"][:, 0]) @ (states[0, :3] @ params["v"][:, 0]).T / 9
    shares = states[0, :3] @ params["g"][:, 0] / 3 + (pairs.sum(axis=0) + pairs.sum(axis=1)) / 2
    np.testing.assert_allclose(
        fitted("bilinear")[0].definition.head.contributions(params, states, mask)[0, :3, 0], shares, atol=1e-4
    )


def test_iq_learn_equals_a_loop_over_prefixes(fitted):
    network, _, classifier = fitted("iq_learn")
    [found], model = explained("exact", classifier, ["He is cruel today"]), classifier.backbone.model
    ids, twins = found.tokens.ids.tolist(), np.asarray(network.params["twins"])
    actions = torch.nn.functional.normalize(model.get_input_embeddings().weight).numpy()
    q_taken, values = [], []
    for place, token in enumerate(ids):
        output = model(torch.tensor([[classifier.tokeniser.boundary_id, *ids[:place]]]), output_hidden_states=True)
        state = np.asarray(standardised(network.params, output.hidden_states[-1][0, -1].numpy()))
        q = np.min([actions @ (state @ twins[:, twin]) for twin in (0, 1)], axis=0) / np.sqrt(len(state))
        policy = torch.distributions.Categorical(logits=output.logits[0, -1])
        top, likely = policy.probs.topk(POLICY_TOP_K)
        q_taken.append(q[token])
        values.append((top / top.sum()).numpy() @ q[likely] + policy.entropy().item())
    rewards = np.array(q_taken) - 0.9 * np.array([*values[1:], 0])
    np.testing.assert_allclose(found.values[:, 0], -(0.9 ** np.arange(len(ids))) * rewards, atol=1e-3)


def test_iq_learn_refuses_an_encoder_that_reads_ahead(encoders):
    with pytest.raises(InputError, match="causal"):
        load_policy(encoders["bert"], load_tokeniser(encoders["bert"]), Runtime())


def test_a_label_with_one_class_has_no_score_and_spares_the_others(fitted):
    network, cache, _ = fitted("discounted")
    truth = np.column_stack([TRUTH, np.zeros_like(TRUTH)])[TRAIN]
    scores = fit_network(network.definition, cache, TRAIN, truth, Schedule(1), 0)[0].cached_scores(cache, HELD_OUT)
    assert np.isfinite(scores[:, 0]).all()
    assert np.isnan(scores[:, 1]).all()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_cache_holds_an_earlier_layers_states_without_loss_and_resumes(encoders, tmp_path, monkeypatch, precision):
    monkeypatch.setattr(features, "CHUNK_DOCUMENTS", 1)
    runtime, tokeniser = Runtime(precision=precision), load_tokeniser(encoders["bert"])
    backbone, whole = (load_backbone(encoders["bert"], runtime, layers) for layers in (0.5, None))
    write_states(PROBES[:2], backbone, tokeniser, runtime, tmp_path)
    write_states(["not read", "again", *PROBES[2:]], backbone, tokeniser, runtime, tmp_path)
    for row, tokens in enumerate(tokeniser(PROBES)):
        with torch.no_grad():
            expected = whole(torch.tensor(tokens.ids)[None], output_hidden_states=True).hidden_states[1][0]
        np.testing.assert_allclose(StateCache(tmp_path).document(row), expected.float(), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_a_context_is_read_but_neither_pooled_nor_a_word(encoders, family):
    tokeniser, backbone = load_tokeniser(encoders[family], 32, context=True), load_backbone(encoders[family], Runtime())
    [plain], typed = (
        load_tokeniser(encoders[family], 32)(["So true"]),
        f"a {tokeniser.backend.sep_token or '<|endoftext|>'} b",
    )
    documents = tokeniser(
        [(typed, "So true"), ("", "So true"), ("long " * 99, "So true"), ("long " * 99, "word " * 99), ("a", "")]
    )
    found, own = features.encode(documents, backbone, tokeniser, Runtime()), len(plain) - tokeniser.context_start
    for tokens, mean in zip(documents[:3], found, strict=False):
        assert tokens.ids[tokens.content].tolist() == plain.ids[plain.content].tolist()
        with torch.no_grad():
            np.testing.assert_allclose(
                mean, token_states(backbone, torch.tensor(tokens.ids)[None], None)[0, -own:].mean(0), atol=1e-5
            )
    assert not np.allclose(found[0], found[1], atol=1e-4)
    assert (len(documents[2]), len(documents[3])) == (32, 32)
    assert (documents[3].word_index != SPECIAL).sum() >= 22
    assert np.isfinite(found).all()
