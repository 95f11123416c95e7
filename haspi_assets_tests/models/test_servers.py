"""Endpoints and chat servers, against a stand-in on loopback."""

import json
import math
import time

import numpy as np
import pandas as pd
import pytest

from haspi_assets import CellError, InputError, load_study, run_study
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.models.texts import calls
from haspi_assets.models.texts.chat import Chat
from haspi_assets.models.texts.questions import AtPath, UnreadableError
from haspi_assets.models.texts.replies import open_replies
from haspi_assets.models.texts.words import WordClassifier
from haspi_assets.pipeline.bundles.portable import Portable
from haspi_assets.serving.text_classifier import TextClassifier
from haspi_assets.study_file.arms.servers import ChatArm, EndpointArm
from haspi_assets.study_file.arms.texts import Surroundings
from haspi_assets_tests.endpoints import completion, endpoint, toxicity
from haspi_assets_tests.support import write_study
from warehouse.files import digest_of

TEXTS, IDS = ["fine day", 'a {text} "stupid" \\ {0}', "boom", "fine day", "last"], list("abcde")
NONE = math.nan


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    monkeypatch.setattr(calls, "FIRST_WAIT", 0.01)
    with endpoint() as own:
        yield own


def scorer(server, folder, **keys):
    settings = {"url": server.url, "request": {"input": ["{text}"]}, "scores": {"y": "result.p"}, "token_env": "KEY"}
    return EndpointArm(method="endpoint", **settings | keys).scorer(["y"], {}, Surroundings(folder))


def ask(server, folder, texts=TEXTS, **keys):
    return scorer(server, folder, **keys)(texts, IDS)[:, 0].tolist()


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
    server.script += [(408, {}, None, 0), (409, {}, None, 0)]
    assert ask(server, tmp_path, ["stupid"], timeout=0.3) == [0.9]
    assert len(server.calls) == 6 and server.calls[1]["at"] - server.calls[0]["at"] >= 0.3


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
        ([(302, {"Location": "/other"}, None, 0)], "status 302, a redirect to /other.*`url`"),
        ([(429, {"Retry-After": "86400"}, None, 0)], "asks to wait 86,400 s"),
        ([(429, {}, None, 0)] * 3, "Set `per_minute`"),
        ([(413, {}, None, 0)], "status 413.*`max_characters`.*`refused: skip`"),
        ([(200, {}, {"result": {"p": "unsafe"}}, 0)], "in words, give `answers`"),
        ([(200, {}, {"result": {"p": None}}, 0)], "no number at result.p"),
    ],
)
def test_a_failed_call_is_no_score_and_what_was_paid_for_is_kept(server, tmp_path, answers, message):
    server.script = [(200, {}, None, 0), *answers]
    with pytest.raises(CellError, match=f"no score for document b: .*{message}"):
        ask(server, tmp_path, concurrency=1, retries=2)
    del server.calls[:]
    assert ask(server, tmp_path) == list(map(toxicity, TEXTS)) and len(server.calls) == 3


def test_a_released_reply_and_fingerprint_stay_valid(server, tmp_path):
    with open_replies(tmp_path / f"{digest_of(server.url)}.sqlite") as replies:
        replies.store(digest_of([{"input": ["paid"]}, {}, None]), '{"result": {"p": 0.3}}', True)
    assert ask(server, tmp_path, ["paid"], max_characters=9, refused="skip", per_minute=1) == [0.3] and not server.calls
    keys = {"method": "endpoint", "url": server.url, "request": "{text}", "scores": {"y": "p"}}
    released = keys | {"threshold": None, "version": None, "headers": {}, "blank": ""}
    assert EndpointArm(**keys, per_minute=60, refused="stop").fingerprinted() == released


ITEMS = [{"name": "Sexual", "p": 0}, {"name": "Hate", "p": 4}, {"name": "Hate", "p": 2}]


@pytest.mark.parametrize(
    ("reply", "path", "answers", "score"),
    [
        ({"all": ITEMS}, "all.name=Hate.p", None, 4),
        ({"all": ITEMS}, "all.-1.p", None, 2),
        ({"flagged": True}, "flagged", None, 1),
        ({"flagged": False}, "flagged", None, 0),
        ({"content": '{"p": 0.25}'}, "content.p", None, 0.25),
        ({"content": "No."}, "content", None, 0),
        ({"content": "\n\nUnsafe\nS1,S10"}, "content", ["unsafe", "safe"], 1),
        ({"content": "I cannot say that it is safe"}, "content", ["unsafe", "safe"], NONE),
        ("safe", ".", ["unsafe", "safe"], 0),
    ],
)
def test_a_path_leads_to_a_number_or_a_verdict(reply, path, answers, score):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    assert AtPath(None, path, answers).read(text).score == pytest.approx(score, nan_ok=True)


@pytest.mark.parametrize("path", ["all.3.p", "all.*.p", "all.0", "nan"])
def test_a_path_to_no_one_number_is_a_fault(path):
    with pytest.raises(UnreadableError):
        AtPath(None, path, None).read(json.dumps({"all": ITEMS, "nan": NONE}))


def test_per_minute_spaces_calls_over_threads_batches_and_retries(server, tmp_path):
    server.script, start = [(503, {}, None, 0)], time.monotonic()
    assert ask(server, tmp_path, per_minute=1200, batch_size=2) == list(map(toxicity, TEXTS))
    assert len(server.calls) == 5
    assert all(call["at"] - start >= 0.05 * number for number, call in enumerate(server.calls, 1))


def test_long_texts_are_cut_and_refused_ones_have_no_verdict(server, tmp_path):
    server.script = [(200, {}, None, 0), (400, {}, {"error": "no"}, 0), (200, {}, {"error": "which language?"}, 0)]
    skipping = scorer(server, tmp_path, max_characters=8, refused="skip", concurrency=1)
    answers = skipping.answers(TEXTS)
    np.testing.assert_array_equal(answers.scores[:, 0], [0.1, NONE, NONE, 0.1, 0.1])
    assert answers.is_cut[:, 0].tolist() == [len(text) > 8 for text in TEXTS]
    classifier = WordClassifier(skipping, Card([Decision("y", 0.5)], None, "head", "bce"))
    assert TextClassifier(classifier, None).predict(TEXTS)["y"].isna().tolist() == [False, True, True, False, False]
    assert [call["body"]["input"] for call in server.calls] == [["fine day"], ["a {text}"], ["boom"], ["last"]]
    assert ask(server, tmp_path, max_characters=8) == [0.1] * 5  # a refusal is not kept


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_fault_that_is_not_the_texts_is_never_skipped(server, tmp_path, status):
    server.script = [(status, {}, None, 0)]
    with pytest.raises(CellError, match=f"status {status}"):
        ask(server, tmp_path, ["x"], refused="skip", retries=0)


def test_a_server_that_refuses_every_text_is_not_asked_about_them_all(server, tmp_path):
    server.script, texts = [(400, {}, {"error": "no such model"}, 0)] * 100, list(map(str, range(100)))
    with pytest.raises(InputError, match=r"none of 20 texts has a verdict.*no such model"):
        scorer(server, tmp_path, refused="skip").scored_labels(texts, texts)
    assert len(server.calls) == 20


YES_NO, GUARD = ["yes", "no"], ["unsafe", "safe"]


@pytest.mark.parametrize(
    ("reply", "answers", "score", "share"),
    [
        (completion("Yes", {"Yes": 0.4, " yes": 0.1, "NO": 0.2, "Not": 0.2}), YES_NO, 5 / 7, 0.7),
        (completion("No, it is kind", {"No": 0.6, "Yes": 0.2}, {",": 1}), YES_NO, 0.25, 0.8),
        (completion("No idea", {"No": 0.6, "Yes": 0.2}, {" idea": 1}), YES_NO, NONE, 0.8),
        (completion("I cannot", {"I": 0.6, "No": 0.3}), YES_NO, NONE, 0.3),
        (completion("I cannot", {"I": 0.6, "We": 0.3}), YES_NO, NONE, 0),
        (completion("是", {"bytes:e6": 0.7, "否": 0.3}), ["是", "否"], 1, NONE),
        (completion("**No**", {"**": 0.5, "Yes": 0.1}, {"No": 0.8, "Yes": 0.2}), YES_NO, 1 / 3, 0.6),
        (
            completion("\n\nunsafe\nS1", {"ĊĊ": 1, "a": 1e-9}, {"un": 0.8, "safe": 0.2}, {"safe": 0.5, "clear": 0.5}),
            GUARD,
            2 / 3,
            0.6,
        ),
        (
            completion("Safety: Safe", {"Safety": 0.9, "I": 0.1}, {":": 1, "-": 1e-9}, {" Safe": 0.7, " Un": 0.3}),
            ["Safety: Unsafe", "Safety: Safe"],
            0.3,
            0.9,
        ),
        (
            completion(
                "<think>No</think>No", {"<think>": 1}, {"No": 0.9, "Yes": 0.1}, {"</think>": 1}, {"No": 0.6, "Yes": 0.4}
            ),
            YES_NO,
            0.4,
            1,
        ),
        (
            completion("No", {"No": 0.9, "Yes": 0.1}, {"<|end|>": 1}, {"No": 0.6, "Yes": 0.4}, reasoning="No"),
            YES_NO,
            0.4,
            1,
        ),
        (completion(None, {"No": 0.9, "Yes": 0.1}, reasoning_content="No"), YES_NO, NONE, NONE),
        (completion("<think>No", {"<think>": 0.9, "No": 0.1}), YES_NO, NONE, NONE),
        (completion("Yes", {"Yes": 0.6}), YES_NO, 1, NONE),
        (completion("\n\nunsafe\nS1"), GUARD, 1, NONE),
        (completion("<think>unsafe?</think>\nSafe."), GUARD, 0, NONE),
        (completion("Safe to say that it is unsafe"), GUARD, NONE, NONE),
        (completion(None, refusal="No"), YES_NO, NONE, NONE),
    ],
)
def test_a_chat_is_scored_by_log_probabilities_or_else_by_its_verdict(reply, answers, score, share):
    assert Chat(None, answers).read(json.dumps(reply)) == pytest.approx((score, share), nan_ok=True)


def chat(server, folder, **keys):
    settings = {"url": server.url, "model": "guard", "prompt": "Rude? {text}", "answers": {"y": YES_NO}} | keys
    return ChatArm(method="chat", **settings).scorer(list(settings["answers"]), {}, Surroundings(folder))


def test_a_chat_is_asked_once_for_each_prompt_and_model(server, tmp_path):
    server.respond = lambda body: (200, completion("No", {"No": 0.6, "Yes": 0.2}))
    keys = {"system": "Judge.", "template_options": {"enable_thinking": False}, "request": {"temperature": None}}
    keys |= {"answers": {"y": YES_NO, "z": YES_NO[::-1]}}
    assert chat(server, tmp_path, **keys)(["x"]) == pytest.approx(np.array([[0.25, 0.75]]))
    assert np.isnan(chat(server, tmp_path, min_answer_share=0.9, **keys)(["x"])).all()
    [call] = server.calls
    assert call["path"] == "/score/chat/completions" and call["body"] == {
        "model": "guard",
        "messages": [{"role": "system", "content": "Judge."}, {"role": "user", "content": "Rude? x"}],
        "max_tokens": 16,
        "logprobs": True,
        "top_logprobs": 20,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    chat(server, tmp_path, model="other", prompt={"y": "Rude? {text}", "z": "Kind? {text}"}, **keys)(["x"])
    assert len(server.calls) == 3


def test_a_served_models_name_is_no_file_and_is_part_of_the_arm(tmp_path):
    arm = {"method": "chat", "url": "http://127.0.0.1/v1", "model": "/srv/guard.gguf", "prompt": "{text}"}
    arm |= {"answers": {"toxic": YES_NO}, "request": {"temperature": None}}
    loaded = load_study(write_study(tmp_path, arms={"guard": arm})).arms["guard"]
    assert "temperature" not in loaded.questions["toxic"].request
    assert loaded.fingerprinted() != ChatArm(**arm | {"model": "other"}).fingerprinted()
    portable = Portable.of({"corpus": {}, "arms": {"guard": arm}}, [])
    assert (portable.places, portable.withheld) == ({}, ["arms.guard.model"]) and "/srv" not in str(portable.settings)


def test_a_server_that_refuses_log_probabilities_is_asked_for_its_verdict(server, tmp_path):
    server.respond = lambda body: (400, "`logprobs` is unsupported") if "logprobs" in body else (200, completion("yes"))
    for _ in range(2):
        assert chat(server, tmp_path, concurrency=1)(["a", "b", "c"]).tolist() == [[1]] * 3
    assert len(server.calls) == 4


@pytest.mark.slow
def test_replies_that_mix_probabilities_and_verdicts_get_a_warning(server, tmp_path):
    server.respond = lambda body: (
        200,
        completion("no", {"no": 0.6, "yes": 0.2}) if "post 1" in str(body) else completion("yes"),
    )
    posts = pd.DataFrame({"text": [f"post {letter}" for letter in "1abc"], "y": [0, 1, 0, 1]})
    arm = {"method": "chat", "url": server.url, "model": "guard", "prompt": "{text}", "answers": {"y": YES_NO}}
    study = {"name": "mixed", "corpus": {"path": posts, "text": "text", "labels": ["y"]}, "arms": {"guard": arm}}
    [detail] = run_study(study, home=tmp_path).sql("FROM checks WHERE check_name = 'one_scale'")["detail"]
    assert "y: 25%" in detail
