import numpy as np
import pytest

from haspi_assets.explain import engine as engine_module
from haspi_assets.explain.engine import Engine, ScoringRequest
from haspi_assets_tests.support import plain_scores, random_classifier

TEXTS = ["one two two three", "", "un[MASK]believable 😀 words, and more of them", "x"]


def by_hand(request, tokeniser):
    tokens, theirs = (
        request.tokens,
        [] if request.background is None else request.background.ids[request.background.content],
    )
    for keep in request.keep:
        ids = tokens.ids.tolist()
        for place, (position, kept) in enumerate(zip(tokens.content, keep, strict=True)):
            if not kept:
                ids[position] = None if request.delete else theirs[place] if place < len(theirs) else tokeniser.mask_id
        yield [token for token in ids if token is not None] or [tokeniser.mask_id]


def mixed_requests(classifier):
    draw, documents = np.random.default_rng(0), classifier.tokeniser(TEXTS)
    return [
        ScoringRequest(tokens, draw.random((8, len(tokens.content))) < np.linspace(0, 1, 8)[:, None], **how)
        for tokens in documents
        for how in ({}, {"delete": True}, {"background": documents[0]})
    ]


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_scores_equal_inputs_built_by_hand_and_each_distinct_one_runs_once(encoders, family, tmp_path):
    classifier = random_classifier(encoders[family], tmp_path)
    engine, requests, batches = Engine(classifier), mixed_requests(classifier), []
    inputs = [ids for request in requests for ids in by_hand(request, classifier.tokeniser)]
    expected = plain_scores(classifier, inputs)
    classifier.backbone.register_forward_hook(lambda module, _, output: batches.append(len(output.last_hidden_state)))
    answers = list(engine.run((number, [request]) for number, request in enumerate(requests)))
    assert [number for number, _ in answers] == list(range(len(requests)))
    np.testing.assert_allclose(np.vstack([scores for _, [scores] in answers]), expected, atol=2e-5)
    assert batches == [len(set(map(tuple, inputs)))]  # one batch for all the documents
    assert engine.forward_passes < len(inputs)


def test_a_full_pool_is_answered_before_more_is_asked_for(encoders, tmp_path, monkeypatch):
    classifier = random_classifier(encoders["bert"], tmp_path)
    requests, asked = mixed_requests(classifier), []
    whole = np.vstack(next(Engine(classifier).run([(None, requests)]))[1])

    def jobs():
        for request in requests:
            asked.append(request)
            yield len(asked), [request]

    monkeypatch.setattr(engine_module, "POOL_TOKENS", 100)
    classifier.runtime.batch_tokens = 20
    parts = []
    for number, [scores] in Engine(classifier).run(jobs()):
        assert len(asked) - number <= 4
        parts.append(scores)
    np.testing.assert_allclose(np.vstack(parts), whole, atol=2e-5)
