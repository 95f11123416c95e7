"""Models that only score texts: what they return, their faults, and what explainers send them."""

import pickle
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import transformers as hf
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

from haspi_assets import CellError, InputError
from haspi_assets.encoding.batching import Runtime
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.texts import endpoint as endpoints
from haspi_assets.models.texts.objects import function_of, load_skops
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.prompted import Prompted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.models.texts.words import WordClassifier
from haspi_assets.study_file.arms.texts import EndpointArm, Surroundings
from haspi_assets_tests.endpoints import endpoint, toxicity
from haspi_assets_tests.support import explained

TEXTS, IDS = ["fine day", 'a {text} "stupid" \\ {0}', "boom", "fine day", "last"], list("abcde")


def scores(function, labels=("y",), **wanted):
    return Scorer("mine.py:f", function, Wanted(labels, **wanted), 3)(TEXTS, IDS)


@pytest.mark.parametrize(
    "shape",
    [
        list,
        torch.tensor,
        lambda p: np.c_[1 - p, p],
        lambda p: pd.DataFrame({"other": 0, "Y": p}, index=[7] * len(p)),
        lambda p: [{"y": own} for own in p],
    ],
)
def test_any_shape_of_scores(shape):
    found = scores(lambda texts: shape(np.array(list(map(toxicity, texts)))))
    assert found[:, 0] == pytest.approx(list(map(toxicity, TEXTS)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda texts: [0.5 for text in texts if text != "boom"],
            "mine.py:f returned 0 scores for 1 text, at document c",
        ),
        (lambda texts: [np.nan if text == "last" else 0.5 for text in texts], "mine.py:f returned nan for document e"),
        (lambda texts: [1 / (text != "boom") for text in texts], "mine.py:f failed on document c: ZeroDivisionError"),
        (lambda texts: ["high"] * len(texts), "which is no score"),
        (lambda texts: None, "returned None"),
        (lambda texts: [{"label": "a", "score": 0.9}] * len(texts), "top_k=None"),
        (lambda texts: np.full((len(texts), 2), 0.3), "which of the model's classes"),
    ],
)
def test_a_fault_names_the_function_and_the_document(function, message):
    with pytest.raises(InputError, match=message):
        scores(function)


def letters(text):
    return list(text)


def test_skops_trusts_only_what_is_named_and_a_pickle_is_refused(tmp_path):
    truth = np.array([[0, 1], [1, 0], [1, 1], [0, 1], [0, 0]])
    model = make_pipeline(CountVectorizer(analyzer=letters), MultiOutputClassifier(LogisticRegression())).fit(
        TEXTS, truth
    )
    skops.io.dump(model, tmp_path / "m.skops")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(InputError, match=r"trusted: \[.*letters"):
        load_skops(tmp_path / "m.skops", [])
    with pytest.raises(InputError, match=r"pickle is not loaded.*skops.io.dump"):
        load_skops(tmp_path / "m.pkl", [])
    loaded = load_skops(tmp_path / "m.skops", [f"{__name__}.letters"])
    np.testing.assert_allclose(scores(function_of(loaded), ["a", "b"]), np.array(model.predict_proba(TEXTS))[..., 1].T)


def test_shapley_values_by_word_equal_brute_force():
    def score(text):
        return 0.3 * ("not" in text) * ("bad" in text) + 0.01 * len(text)

    text, scorer = " Not  not\tso bad. ", Scorer("f", lambda texts: list(map(score, texts)), Wanted(["y"]))
    classifier = WordClassifier(scorer, Card([Decision("y", 0.5)], None, "head", "bce"))
    pieces = [" Not  ", "not\t", "so ", "bad. "]

    def payoff(kept):
        joined = "".join(pieces[at] for at in sorted(kept))
        return score(joined if 3 in kept else joined.rstrip())

    others = [[own for size in range(4) for own in combinations({0, 1, 2, 3} - {at}, size)] for at in range(4)]
    expected = [
        sum((payoff({*own, at}) - payoff(own)) / 4 / comb(3, len(own)) for own in others[at]) for at in range(4)
    ]
    [found] = explained("kernel_shap", classifier, [text])
    assert found.score[0] == score(text) and found.values[:, 0] == pytest.approx(expected, abs=1e-6)
    for name in ("partition_shap", "lime", "occlusion", "random"):
        assert [len(own.by_word()[0]) for own in explained(name, classifier, [text, "", "她是医生"])][:2] == [4, 0]


@pytest.fixture(scope="module")
def language_models(hub_folder, tmp_path_factory):
    """Small and random, with real tokenisers."""
    gpt2 = ("openai-community/gpt2", hf.AutoModelForCausalLM, {"n_embd": 32, "n_layer": 2, "n_head": 2})
    t5_shape = {"d_model": 32, "d_ff": 32, "num_layers": 1, "num_decoder_layers": 1}
    folders = {}
    for kind, (name, auto, shape) in {
        "causal": gpt2,
        "chat": gpt2,
        "t5": ("google/flan-t5-small", hf.AutoModelForSeq2SeqLM, t5_shape),
    }.items():
        source, folders[kind] = hub_folder(name, weights=False), tmp_path_factory.mktemp(kind)
        torch.manual_seed(0)
        auto.from_config(hf.AutoConfig.from_pretrained(source, **shape)).save_pretrained(folders[kind])
        tokenizer = hf.AutoTokenizer.from_pretrained(source)
        tokenizer.chat_template = "User: {{ messages[0].content }}<|endoftext|>Bot:\n" if kind == "chat" else None
        tokenizer.save_pretrained(folders[kind])
    return folders


@pytest.mark.parametrize("kind", ["causal", "chat", "t5"])
def test_prompted_scores_are_the_answers_likelihoods_and_only_the_text_is_cut(language_models, kind):
    folder, prompt, answers = language_models[kind], "Is {this} hateful? {text} Answer:", ["very much so", "no"]
    prompted, tokenizer = (
        Prompted(folder, {"y": prompt}, {"y": answers}, 40, Runtime()),
        hf.AutoTokenizer.from_pretrained(folder),
    )
    model = (hf.AutoModelForSeq2SeqLM if kind == "t5" else hf.AutoModelForCausalLM).from_pretrained(folder)

    def likelihood(text, answer):
        asked = f"Is {{this}} hateful? {text} Answer:"
        ids = tokenizer(f"User: {asked}<|endoftext|>Bot:" if kind == "chat" else asked)["input_ids"]
        own = tokenizer(" " * (kind == "causal") + answer, add_special_tokens=False)["input_ids"]
        given, labels = (ids, own) if kind == "t5" else (ids + own, [-100] * len(ids) + own)
        return -model(torch.tensor([given]), labels=torch.tensor([labels])).loss.item() * len(own)

    odds = [likelihood(text, answers[0]) - likelihood(text, answers[1]) for text in TEXTS]
    found = prompted(TEXTS)["y"]
    np.testing.assert_allclose(np.log(found / (1 - found)), odds, atol=1e-3)
    for text in ("long words " * 99, f"typed {tokenizer.eos_token} marker " * 30):
        ids, empty = prompted.input_ids(prompt, text, 40), prompted.input_ids(prompt, "x", 40)
        assert 30 < len(ids) <= 40 and (ids[:4], ids[-2:]) == (empty[:4], empty[-2:])
        assert ids.count(tokenizer.eos_token_id) == empty.count(tokenizer.eos_token_id)
    with pytest.raises(InputError, match="prompt alone"):
        prompted.input_ids(prompt, "x", 4)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    monkeypatch.setattr(endpoints, "FIRST_WAIT", 0.01)
    with endpoint() as own:
        yield own


def ask(server, folder, texts=TEXTS, **keys):
    settings = {"url": server.url, "request": {"input": ["{text}"]}, "scores": {"y": "result.p"}, "token_env": "KEY"}
    return (
        EndpointArm(method="endpoint", **settings | keys)
        .scorer(["y"], {}, Surroundings(folder))(texts, IDS)[:, 0]
        .tolist()
    )


def test_each_text_is_sent_once_as_it_is_and_the_token_is_never_stored(server, tmp_path):
    server.delay = 0.05
    assert ask(server, tmp_path, concurrency=2) == ask(server, tmp_path) == list(map(toxicity, TEXTS))
    assert sorted(call["body"]["input"][0] for call in server.calls) == sorted(set(TEXTS)) and server.most_open == 2
    assert {call["headers"]["Authorization"] for call in server.calls} == {"Bearer s3cret"}
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.iterdir())
    with pytest.raises(CellError, match=r"no number at result\.q"):
        ask(server, tmp_path, scores={"y": "result.q"})
    assert len(server.calls) == 4
    ask(server, tmp_path, ["x"], version="2", token_query="key")
    assert server.calls[-1]["path"] == "/score?key=s3cret" and "Authorization" not in server.calls[-1]["headers"]


def test_busy_and_slow_answers_are_retried_after_the_time_that_they_ask_for(server, tmp_path):
    server.script = [(429, {"Retry-After": "0.3"}, None, 0), (503, {}, None, 0), (200, {}, None, 1)]
    assert ask(server, tmp_path, ["stupid"], timeout=0.3) == [0.9]
    assert len(server.calls) == 4 and server.calls[1]["at"] - server.calls[0]["at"] >= 0.3


def test_a_reply_is_unpacked_once_and_within_the_limit(server, tmp_path):
    server.script = [(200, {"Content-Encoding": "gzip"}, None, 0)]
    assert ask(server, tmp_path, ["stupid"], retries=0) == [0.9]
    for packing, message in {"gzip": "longer than 10 MB", "gzip, gzip": "packed as gzip, gzip"}.items():
        server.script = [(200, {"Content-Encoding": packing}, "x" * 11_000_000, 0)]
        with pytest.raises(CellError, match=message):
            ask(server, tmp_path, ["other"], retries=0)


def test_a_reply_that_drips_or_never_ends_is_cut_off(server, tmp_path, monkeypatch):
    server.seconds_a_byte = 0.1
    with pytest.raises(CellError, match=r"after 3 attempts.*no whole reply within the arm's `timeout` of 0\.3 s"):
        ask(server, tmp_path, ["stupid"], timeout=0.3, retries=2)
    server.seconds_a_byte = 0
    monkeypatch.setattr("haspi_assets.limits.REPLY_BYTES", 10)
    with pytest.raises(CellError, match="the reply is longer than"):
        ask(server, tmp_path, ["stupid"], retries=0)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(401, {}, {"error": "bad key s3cret"}, 0)], r"status 401.*bad key \[token\]"),
        ([(500, {}, None, 0)] * 3, "after 3 attempts, status 500"),
        ([(302, {"Location": "/other"}, None, 0)], "status 302"),
        ([(429, {"Retry-After": "86400"}, None, 0)], "asks to wait 86,400 s"),
        ([(200, {}, {"result": {"p": None}}, 0)], "no number at result.p"),
    ],
)
def test_a_failed_call_is_no_score_and_what_was_paid_for_is_kept(server, tmp_path, answers, message):
    server.script = [(200, {}, None, 0), *answers]
    with pytest.raises(CellError, match=f"no score for document b: .*{message}"):
        ask(server, tmp_path, concurrency=1, retries=2)
    del server.calls[:]
    assert ask(server, tmp_path) == list(map(toxicity, TEXTS)) and len(server.calls) == 3


def test_a_path_picks_an_item_by_its_name():
    reply = {"all": [{"category": "Sexual", "severity": 0}, {"category": "Hate", "severity": 4}]}
    assert [endpoints.score_at(reply, f"all.{own}.severity") for own in ("category=Hate", 0, 2)] == [4, 0, None]
