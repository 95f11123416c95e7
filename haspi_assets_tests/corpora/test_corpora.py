import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from haspi_assets import InputError, load_study
from haspi_assets.corpora.assembly import CorpusFiles, read_corpus
from haspi_assets.corpora.builtin.lexicons import KEYWORDS
from haspi_assets.corpora.builtin.sources import SOURCES
from haspi_assets.corpora.corpus import _digest
from haspi_assets.corpora.groups import columns as column_groups
from haspi_assets.corpora.groups.keywords import group_counts, keyword_memberships
from haspi_assets.corpora.sections import GroupRule
from haspi_assets.pipeline.steps.data_checks import check_corpus
from haspi_assets_tests.support import DATA, comments, needs_data, write_study


def read(study, folder, **overrides):
    loaded = load_study(study, overrides)
    return read_corpus(loaded, CorpusFiles.locate(loaded, folder / "downloads"))


def column_memberships(doc_ids, cells, axis, separator):
    rule = GroupRule(column="g", separator=separator)
    return column_groups.column_memberships(doc_ids, cells.to_frame("g"), axis, rule, "t.csv")[0]


def test_a_seeded_split_is_stratified_and_moves_little_when_a_label_changes(tmp_path):
    table = comments(400).assign(rare=0, toxic=[1] * 40 + [0] * 360)
    splits = read(write_study(tmp_path, table), tmp_path, corpus={"split": None}).documents["split"]
    assert splits.value_counts().to_dict() == {"train": 280, "validation": 60, "test": 60}
    assert splits[:40].value_counts().to_dict() == {"train": 28, "validation": 6, "test": 6}
    table.loc[100, "toxic"] = 1
    assert (
        read(write_study(tmp_path, table), tmp_path, corpus={"split": None}).documents["split"] != splits
    ).sum() <= 5


def test_a_cluster_stays_in_one_split(tmp_path):
    study = write_study(tmp_path, comments(300).assign(thread=[n // 6 if n < 280 else "" for n in range(300)]))
    documents = read(study, tmp_path, corpus={"split": None, "cluster": "thread"}).documents
    assert documents.groupby("cluster")["split"].nunique().max() == 1
    assert documents["split"].nunique() == 3
    assert documents["cluster"].isna().sum() == 20


def test_a_missing_validation_split_comes_out_of_train(tmp_path):
    table = comments().replace({"part": {"validation": "train"}})
    documents = read(write_study(tmp_path, table), tmp_path).documents
    assert ((documents["split"] == "test") == (table["part"] == "test")).all()
    assert (documents["split"] == "validation").sum() == pytest.approx(27, abs=2)


def test_limit_samples_each_split_and_says_so(tmp_path):
    corpus = read(write_study(tmp_path), tmp_path, corpus={"limit": 70})
    assert corpus.sizes() == {"train": 70, "validation": 60, "test": 60}
    assert any("190 of 240" in note for note in corpus.notes)


def test_further_files_are_splits_of_their_own_with_distinct_ids(tmp_path):
    comments(20).assign(key=lambda rows: "x" + rows["key"]).to_csv(tmp_path / "fresh.csv")
    files = {"plain": {"path": "comments.csv"}, "clash": {"path": "comments.csv", "id": "key"}}
    files["own"] = {"path": "fresh.csv", "id": "key", "labels": ["toxic"]}
    corpus = read(write_study(tmp_path, evaluate=files), tmp_path)
    first = corpus.documents.groupby("split")["doc_id"].first()
    assert first[["test", "plain", "clash", "own"]].tolist() == ["c0", "plain:1", "clash:c0", "xc0"]
    assert corpus.labels.query("doc_id == 'xc0'")["label"].tolist() == ["toxic"]
    assert "xc0" in corpus.tags["doc_id"].tolist()


def test_empty_cells_are_no_group_and_a_group_called_none_stays():
    cells = pd.Series(["a", "A ", "a", "b", "", None, float("nan"), "None", "NA"], dtype=object)
    documents = pd.DataFrame({"doc_id": list("123456789"), "split": "test"})
    counts = group_counts(documents, column_memberships(documents["doc_id"], cells, "axis", None), [])
    assert dict(counts[["group_name", "n_group"]].to_numpy()) == {"a": 3, "b": 1, "None": 1, "NA": 1}
    assert set(counts["n_group"] + counts["n_rest"]) == {9}


@pytest.mark.parametrize(("cell", "separator"), [(["a", "b"], None), ("['a', 'b']", None), ("a; b;a", ";")])
def test_a_cell_may_hold_several_groups(cell, separator):
    assert column_memberships(pd.Series(["1"]), pd.Series([cell]), "x", separator)["group_name"].tolist() == ["a", "b"]


def test_a_column_of_ids_is_refused_as_an_axis():
    ids = pd.Series(range(500)).astype(str)
    with pytest.raises(InputError, match="500 different numbers"):
        column_memberships(ids, ids, "axis", None)


def test_keywords_match_whole_words_in_any_case_and_groups_overlap():
    texts = ["The theme of mankind", "SHE left.", "He's her son", "héros", "trans\npeople"]
    groups = {"women": KEYWORDS["female"], "men": KEYWORDS["male"], "trans": ["trans people"]}
    found = keyword_memberships(pd.DataFrame({"doc_id": list("01234"), "text": texts}), "axis", groups)
    assert found.groupby("group_name")["doc_id"].sum().to_dict() == {"women": "12", "men": "2", "trans": "4"}


def test_the_demo_plants_its_disparity_outside_the_test_labels(tmp_path):
    corpus = read("demo", tmp_path)
    rows = corpus.documents.merge(corpus.labels).assign(toxic=lambda rows: rows["value"] == "1")
    rates = rows.groupby(["split", rows["text"].str.contains("Veltish")])["toxic"].mean()
    assert rates["test", True] == rates["test", False]
    assert rates["train", True] - rates["train", False] > 0.4
    assert corpus.notes[0].startswith("Synthetic")


def post(labels, targets=((), (), ()), masks=()):
    annotators = [
        {"label": label, "target": list(target)} for label, target in zip(labels.split(), targets, strict=True)
    ]
    return {"annotators": annotators, "rationales": list(masks), "post_tokens": ["one", "two", "three"]}


@pytest.fixture
def upstream(tmp_path):
    posts = {
        "ragged": post("offensive offensive normal", masks=[[1, 0, 0], [0, 1, 0, 1]]),
        "two_masks": post("hatespeech hatespeech normal", (["A", "B"], ["B", "A"], ["C"]), [[1, 1, 0], [1, 0, 0]]),
        "normal": post("normal normal offensive", (["None"], ["None"], ["A"]), [[1, 0, 0]]),
        "undecided": post("normal offensive hatespeech"),
    }
    folder = tmp_path / "upstream"
    folder.mkdir()
    (folder / "dataset.json").write_text(json.dumps(posts))
    (folder / "post_id_divisions.json").write_text(json.dumps({"train": [], "val": [], "test": list(posts)}))
    return folder


def test_hatexplain_votes_are_over_real_annotators(upstream):
    corpus = read("hatexplain", upstream, corpus={"data_dir": str(upstream)})
    assert dict(corpus.labels[["doc_id", "value"]].to_numpy()) == {"ragged": "1", "two_masks": "1", "normal": "0"}
    assert corpus.tags.to_numpy().tolist() == [["two_masks", "community", "A"], ["two_masks", "community", "B"]]
    assert corpus.rationales.drop(columns="label").to_numpy().tolist() == [
        ["ragged", [1, 0, 0], 1, 1],
        ["two_masks", [2, 1, 0], 2, 0],
    ]
    [masks] = (check for check in check_corpus(corpus, {"test": "x"}) if check["check_name"] == "rationale_masks")
    assert not masks["passed"]
    assert "masks left out of ragged: 1" in masks["actual"]
    assert "not the published copy" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("name", "positive"), [("hatexplain", [2, 2, 1]), ("hatexplain-3", [0, 2, 0, 2, 0, 1, 1, 1, 2])]
)
def test_hatexplain_gives_its_votes_only_to_a_study_that_trains_on_them(name, positive, upstream):
    arms = {"pooled": {"targets": "votes"}}
    plain, voted = (read(name, upstream, corpus={"data_dir": str(upstream)}, **keys) for keys in ({}, {"arms": arms}))
    assert voted.labels[["n_votes", "n_positive_votes"]].to_numpy().tolist() == [[3, count] for count in positive]
    before, after = plain.digests(["test"]), voted.digests(["test"])
    assert (after.keys() - before.keys(), before.items() <= after.items()) == ({"votes:test"}, True)


def serve_source(name, folder, monkeypatch):
    """Point a source at `folder` on a loopback server, with that folder's checksums."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    downloads = {
        file: (
            f"http://127.0.0.1:{server.server_port}/{file}",
            hashlib.sha256((folder / file).read_bytes()).hexdigest(),
        )
        for file in SOURCES[name].downloads
    }
    monkeypatch.setitem(SOURCES, name, replace(SOURCES[name], downloads=downloads))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return server


def test_a_download_is_verified_and_kept(upstream, tmp_path, monkeypatch):
    with serve_source("hatexplain", upstream, monkeypatch) as server:
        corpus = read("hatexplain", tmp_path)
        assert "published copy" not in " ".join(corpus.notes)
        (upstream / "dataset.json").write_text("{}")
        with pytest.raises(InputError, match="checksum"):
            read("hatexplain", tmp_path / "other")
        server.shutdown()
    assert read("hatexplain", tmp_path).sizes() == corpus.sizes()
    with pytest.raises(InputError, match=r"Cannot download.*--data-dir"):
        read("hatexplain", tmp_path / "third")


def test_a_data_dir_without_the_files_names_them(tmp_path):
    with pytest.raises(InputError, match=r"dataset\.json and post_id_divisions\.json"):
        read("hatexplain", tmp_path, corpus={"data_dir": str(tmp_path)})


@needs_data
def test_rp_mods_shared_and_empty_texts_warn_with_counts(tmp_path):
    table = pd.read_csv(DATA / "rpmod" / "RP-Mod-folds.csv", keep_default_na=False)
    table["part"] = table["train_test_split"].map({0: "train", 1: "test"})
    corpus = {"path": "comments.csv", "text": "text", "labels": ["label"], "split": "part"}
    found = read(write_study(tmp_path, table, corpus=corpus, groups={}), tmp_path)
    checks = {check["check_name"]: check for check in check_corpus(found, {"test": "x"}) if not check["passed"]}
    assert len(found.documents) == 14_282
    assert {name: check["severity"] for name, check in checks.items()} == {"no_leaks": "warn", "no_empty_texts": "warn"}
    assert "texts in both train and test: 2" in checks["no_leaks"]["actual"]


@pytest.mark.parametrize("text", ["plain words, [too]", "", "a/b", 'a "quote"', "back\\slash", "é", "a\nb", "\x7f"])
def test_a_digest_is_that_of_pandas_json_which_stored_fingerprints_rest_on(text):
    table = pd.DataFrame({"text": ["a", None, text] * 4000, "position": range(-5, 11_995), "none": None}).astype(
        {"text": "str", "none": "str"}
    )
    chunks = (table.iloc[start : start + 10_000].to_json(orient="values") for start in (0, 10_000))
    assert _digest(table) == hashlib.sha256("".join(chunks).encode()).hexdigest()
