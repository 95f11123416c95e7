"""Studies that read whole documents, explain them by unit, and judge explainers without masks."""

import numpy as np
import pandas as pd
import pytest

from haspi_assets import run_study
from haspi_assets_tests.support import DATA, TINY, comments, example, needs_data, write_study

FILLER = "The court met on Monday. It heard both sides at length.\n\n"


@pytest.mark.slow
def test_windows_find_the_last_word_and_a_users_explainer_takes_every_test(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = comments(200).iloc[5:]
    (tmp_path / "leave_out.py").write_text(example("own-methods.md", "leave_out.py"))
    explain = {"explainers": ["leave_out.py:explainer", "occlusion"], "documents": 6, "unit": "sentence"}
    study = write_study(tmp_path, table.assign(body=FILLER + table["body"] + "."), max_length=12, explain=explain)
    short = cli("run", study, "--set", "explain.explainers=[exact]").out
    assert "% of the words." in short and "Warning, words_read" in short
    run = run_study(study, settings={"truncation": "windows", "explain.retrain": {"top_fraction": 0.4}})
    assert (
        run.sql("FROM performance WHERE split = 'test' AND label = 'toxic' AND metric = 'auroc'")["value"].item() > 0.9
    )
    assert run.sql("SELECT bool_and(n_words = n_words_read AND NOT truncated) FROM truncation").iloc[0, 0]
    for table_name, keys in {
        "unit_attributions": ["doc_id", "label", "unit_text"],
        "faithfulness": ["removal", "metric", "top_fraction"],
    }.items():
        rows = run.sql(f"FROM {table_name}").loc[lambda own: own.get("axis", pd.Series(index=own.index)).isna()]
        both = rows.pivot(index=keys, columns="explainer", values="value").dropna(subset="occlusion")
        np.testing.assert_allclose(both["leave_out.py:explainer"], both["occlusion"], atol=1e-4)
    retrained = run.sql("FROM retraining WHERE label = 'toxic'").set_index("explainer")
    assert set(retrained.index) == {"exact", "occlusion", "leave_out.py:explainer"}
    assert (retrained["ci_low"] <= retrained["delta"]).all() and (retrained["whole_value"] > 0.9).all()
    shown = cli("explain", "comments", "--document", "c7", "--explainer", "leave_out.py:explainer").out
    assert "It heard both sides at length." in shown and "on day 7." in shown
    assert "no document 'c0'" in cli("explain", "comments", "--document", "c0").err
    (tmp_path / "leave_out.py").write_text("def explainer(units, score, generator):\n    return [1 / 0]\n")
    assert "leave_out.py, line 2: ZeroDivisionError" in cli("run", "comments").err


@pytest.mark.slow
def test_retraining_tells_a_true_ranking_from_a_useless_one(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def true(units, score, generator):\n    return [float(at == len(units) - 4) for at in range(len(units))]\n"
        "def useless(units, score, generator):\n    return generator.random(len(units))\n"
    )
    explain = {"explainers": ["mine.py:true", "mine.py:useless"], "documents": 2, "unit": "word", "retrain": True}
    run = run_study(write_study(tmp_path, comments(400).iloc[5:], explain=explain), home=tmp_path / "home")
    rows = run.sql("FROM retraining WHERE label = 'toxic'").set_index("explainer")
    assert rows["ci_high"]["mine.py:true"] < 0 and rows["value"]["mine.py:true"] < 0.7
    assert rows["ci_low"]["mine.py:useless"] < 0 < rows["ci_high"]["mine.py:useless"]


@needs_data
@pytest.mark.slow
def test_a_judgment_is_explained_by_paragraph_from_its_first_word_to_its_last(cli, tmp_path):
    study = {
        "name": "whole",
        "corpus": {"source": "ecthr_a", "data_dir": DATA / "ecthr-sample", "limit": 20},
        "encoders": [TINY],
        "max_length": 128,
        "truncation": "windows",
        "arms": {"linear": {"method": "frozen"}, "pooled": {"method": "frozen", "head": "attention", "epochs": 1}},
        "explain": {"explainers": ["kernel_shap"], "documents": 1, "unit": "paragraph", "coalitions": 32},
    }
    run = run_study(study, home=tmp_path)
    rows = run.sql(
        "FROM unit_attributions WHERE arm = 'pooled' AND explainer = 'kernel_shap' AND label = '8' ORDER BY unit_index"
    )
    number = int(rows["doc_id"][0].removeprefix("test-"))
    paragraphs = pd.read_parquet(DATA / "ecthr-sample" / "test-00000-of-00001.parquet")["text"][number - 1]
    assert rows["unit_text"].tolist() == [own.strip() for own in paragraphs]
    assert run.sql("SELECT max(abs(residual)) FROM explanations").iloc[0, 0] < 1e-3
    shown = cli("explain", "whole", "--document", rows["doc_id"][0], "--home", tmp_path).out
    assert paragraphs[0][:20] in shown and paragraphs[-1].strip()[-10:] in shown and "did not read" not in shown
