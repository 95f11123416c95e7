import numpy as np
import pandas as pd
import pytest
import torch

from haspi_assets.corpora.builtin import ecthr
from haspi_assets.encoding.backbone import load_backbone, token_states
from haspi_assets.encoding.batching import Runtime, pad
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.errors import InputError
from haspi_assets.models.finetune.pair_loss import _SENTENCES, PairLoss
from haspi_assets.models.finetune.pairs import choose_pairs
from haspi_assets.pipeline.steps.model_checks import check_activity
from haspi_assets_tests.support import DATA, needs_data

PAIRS = [("kind", "cruel"), ("well-meaning", "ill-intentioned"), ("kind", "untrustworthy"), ("warm", "cold")]
TEXTS = [
    "A kind, well-meaning and kind judge met a cruel and untrustworthy one",
    "So well-meaning but ill-intentioned",
    "Nothing here, mankind is cruel",
    "Just a co-worker, warm or cold",
]


def positions(ids, pieces, match):
    if match == "word_piece":
        return [at for at, token in enumerate(ids) if token in pieces]
    return [at + n for at in range(len(ids)) if ids[at : at + len(pieces)] == pieces for n in range(len(pieces))]


def looped_loss(states, documents, tokenizer, match, weighted):
    terms = []
    for row, document in enumerate(documents):
        terms.append([])
        for pair in PAIRS:
            found = [
                positions(document.ids.tolist(), tokenizer.encode(f" {word}", add_special_tokens=False), match)
                for word in pair
            ]
            if all(found):
                high, low = (states[row, at].mean(0) for at in found)
                terms[-1].append(torch.clamp(high @ low / high.norm() / low.norm() + 0.5, min=0))
    most = max(map(len, terms))
    return torch.stack([term * (len(own) / most if weighted else 1) for own in terms for term in own]).mean()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("match", ["word_piece", "whole_word"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_loss_and_its_gradient_equal_a_plain_loop(encoders, family, match, weighted):
    tokeniser = load_tokeniser(encoders[family])
    documents, rows = tokeniser(TEXTS), np.arange(len(TEXTS))
    loss = PairLoss(PAIRS, match, tokeniser, TEXTS, documents, instance_weighting=weighted)
    states = torch.randn(4, max(map(len, documents)), 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    ours = loss.in_documents(states, *loss.batch(rows, rows, states.shape[1]))
    plain = looped_loss(states, documents, tokeniser.backend, match, weighted)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(value, states) for value in (ours, plain)))


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_the_standalone_loss_and_its_gradient_equal_a_plain_loop(encoders, family):
    tokeniser, backbone = load_tokeniser(encoders[family]), load_backbone(encoders[family], Runtime())

    def state(word):
        ids = tokeniser.backend.encode(_SENTENCES[1].format(word))
        at = positions(ids, tokeniser.backend.encode(f" {word}", add_special_tokens=False), "whole_word")
        return token_states(backbone, *pad([np.array(ids)], 0, "cpu"))[0, at].mean(0)

    plain = torch.stack(
        [(torch.cosine_similarity(state(high), state(low), dim=0) + 0.5).relu() for high, low in PAIRS]
    ).mean()
    loss = PairLoss(PAIRS, "standalone", tokeniser, TEXTS, tokeniser(TEXTS))
    ours = loss.standalone(lambda ids, mask: token_states(backbone, ids, mask), step=1)
    torch.testing.assert_close(ours, plain)
    weight = backbone.get_input_embeddings().weight
    torch.testing.assert_close(*(torch.autograd.grad(value, weight) for value in (ours, plain)), atol=1e-5, rtol=1e-3)
    assert loss.active.all()


def test_a_batch_with_no_active_pair_has_no_loss_and_no_gradient(encoders):
    tokeniser, rows = load_tokeniser(encoders["bert"]), np.array([2])
    loss = PairLoss(PAIRS, "whole_word", tokeniser, TEXTS, tokeniser(TEXTS))
    states = torch.ones(1, 12, 3, requires_grad=True)
    value = loss.in_documents(states, *loss.batch(rows, rows, 12))
    assert value == 0
    assert not torch.autograd.grad(value, states)[0].any()


def test_a_word_that_the_encoder_cannot_read_is_refused(encoders):
    tokeniser = load_tokeniser(encoders["bert"])
    with pytest.raises(InputError, match="😀"):
        PairLoss([("😀", "sad")], "standalone", tokeniser, TEXTS, tokeniser(TEXTS))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pair_sets(encoders, family):
    tokenizer = load_tokeniser(encoders[family]).backend
    sets = {name: choose_pairs(name, 42, tokenizer) for name in ("scm", "shuffled", "gender", "ethnicity", "random")}
    assert [len(pairs) for pairs in sets.values()] == [38, 38, 19, 16, 38]
    assert [sorted(side) for side in zip(*sets["shuffled"], strict=True)] == [
        sorted(side) for side in zip(*sets["scm"], strict=True)
    ]
    for name in ("shuffled", "random"):
        assert sets["scm"] != sets[name] == choose_pairs(name, 42, tokenizer) != choose_pairs(name, 13, tokenizer)
    assert {len(tokenizer.tokenize(f" {word}")) for pair in sets["random"] for word in pair} == {1}


@pytest.mark.parametrize(
    ("shares", "overall", "fault"),
    [
        ([0.3, 0.2], 0.4, None),
        ([0.5], 0.5, None),
        ([0, 0], 0, "an active pair: 0"),
        ([0.8, 0.02], 0.8, "other than a/b"),
    ],
)
def test_the_activity_check(shares, overall, fault):
    result = check_activity(pd.DataFrame({"high": "a", "low": "b", "active_share": shares}), overall)
    assert result["passed"] == (fault is None)
    assert fault is None or fault in result["actual"]


@pytest.mark.slow
@needs_data
def test_activity_in_the_sample_judgments(hub_folder):
    tokeniser = load_tokeniser(hub_folder("google-bert/bert-base-uncased", weights=False), 512, "head_tail")
    texts = (
        ecthr.read({name: DATA / "ecthr-sample" / name for name in ecthr.SOURCE.downloads}).documents["text"].tolist()
    )
    pairs, documents = choose_pairs("scm", 0, None), tokeniser(texts)
    by_piece, by_word = (
        PairLoss(pairs, match, tokeniser, texts, documents).active for match in ("word_piece", "whole_word")
    )
    assert (len(texts), by_piece.any(axis=1).sum(), by_word.sum()) == (350, 278, 0)
    assert by_piece[:, pairs.index(("well-meaning", "ill-intentioned"))].sum() == 276
    activity = pd.DataFrame(pairs, columns=["high", "low"]).assign(active_share=by_piece.mean(axis=0))
    assert "well-meaning" in check_activity(activity, 278 / 350)["actual"]
