import io
import json
import shutil
import zipfile

import pandas as pd
import pytest

from haspi_assets.pipeline.bundles.portable import Portable
from haspi_assets_tests.support import comments, copy_encoder, sql, swap_weights, write_study

OWN = "def score(texts):\n    return [[0.9 * ('cruel' in text) + len(text) / 1000, 0.1] for text in texts]\n"


def contents(path):
    with zipfile.ZipFile(path) as zipped:
        stored = {name: zipped.read(name) for name in zipped.namelist()}
    return {
        name: pd.read_parquet(io.BytesIO(own)).to_csv() if name.endswith("parquet") else own.decode()
        for name, own in stored.items()
    }


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out := path.with_name("changed.zip"), "w") as new:
        for own in old.namelist():
            new.writestr(own, change(old.read(own)) if own == name else old.read(own))
    return out


@pytest.mark.slow
def test_another_home_gets_the_same_tables_from_a_bundle_and_the_same_data(cli, tmp_path, monkeypatch, encoders):
    (theirs := tmp_path / "private_folder").mkdir()
    (theirs / "mine.py").write_text(OWN)
    monkeypatch.chdir(theirs)
    bundle = tmp_path / "new" / "b.zip"
    arms = {"linear": {"method": "frozen"}, "own": {"method": "python", "function": "mine.py:score"}}
    write_study(theirs, arms=arms, counterfactuals={"gender": "gender"}, explain={"documents": 4})
    assert cli("run", "study.yaml", "--encoder", copy_encoder(encoders, theirs)).status == 0
    assert "To be passed on apart: comments.csv, encoder" in cli("bundle", "comments", "--out", bundle).out
    held = contents(bundle)
    assert {"study.yaml", "code/mine.py", "tables/findings.parquet", "tables/predictions.parquet"} <= set(held)
    assert json.loads(held["bundle.json"])["packages"]["pandas"] == pd.__version__
    for private in ("private_folder", "on day", "alert(1)</script> is"):
        assert not [name for name, own in held.items() if private in own]

    (data := tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    repeat = "repeat", bundle, "--home", "second", "--data-dir", data
    assert "--trust-code" in cli(*repeat).err
    assert "needs comments.csv" in cli(*repeat, "--trust-code").err
    comments(244).to_csv(data / "comments.csv", index=False)
    assert (refused := cli(*repeat, "--trust-code")).status == 2
    assert "is not the data that the bundle was made from" in refused.err
    shutil.copy(theirs / "comments.csv", data / "renamed.csv")
    swap_weights(copy_encoder(encoders, data), 1)
    assert "is not the model" in cli(*repeat, "--trust-code").err
    shutil.copytree(theirs / "encoder", data / "encoder", dirs_exist_ok=True)
    assert "tables are the same as the bundle's" in (same := cli(*repeat, "--trust-code")).out, same.err
    scores = "SELECT arm, doc_id, label, score FROM predictions ORDER BY ALL"
    pd.testing.assert_frame_equal(sql("second", scores), sql(theirs / "haspi-home", scores))

    edited = rewritten(bundle, "code/mine.py", lambda code: code.replace(b"1000", b"999"))
    shutil.rmtree(tmp_path / "second" / "studies")
    assert (other := cli("repeat", edited, *repeat[2:], "--trust-code")).status == 1
    assert "predictions (score by up to" in other.err
    (theirs / "mine.py").write_text(OWN + "# edited\n")
    assert "has changed" in cli("bundle", "comments", "--out", bundle, "--home", theirs / "haspi-home").err


def test_a_bundle_with_its_data_needs_nothing_else_and_a_bad_one_is_refused(cli, workspace):
    assert cli("run", "study.yaml").status == 0
    bundle = workspace / "all.zip"
    assert cli("bundle", "comments", "--out", bundle, "--with-data").status == 0
    assert "on day" in contents(bundle)["tables/documents.parquet"]
    assert "has a study comments already" in cli("repeat", bundle).err
    shutil.rmtree(workspace / "home" / "studies")
    (workspace / "comments.csv").unlink()
    assert "tables are the same" in cli("repeat", bundle).out
    for change, message in {
        b'"format": 99': "Upgrade",
        b'"format": 2, "models": ["../x"], "data": {}}//': "not a whole",
    }.items():
        changed = rewritten(bundle, "bundle.json", lambda own, change=change: own.replace(b'"format": 2', change))
        assert message in cli("repeat", changed).err
    outside = rewritten(bundle, "bundle.json", lambda own: own.replace(b'"data/', b'"../../data/'))
    assert "lies outside it" in cli("repeat", outside).err
    lacking = rewritten(bundle, "bundle.json", lambda own: own.replace(b'"findings"', b'"gone"'))
    assert "not a whole bundle" in cli("repeat", lacking).err
    assert "haspi-assets repeat" in cli("run", bundle).err


@pytest.mark.slow
def test_a_bundle_replaces_no_other_file_and_holds_no_partly_built_arm(cli, workspace):
    arms = {"linear": {"method": "frozen"}, "pooled": {"method": "frozen", "head": "attention", "epochs": 1}}
    write_study(workspace, arms=arms, seeds=[1], explain={"documents": 2})
    assert cli("run", "study.yaml").status == 0
    data = (workspace / "comments.csv").read_bytes()
    assert "is not a bundle" in cli("bundle", "comments", "--out", "comments.csv").err
    assert (workspace / "comments.csv").read_bytes() == data
    assert [cli("bundle", "comments", "--out", "b.zip").status for _ in range(2)] == [0, 0]
    assert cli("run", "study.yaml", "--arm", "linear", "--set", "seeds=[1,2]").status == 0
    assert "with --arm pooled first" in cli("bundle", "comments", "--out", "b.zip").err


def test_texts_that_serve_as_ids_are_not_handed_over(cli, workspace):
    assert cli("run", "study.yaml", "--set", "corpus.id=BODY").status == 0
    assert "Pass --with-data" in cli("bundle", "comments", "--out", "b.zip").err


@pytest.mark.parametrize(
    ("arm", "key"),
    [
        ({"url": "http://127.0.0.1/score?key=hunter2"}, "url"),
        ({"headers": {"X-Own": "hunter2"}}, "headers.X-Own"),
        ({"request": {"input": "{text}", "client": {"apiKey": "hunter2"}}}, "request.client.apiKey"),
        ({"request": {"auth": {"value": "hunter2"}, "max_tokens": 5}}, "request.auth.value"),
        ({"request": {"access_tokens": ["hunter2"]}}, "request.access_tokens.0"),
        ({"request": {"pwd": 1234}}, "request.pwd"),
        ({"options": {"lexicon": "/home/hunter2/words.txt"}}, "options.lexicon"),
    ],
)
def test_what_may_be_secret_is_left_out_and_named(arm, key):
    portable = Portable.of({"corpus": {"source": "demo"}, "arms": {"own": arm}}, [])
    assert "hunter2" not in str(portable.settings)
    assert portable.withheld == [f"arms.own.{key}"]
