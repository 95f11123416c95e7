"""Cross-validation and the German corpora."""

import functools
import http.server
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from haspi_assets import InputError, load_classifier, load_study, run_study
from haspi_assets.corpora.builtin.sources import SOURCES, source_files
from haspi_assets.corpora.splits.folds import given_folds, seeded_folds
from haspi_assets.pipeline.assets.planning import planner_for
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.study_file.loading import BUILT_IN
from haspi_assets_tests.support import DATA, comments, needs_data, write_study
from warehouse.home import Home


def corpus_of(name, folder, tmp_path, **settings):
    study = load_study(name, {"corpus": {"data_dir": str(DATA / folder)} | settings.pop("corpus", {})} | settings)
    return planner_for(study, Home.at(tmp_path)).corpus


def test_seeded_folds_are_even_stratified_and_keep_clusters_whole():
    draw = np.random.default_rng(0)
    documents = pd.DataFrame({"doc_id": np.arange(1000).astype(str), "cluster": draw.zipf(1.3, 1000) % 300})
    documents["cluster"] = documents["cluster"].where(documents["cluster"] > 3).astype("str")
    labels = pd.DataFrame({"y": np.where(draw.random(1000) < 0.1, "1", "0")})
    folds = seeded_folds(documents, labels, 5)
    assert folds.groupby(documents["cluster"]).nunique().max() == 1
    assert np.ptp(folds.value_counts()) <= 5
    assert np.ptp((labels["y"] == "1").groupby(folds).sum()) <= 2


def test_given_folds_go_by_number_and_a_wrong_count_is_refused():
    documents, cells = pd.DataFrame({"origin": list("abcd")}), pd.Series(["10", 2.0, "1", "2"], name="k")
    assert given_folds(documents, cells, 3).tolist() == [2, 1, 0, 1]
    with pytest.raises(InputError, match="has 3 different values"):
        given_folds(documents, cells, 5)


@pytest.mark.slow
def test_a_study_with_folds_a_context_and_a_learned_head(cli, tmp_path):
    table = comments(150).assign(parent="Who is the mayor?", thread=np.arange(150) // 3)
    table.head(30).to_csv(tmp_path / "more.csv")
    corpus = {
        "path": "comments.csv",
        "text": "body",
        "labels": ["toxic"],
        "id": "key",
        "context": "parent",
        "cluster": "thread",
    }
    arms = {
        "linear": {"method": "frozen", "components": 4},
        "pooled": {"method": "frozen", "head": "attention", "epochs": 2},
    }
    study = write_study(
        tmp_path,
        table,
        corpus=corpus,
        arms=arms,
        folds=3,
        evaluate={"more": {"path": "more.csv"}},
        explain={"documents": 9},
    )
    plan = cli("plan", study, "--home", tmp_path / "home").out
    run = run_study(study, home=tmp_path / "home", device="cpu")

    on_disk = sum(path.stat().st_size for path in tmp_path.glob("home/artefacts/*/states-*")) / 1e3
    assert float(plan.split(" and ")[-1].removesuffix(" kB of token states\n")) == pytest.approx(on_disk, rel=0.15)
    assert "token_states" not in cli("plan", study, "--arm", "linear", "--home", tmp_path / "new").out
    rows = run.sql("SELECT p.*, f.fold AS own FROM predictions AS p JOIN folds AS f USING (doc_id)")
    tested = rows[rows["split"] == "test"]
    assert (tested["fold"] == tested["own"]).all()
    assert tested.groupby("arm")["doc_id"].agg(["size", "nunique"]).eq(150).all(axis=None)
    assert (
        rows.loc[rows["split"] == "validation", "own"] == (rows["fold"][rows["split"] == "validation"] + 1) % 3
    ).all()
    by_fold = tested.groupby(["arm", "fold"])["score"]
    ranked = tested.assign(rank=(by_fold.rank() - 0.5) / by_fold.transform("size"))
    aurocs = ranked.groupby("arm").apply(lambda own: roc_auc_score(own["truth"], own["rank"]))
    found = run.sql("FROM comparisons WHERE metric = 'auroc'").set_index("split")
    assert found["delta"]["test"] == pytest.approx(aurocs["pooled"] - aurocs["linear"])
    assert found["n_seeds"].to_dict() == {"test": 1, "more": 3}
    assert run.sql("SELECT count(DISTINCT model_id) FROM faithfulness WHERE value IS NOT NULL").iloc[0, 0] == 6
    assert run.sql("FROM attributions WHERE term = 'who'").empty
    assert run.sql("SELECT max(abs(residual)) FROM explanations").iloc[0, 0] < 1e-4

    own = tested[(tested["arm"] == "pooled") & (tested["fold"] == 2)].merge(table, left_on="doc_id", right_on="key")
    classifier = load_classifier("comments", "pooled", fold=2, home=tmp_path / "home")
    np.testing.assert_allclose(classifier.score(own["body"], own["parent"])["toxic"], own["score"], atol=1e-4)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_study_makes_a_graph(name):
    study = load_study(name)
    assert {node.place.arm for node in steps_of(study) if node.is_model} == set(study.arms)


@needs_data
def test_rpmod_has_its_published_split_and_folds(tmp_path):
    sizes = corpus_of("rpmod", "rpmod", tmp_path).sizes()
    assert (sizes["test"], sizes["train"] + sizes["validation"]) == (2856, 11_426)
    folds = corpus_of("rpmod", "rpmod", tmp_path, folds={"count": 10, "column": "ten_folds"}).documents["fold"]
    assert folds.tolist() == pd.read_csv(DATA / "rpmod" / "RP-Mod-folds.csv")["ten_folds"].tolist()


@needs_data
def test_omp_has_its_three_tasks(tmp_path):
    everything = corpus_of("omp-hate", "omp", tmp_path, corpus={"source": "omp"})
    assert (len(everything.labels), (everything.labels["value"] == "1").sum()) == (3599, 552)
    hate = corpus_of("omp-hate", "omp", tmp_path)
    assert (hate.labels["value"] == "1").sum() == 552 < len(hate.labels) < 3599
    assert not hate.documents["text"].str.contains("<[a-z]+>").any()
    moderation = corpus_of("omp-moderation", "omp", tmp_path)
    assert moderation.labels["value"].value_counts().tolist() == [1733, 1733]
    assert moderation.documents.groupby("cluster")["fold"].nunique().max() == 1
    assert 0.2 < (moderation.documents["context"] != "").mean() < 0.8


def test_omp_is_unpacked_from_its_download(tmp_path):
    (tmp_path / "inner").write_text("database")
    with tarfile.open(tmp_path / "corpus.tar.bz2", "w:bz2") as archive:
        archive.add(tmp_path / "inner", SOURCES["omp"].member)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = replace(
            SOURCES["omp"],
            downloads={"corpus.sqlite3": (f"http://127.0.0.1:{server.server_port}/corpus.tar.bz2", None)},
        )
        files = source_files(source, None, tmp_path / "downloads" / "omp")
        server.shutdown()
    assert files["corpus.sqlite3"].read_text() == "database"
    assert source_files(source, None, tmp_path / "downloads" / "omp_hate") == files
    with pytest.raises(InputError, match="not the One Million Posts database"):
        source.read(files)
