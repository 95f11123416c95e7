import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

from haspi_assets.errors import InputError
from haspi_assets.models.pretrained import activation_of
from haspi_assets.pipeline.steps.arms.pretrained import check_activation
from haspi_assets.study_file.arms.pretrained import PretrainedArm
from haspi_assets_tests.encoding.test_families import one_at_a_time, save
from haspi_assets_tests.support import comments, sql, write_study


def test_the_key_decides_the_scores_and_without_it_labels_that_occur_together_warn(cli, tmp_path):
    tokeniser = save(
        tmp_path / "model", "bert", hf.AutoModelForSequenceClassification, id2label={0: "toxic", 1: "rare"}
    )
    table = comments(40).assign(body=[f"w{number + 5} w{number + 50}" for number in range(40)])
    arm = {"method": "pretrained", "model": "./model"}
    arms = {"unsaid": arm, "sigmoid": arm | {"activation": "sigmoid"}}
    assert cli("run", write_study(tmp_path, table, arms=arms, groups={}), "--home", tmp_path / "home").status == 0

    model = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    tested = table[table["part"] == "test"].sort_values("key")
    logits = torch.cat([output.logits for output in one_at_a_time(model, tokeniser(tested["body"].tolist()))])
    scores = sql(tmp_path / "home", "FROM predictions WHERE split = 'test' AND label = 'rare' ORDER BY doc_id")
    for name, expected in {"unsaid": logits.softmax(dim=1), "sigmoid": logits.sigmoid()}.items():
        np.testing.assert_allclose(scores.loc[scores["arm"] == name, "score"], expected[:, 1], atol=1e-5)
    [failed] = sql(tmp_path / "home", "FROM checks WHERE check_name = 'activation' AND NOT passed").to_dict("records")
    assert (failed["severity"], "unsaid" in str(failed)) == ("warn", True)
    assert "toxic and rare occur together in 1 of 10" in failed["detail"]
    assert "`activation: sigmoid`" in failed["detail"]


@pytest.mark.slow
def test_a_regression_on_another_scale_needs_its_threshold(cli, tmp_path):
    save(tmp_path / "model", "bert", hf.AutoModelForSequenceClassification, num_labels=1, problem_type="regression")
    model = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    model.classifier.bias.data += 30
    model.save_pretrained(tmp_path / "model")

    def run(**keys):
        arms = {"stars": {"method": "pretrained", "model": "./model", "positive": {"toxic": 0}, **keys}}
        return cli("run", write_study(tmp_path, comments(40), arms=arms, groups={}), "--home", tmp_path / "home")

    assert "lies from 0 to 1" in run(threshold=30, activation="sigmoid").err
    assert "0.5 may not be their cut. Give their `threshold`" in run().err
    assert run(threshold=30).status == 0
    assert sql(tmp_path / "home", "FROM predictions WHERE label = 'toxic'")["score"].between(20, 40).all()


@pytest.mark.parametrize(
    ("rivals", "passed"),
    [
        ({"a": [0], "b": [1]}, False),
        ({"a": [0], "c": [1]}, True),  # never known to be together
        ({"a": [0, 1], "b": [1]}, True),  # one is a kind of the other
        ({"a": [1]}, True),
    ],
)
def test_only_labels_that_the_softmax_sets_against_each_other_count(rivals, passed):
    truth = pd.DataFrame(
        {"a": [True, True, False], "b": [True, False, False], "c": [None, False, True]}, dtype="boolean"
    )
    assert check_activation(truth, rivals)["passed"] is passed


def test_the_key_overrides_the_configuration():
    independent = hf.BertConfig(problem_type="multi_label_classification")
    assert [activation_of(independent, given) for given in (None, "softmax")] == ["sigmoid", "softmax"]
    with pytest.raises(InputError, match="one output"):
        activation_of(hf.BertConfig(num_labels=1), "softmax")


def test_the_key_is_in_the_fingerprint_only_when_given():
    assert "activation" not in PretrainedArm(method="pretrained", model="m").fingerprinted()
    assert (
        PretrainedArm(method="pretrained", model="m", activation="softmax").fingerprinted()["activation"] == "softmax"
    )
