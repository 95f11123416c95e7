"""`precision: int8`, from a study file to a loaded classifier."""

import numpy as np
import pytest

from haspi_assets import load_classifier, load_study
from haspi_assets.encoding.batching import Runtime
from haspi_assets.errors import InputError
from haspi_assets.models.opening import open_classifier
from haspi_assets.pipeline.assets.planning import preflight
from haspi_assets_tests.support import (
    TINY,
    built_cell,
    comments,
    explained,
    planner_of,
    random_classifier,
    sql,
    write_study,
)

TABLE = comments(80)
TEXTS = ["She is kind", "The mayor is stupid and cruel on day 4"]


@pytest.mark.parametrize(
    "arm", [{"head": "mean"}, pytest.param({"head": "attention", "epochs": 1}, marks=pytest.mark.slow)]
)
def test_cached_predictions_and_exact_attributions_are_those_of_the_opened_model(arm, encoders, tmp_path):
    arms = {"one": {"method": "frozen", **arm}}
    planner = planner_of(write_study(tmp_path, TABLE, arms=arms, groups={}, precision="int8"))
    rows = built_cell(planner, "one/predictions").table("predictions").query("label == 'toxic'")
    texts, folder = TABLE.set_index("key")["body"][rows["doc_id"]].tolist(), built_cell(planner, "one/head").folder
    model, plain = (open_classifier(folder, encoders["bert"], Runtime("cpu", name, 20)) for name in ("int8", "fp32"))
    scores = model.score(model.tokeniser(texts))[:, 0]
    np.testing.assert_allclose(scores, rows["score"], atol=1e-4)
    assert abs(plain.score(plain.tokeniser(texts))[:, 0] - scores).max() > 1e-4
    totals = [one.values[:, 0].sum() + one.base_value[0] for one in explained("exact", model, texts)]
    np.testing.assert_allclose(totals, rows["score"], atol=1e-4)


def test_gradients_are_the_fp32_encoders_and_their_error_is_measured_against_int8s_scores(encoders, tmp_path):
    plain = random_classifier(encoders["bert"], tmp_path)
    model = open_classifier(tmp_path, encoders["bert"], Runtime(precision="int8"))
    scores = model.score(model.tokeniser(TEXTS))
    paths, expected = (explained("integrated_gradients", each, TEXTS, steps=8) for each in (model, plain))
    for path, in_fp32, score in zip(paths, expected, scores, strict=True):
        np.testing.assert_allclose(path.values, in_fp32.values, atol=1e-6)
        np.testing.assert_allclose(
            path.values.sum(axis=0) + path.base_value + path.completeness_error, score, atol=1e-5
        )
    [rough] = explained("integrated_gradients", model, TEXTS[1:], steps=1)
    assert "int8's rounding" in rough.instability
    totals = [one.values.sum(axis=0) + one.base_value for one in explained("kernel_shap", model, TEXTS, coalitions=64)]
    np.testing.assert_allclose(totals, scores, atol=1e-5)


@pytest.mark.parametrize(
    "arm",
    [
        {"method": "finetune"},
        {"method": "frozen", "head": "iq_learn"},
        {"method": "pretrained", "model": TINY},
    ],
)
def test_an_arm_that_would_not_run_in_int8_is_refused_by_name(arm, tmp_path):
    with pytest.raises(InputError, match=r"arms\.other cannot run in `precision: int8`"):
        load_study(write_study(tmp_path, TABLE, arms={"other": arm}, precision="int8"))


def test_its_features_are_not_taken_for_fp32s(tmp_path):
    def fingerprint(precision):
        planner = planner_of(write_study(tmp_path, TABLE, precision=precision))
        [features] = (cell for cell in planner.cells if cell.step.name.endswith("features"))
        return planner.fingerprint(features)

    assert fingerprint("auto") == fingerprint("fp32") != fingerprint("int8")


def test_an_encoder_of_another_family_is_refused_before_anything_is_built(encoders, tmp_path):
    planner = planner_of(write_study(tmp_path, TABLE, encoders=[str(encoders["gpt2"])], precision="int8"))
    with pytest.raises(InputError, match="does not support this gpt2 model"):
        preflight(planner)


@pytest.mark.slow
def test_a_run_its_loaded_model_and_its_export_agree(cli, tmp_path):
    home, out = tmp_path / "home", tmp_path / "out"
    study = write_study(tmp_path, TABLE, precision="int8")
    assert cli("run", study, "--home", home).status == 0
    assert cli("export", "comments", "--home", home, "--out", out).status == 0
    rows = sql(home, "FROM predictions WHERE label = 'toxic'")
    texts = TABLE.set_index("key")["body"][rows["doc_id"]].tolist()
    for model in (load_classifier("comments", home=home), load_classifier(out)):
        np.testing.assert_allclose(model.score(texts)["toxic"], rows["score"], atol=1e-4)
