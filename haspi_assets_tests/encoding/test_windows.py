"""Whole documents, against their windows run one at a time through transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.features import encode
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.finetune.fitting import untrained_classifier
from haspi_assets.models.finetune.trainer import Recipe, Trainer
from haspi_assets.models.pretrained import PretrainedClassifier
from haspi_assets_tests.support import explained, random_classifier

TEXTS = [" ".join(f"word{number}" for number in range(length)) for length in (41, 3, 19)] + [""]
ROOM = 16


def windows(tokens):
    content = tokens.content
    opening, closing = (tokens.ids[: content[0]], tokens.ids[content[-1] + 1 :]) if len(content) else ([], [])
    if len(tokens) <= ROOM:
        return [(torch.tensor(tokens.ids)[None], slice(0), 1)]
    parts = np.array_split(tokens.ids[content], -(-len(content) // (ROOM - len(opening) - len(closing))))
    return [
        (
            torch.tensor([[*opening, *part, *closing]]),
            slice(len(opening), len(opening) + len(part)),
            len(part) / len(content),
        )
        for part in parts
    ]


@pytest.fixture(params=["bert", "gpt2"])
def folder(request, encoders):
    return encoders[request.param]


@pytest.mark.parametrize("context", [False, True])
def test_features_pool_every_window(folder, context):
    tokeniser, model = load_tokeniser(folder, ROOM, "windows", context), hf.AutoModel.from_pretrained(folder)
    documents = tokeniser([("the title", text) for text in TEXTS[:3]])
    found = encode(documents, model, tokeniser, Runtime(batch_tokens=40))
    for tokens, features in zip(documents, found, strict=True):
        total, first = 0, tokens.content[0] if context else 0
        for ids, own, share in windows(tokens):
            (weights := torch.full((ids.shape[1],), float(share)))[own] = 1
            total = total + weights[first:] @ model(ids).last_hidden_state[0, first:].detach()
        np.testing.assert_allclose(features, total / (len(tokens) - first), atol=1e-4)


def test_every_word_has_a_share_and_they_add_up(folder, tmp_path):
    classifier = random_classifier(folder, tmp_path)
    classifier.tokeniser, classifier.runtime.batch_tokens = load_tokeniser(folder, ROOM, "windows"), 64
    sizes = []
    classifier.backbone.register_forward_hook(lambda _, __, output: sizes.append(output.last_hidden_state.shape[:2]))
    for name, tolerance in {"exact": 1e-4, "kernel_shap": 1e-4, "integrated_gradients": 0.05}.items():
        for text, found in zip(TEXTS, explained(name, classifier, TEXTS, coalitions=60, steps=12), strict=True):
            assert found.by_word()[0].tolist() == list(range(len(text.split()))), name
            np.testing.assert_allclose(found.values.sum(axis=0), found.score - found.base_value, atol=tolerance)
    assert max(width for _, width in sizes) <= ROOM and max(size.numel() for size in sizes) <= 64


def test_a_classifiers_logit_is_the_mean_of_its_windows(folder, tmp_path):
    model = hf.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1)
    model.save_pretrained(tmp_path)
    tokeniser = load_tokeniser(folder, ROOM, "windows")
    documents, card = (
        tokeniser(TEXTS[:3]),
        Card([Decision("y", 0.5)], ROOM, "windows", "bce", head="pretrained", options={"y": [0]}),
    )
    tuned = untrained_classifier(model.base_model, tokeniser, ["y"], Recipe(), 0, Runtime())
    ways = [
        (PretrainedClassifier(tmp_path, tokeniser, card, Runtime()), lambda ids: model(ids).logits.item()),
        (tuned, lambda ids: tuned(ids, torch.ones_like(ids, dtype=torch.bool)).logit().item()),
    ]
    for classifier, logit in ways:
        expected = [sum(share * logit(ids) for ids, _, share in windows(tokens)) for tokens in documents]
        np.testing.assert_allclose(torch.tensor(classifier.score(documents)[:, 0]).logit(), expected, atol=1e-4)


def test_recomputing_windows_gives_the_same_training_step_and_masks_change_it(folder):
    tokeniser, gradients = load_tokeniser(folder, ROOM, "windows"), []
    for room, recipe in ((32, Recipe()), (4096, Recipe()), (4096, replace(Recipe(), random_masks=True))):
        classifier = untrained_classifier(
            hf.AutoModel.from_pretrained(folder), tokeniser, ["y"], recipe, 0, Runtime(batch_tokens=room)
        )
        Trainer(classifier, tokeniser(TEXTS), np.array([[True], [False]] * 2), recipe).step(np.arange(4), 0, 0)
        gradients.append(classifier.backbone.get_input_embeddings().weight.grad)
    torch.testing.assert_close(*gradients[:2], atol=1e-5, rtol=1e-3)
    assert [bool(own[tokeniser.mask_id].any()) for own in gradients[1:]] == [
        tokeniser.mask_id in tokeniser([""])[0].ids,
        True,
    ]
