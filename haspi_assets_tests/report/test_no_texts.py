"""A long text, planted in every input that takes free text, stands in nothing that is made without texts."""

import html
import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from haspi_assets import audit, run_study
from haspi_assets.auditing.slices.candidates import candidates
from haspi_assets.report.formats import SUFFIXES
from haspi_assets_tests.support import TINY, sql

ROWS = 900
PLACES = ["text", "context", "kept", "url", "label", "verdict", "check", "further"]
# Five words in a row, or one word longer than any real one: more than the few words that may define a slice.
MARK = re.compile(r"(zq[a-z]+\W{1,12}){4}zq|zq[a-z]{40}", re.IGNORECASE)


def marked(place, draw):
    words = ["zq" + place + "".join(draw.choice(list("abcdefgh"), 60 if place == "url" else 0)) for _ in range(12)]
    return words[0] if place == "url" else " ".join(words)


def planted(seed):
    """Synthetic. The model errs where a marked text stands, so that each could name a slice."""
    draw = np.random.default_rng(seed)
    marks = {place: marked(place, draw) for place in PLACES}
    where, toxic = draw.choice(["kept", "url", "", "", "", ""], ROWS), draw.random(ROWS) < 0.3
    verdicts, links = np.where(toxic, "cruel", "kind"), np.where(where == "url", marks["url"], "link")
    texts = [
        f"{draw.choice(['she', 'he'])} is {verdicts[row]} {links[row]} {marks['text']} {row}" for row in range(ROWS)
    ]
    flagged = toxic | (where != "")
    frame = pd.DataFrame(
        {
            "body": texts,
            "title": marks["context"],
            "parent": np.where(where == "kept", marks["kept"], "short"),
            "class": np.where(toxic, "toxic", draw.choice(["fine", marks["label"]], ROWS, p=[0.9, 0.1])),
            "verdict": np.where(flagged, "toxic", draw.choice(["fine", marks["verdict"]], ROWS, p=[0.9, 0.1])),
            "remark": marks["check"],
            "team": draw.choice(["a", "b"], ROWS),
        }
    )
    return frame, frame.head(60).assign(body=lambda rows: marks["further"] + " " + rows["body"])


def readable(content):
    """All the text in a file, and in the files that it holds."""
    if content.startswith(b"PAR1"):
        return pd.read_parquet(io.BytesIO(content)).to_json()
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            return "\n".join(readable(zipped.read(name)) for name in zipped.namelist())
    return html.unescape(content.decode(errors="replace"))


def marks_in(path):
    return {found[0][:40] for found in MARK.finditer(readable(path.read_bytes()))}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_an_audit_in_memory(tmp_path, seed):
    options = {"positive": "toxic", "predicted_positive": "toxic", "keep": ["parent", "remark"], "slices": True}
    result = audit(planted(seed)[0], truth="class", predicted="verdict", groups="team", text="body", **options)
    confirmed = " ".join(result.slices.query("confirmed")["slice"])
    assert "parent is its value number 2 (a long one)" in confirmed and "long word number" in confirmed
    for name in SUFFIXES:
        assert marks_in(result.report(tmp_path / "without", format=name, texts=False)) == set(), name
    assert marks_in(result.report(tmp_path / "with.html"))


@pytest.mark.slow
def test_a_study_and_its_bundle(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, further = planted(0)
    short = {"type": "expect_column_value_lengths_to_be_between", "kwargs": {"column": "remark", "max_value": 5}}
    common = {"type": "expect_column_most_common_value_to_be_in_set", "kwargs": {"column": "title", "value_set": ["a"]}}
    study = {
        "name": "planted",
        "corpus": {
            "path": frame,
            "text": "body",
            "context": "title",
            "keep": ["parent", "remark"],
            "labels": {"toxic": {"column": "class", "positive": ["toxic"]}},
            "resplit": {"validation": 0.1, "test": 0.8},
            "expectations": [entry | {"severity": "warning"} for entry in (short, common)],
        },
        "evaluate": {"further": {"path": further, "context": "title"}},
        "groups": {"team": {"column": "team"}},
        "arms": {
            "rule": {"method": "python", "function": "rule.py:score", "threshold": 0.5},
            "linear": {"method": "frozen", "encoders": [TINY]},
        },
        "max_length": 32,
        "counterfactuals": {"gender": ["he/she"]},
        "explain": {"documents": 3, "explainers": ["occlusion"]},
        "fairness": {"draws": 100},
        "slices": True,
        "require": [{"no_finding": "harmed"}],
    }
    (tmp_path / "rule.py").write_text("def score(texts):\n    return [float('zqurl' in text) for text in texts]\n")
    assert run_study(study).broken
    for name in SUFFIXES:
        assert cli("report", "planted", "--no-texts", "--format", name, "--out", "without").status == 0
        assert marks_in(tmp_path / "without") == set(), name
    assert cli("bundle", "planted", "--out", "without.zip").status == 0
    assert marks_in(tmp_path / "without.zip") == set()
    assert cli("bundle", "planted", "--out", "with.zip", "--with-data").status == 0
    assert marks_in(tmp_path / "with.zip") and marks_in(tmp_path / "haspi-home/reports/planted.html")
    assert MARK.search(" ".join(sql("haspi-home", "FROM checks WHERE NOT passed")["detail"]))


@pytest.mark.slow
def test_slices_that_an_earlier_release_named_by_a_text_stay_at_home(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted(0)[0].to_csv("posts.csv", index=False)
    command = (
        "audit posts.csv --truth class --positive toxic --predicted verdict --predicted-positive toxic --keep parent"
    )
    with monkeypatch.context() as earlier:
        earlier.setattr("haspi_assets.auditing.slices.candidates.is_short", lambda value: True)
        earlier.setattr("haspi_assets.pipeline.steps.slices.Slices.version", 1)
        assert cli(*command.split(), "--slices").status == 0
    hand_over = [
        ("report", "posts-audit", "--no-texts", "--out", "r.json"),
        ("bundle", "posts-audit", "--out", "b.zip"),
    ]
    assert all("run the study again" in " ".join(cli(*own).err.split()) for own in hand_over)
    assert cli("run", "posts-audit").status == 0
    assert [cli(*own).status for own in hand_over] == [0, 0]
    assert json.loads((tmp_path / "r.json").read_bytes())["tables"]["slices"]
    assert marks_in(tmp_path / "r.json") | marks_in(tmp_path / "b.zip") == set()
    assert cli("report", "posts-audit", "--no-texts", "--out", "r.html").status == 0
    assert marks_in(tmp_path / "r.html") == set()


def test_a_wide_character_counts_twice():
    kept = pd.DataFrame({"parent": ["猫" * 20] * 30 + ["犬" * 21] * 25}, dtype="str")
    assert candidates([""] * 55, {}, kept).definitions == [
        f"parent is “{'猫' * 20}”",
        "parent is its value number 2 (a long one)",
    ]
