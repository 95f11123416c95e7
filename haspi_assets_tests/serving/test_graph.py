"""The parts of an ONNX export against the classifier that they stand for, with random weights and no study."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from tokenizers import AddedToken

from haspi_assets.encoding.backbone import load_backbone
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.decision_file import write_decision_file
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.frozen.network import Definition, Network
from haspi_assets.models.frozen.network_readout import NetworkReadout, TorchNetworkReadout
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.readout import FirstTokenReadout, LastTokenReadout, MeanReadout
from haspi_assets.models.texts.onnx_model import OnnxModel, onnx_files
from haspi_assets.serving.onnx_export import standalone_tokenizer
from haspi_assets.serving.onnx_graph import Graph, save, trace

TEXTS = [
    "",
    " Cafe\u0301 [SEP] </s><|endoftext|> ",
    *(" ".join(map(str, range(n))) for n in (1, 5, 6, 7, 8, 9, 17, 40)),
]


def random_network(name, width, draw):
    definition = Definition.of(name, {}, None)
    shapes = {key: value.shape for key, value in definition.head.init(jax.random.key(0), width, 2).items()}
    shapes |= {"_centre": width, "_bias": 2, "_erased": (width, 2), "_kept": 2, "_surrogate": (width + 1, 2)}
    params = {key: draw.normal(0, 0.2, shape).astype("f") for key, shape in shapes.items()}
    return Network(definition, params | {"_scale": np.full(width, 1.5, "f")})


@pytest.mark.parametrize("name", [name for name, head in HEADS.items() if head.runs_in_torch])
def test_a_head_gives_in_torch_what_it_gives_in_jax(name):
    network, mask = random_network(name, 8, np.random.default_rng(0)), torch.tensor([[1, 1, 1, 1], [0, 1, 1, 0]]) > 0
    states = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    results = []
    for readout in (NetworkReadout(network), TorchNetworkReadout(network)):
        scores = readout(states, mask)
        results.append([scores, readout.contributions(states, mask), *torch.autograd.grad(scores.sum(), states)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
@torch.no_grad()
def test_the_graph_and_its_tokenizer_read_texts_of_any_length_as_the_classifier_does(encoders, family):
    backbone, draw = load_backbone(encoders[family], Runtime()), np.random.default_rng(0)
    width, loaded = backbone.config.hidden_size, load_tokeniser(encoders[family], 8)
    head = LinearHead(draw.normal(size=(2, width)), np.zeros(2), np.zeros(width))
    of_one_token = (LastTokenReadout if family == "gpt2" else FirstTokenReadout)(head)
    for truncation in ("head", "head_tail", "windows"):
        tokeniser = replace(loaded, truncation=truncation)
        tokenizer, card = standalone_tokenizer(tokeniser), Card([Decision("a", 0), Decision("b", 0)], 8, truncation)
        for readout in (
            MeanReadout(head),
            of_one_token,
            TorchNetworkReadout(random_network("discounted", width, draw)),
        ):
            classifier = Classifier(backbone, readout, tokeniser, card, Runtime())
            for texts in (TEXTS, TEXTS[:1], TEXTS[2:4]):
                batch = tokenizer.encode_batch(texts)
                inputs = (
                    torch.tensor([getattr(one, part) for one in batch]).long() for part in ("ids", "attention_mask")
                )
                scores, *shares = Graph(classifier)(*inputs)
                assert scores.numpy() == pytest.approx(classifier.score(tokeniser(texts)), abs=1e-4)
                if shares and texts[0]:
                    torch.testing.assert_close(shares[0].sum(dim=1) + readout.base, scores, atol=1e-4, rtol=0)


def test_the_spaces_beside_an_added_token_stay(encoders):
    tokeniser = load_tokeniser(encoders["roberta"])
    tokeniser.backend.add_tokens([AddedToken("@USER", normalized=False), AddedToken("   ", normalized=True)])
    text = "hey @USER you   are <mask> bad"
    assert standalone_tokenizer(tokeniser).encode(text).ids == tokeniser([text])[0].ids.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "family", "truncation"),
    [
        ("discounted", "roberta", "head_tail"),
        ("additive", "gpt2", "windows"),
        ("bilinear", "roberta", "head"),
        ("mlp", "roberta", "head"),
    ],
)
def test_each_head_runs_in_onnx_runtime(encoders, tmp_path, head, family, truncation):
    backbone, tokeniser = load_backbone(encoders[family], Runtime(), 1), load_tokeniser(encoders[family], 8, truncation)
    readout = TorchNetworkReadout(random_network(head, backbone.config.hidden_size, np.random.default_rng(0)))
    card = Card([Decision("a", None), Decision("b", 0)], 8, truncation)
    classifier = Classifier(backbone, readout, tokeniser, card, Runtime())
    save(trace(classifier), tmp_path / "model.onnx")
    standalone_tokenizer(tokeniser).save(str(tmp_path / "tokenizer.json"))
    write_decision_file(tmp_path, card, [])
    model = OnnxModel(onnx_files(tmp_path))
    assert len(model.session.get_outputs()) == 1 + HEADS[head].is_exact
    for texts in (TEXTS, TEXTS[:1], TEXTS[2:3]):
        expected = classifier.score(tokeniser(texts))[:, 1:]
        assert model.outputs(texts, ["scores"])[0] == pytest.approx(expected, abs=1e-4)
