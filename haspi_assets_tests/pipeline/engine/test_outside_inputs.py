"""Results go stale with what shapes them, also where that is no setting and no weight."""

import re
import tomllib
from datetime import datetime

import pytest
import transformers as hf

from haspi_assets import InputError, load_classifier, run_study
from haspi_assets.encoding import families
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.texts.prompts import Framing, Prompts
from haspi_assets.pipeline.assets.reruns import look
from haspi_assets_tests.encoding.test_families import save
from haspi_assets_tests.support import ROOT, comments, planned, write_study
from warehouse.home import Home

CORPUS = {"path": "comments.csv", "text": "body", "labels": ["toxic"], "split": "part"}


def study_of(folder, arm):
    table = comments(80).assign(body=[f"w{5 + row} w{6 + row % 2}" for row in range(80)])
    return write_study(folder, table, corpus=CORPUS, groups={}, arms={"one": arm}, explain={"documents": 1})


@pytest.mark.parametrize(
    ("family", "states", "head"),
    [
        *((family, False, False) for family in ("bert", "roberta", "t5", "gpt2", "llama")),
        *((family, True, False) for family in ("mixtral", "jamba", "convbert", "fnet", "mobilebert", "nllb-moe")),
        ("xlnet", False, True),
    ],
)
def test_the_families_that_format_1_got_wrong(family, states, head):
    written = hf.AutoConfig.for_model(family).to_dict() | {"pad_token_id": None}
    assert (families.was_misread(written), families.head_was_misread(written)) == (states, head)
    assert families.head_was_misread(written | {"pad_token_id": 2}) == (
        family in ("gpt2", "llama", "mixtral", "jamba", "xlnet")
    )


@pytest.mark.slow
@pytest.mark.parametrize(("family", "is_stale"), [("bert", False), ("mixtral", True), ("phi3", True)])
def test_scores_from_before_a_correction_are_stale(cli, tmp_path, monkeypatch, family, is_stale):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "model", family)
    study = study_of(tmp_path, {"method": "frozen", "encoders": ["./model"], "components": 4})
    with monkeypatch.context() as earlier:
        earlier.setattr("haspi_assets.pipeline.steps.encoder.EncoderSource.outside", lambda *arguments: {})
        run_study(study)
    plan = cli("plan", study).out
    assert ({"model/features", "model/one/head", "model/one/predictions"} <= planned(plan)) == is_stale
    assert ("a correction for this family" in plan, "0 to build" in plan[:11]) == (is_stale, not is_stale)


@pytest.mark.slow
def test_a_chat_template_is_part_of_a_prompted_arm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(folder := tmp_path / "model", "llama", hf.AutoModelForCausalLM)
    (folder / "chat_template.jinja").write_text("w90 {{ messages[0].content }} w91 ")
    study = study_of(
        tmp_path,
        {
            "method": "prompted",
            "model": "./model",
            "prompt": "{text}",
            "answers": {"toxic": ["w8", "w9"]},
            "min_answer_share": 0,
        },
    )
    scores = "SELECT score FROM predictions ORDER BY doc_id"
    before = run_study(study).sql(scores)
    (folder / "chat_template.jinja").write_text("w92 {{ messages[0].content }} w93 ")
    assert [finding.reason for finding in look(Home.at())] == ["the chat template of ./model changed"]
    with pytest.raises(InputError, match=r"chat template .* has changed"):
        load_classifier("comments")
    assert not (run := run_study(study)).sql(scores).equals(before)
    assert set(run.sql("FROM changes")["cause"]) == {"encoder"}


def test_todays_date_enters_no_prompt(tmp_path):
    save(tmp_path, "llama", hf.AutoModelForCausalLM)
    (tmp_path / "chat_template.jinja").write_text("w{{ strftime_now('%y') }} {{ messages[0].content }}")
    prompts = Prompts(load_tokeniser(tmp_path), Framing(), has_encoder=False)
    assert prompts.input_ids("{text}", "w50", 20) == [24, 50] != [datetime.now().year % 100, 50]


def test_dagsters_private_modules_are_used_under_a_cap_on_its_minor_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [(major, minor)] = re.findall(r"^dagster==(\d+)\.(\d+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert f"dagster>={major}.{minor},<{major}.{int(minor) + 1}" in project["dependencies"]
