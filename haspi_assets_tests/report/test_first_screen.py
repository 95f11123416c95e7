"""The first screen's three states, and what it advises about a second model. All data is synthetic."""

import json
import re

import numpy as np
import pytest

from benchmarks.fixes import Scenario
from haspi_assets import InputError, audit
from haspi_assets_tests.auditing.test_fixes import frame_of

SIZES = {"negatives": (600, 4000)}
FIXED = frame_of(Scenario((1.3, 0), (0.25, 0), **SIZES, shifts_positives=False))
EQUAL = frame_of(Scenario((0, 0), (0, 0), negatives=(6000, 6000), positives=1))


def report(frame, tmp_path, **options):
    result = audit(frame, **{"truth": "y", "groups": "g", "predicted": ["old", "new"]} | options)
    whole = json.loads(result.report(tmp_path / "r.json").read_bytes())
    return whole["summary"], result.findings, whole


def test_clear_needs_narrow_intervals_and_few_rows_are_undecided(tmp_path):
    clear, *_ = report(EQUAL, tmp_path, predicted="old")
    assert (clear["status"], clear["next_step"]) == ("clear", "These groups call for no fix.")
    rates = [(EQUAL["old"] >= 0.5)[~EQUAL["y"]].mean(), (EQUAL["old"] < 0.5)[EQUAL["y"]].mean()]
    assert clear["overall"] == "{:.0%} false alarms and {:.0%} misses.".format(*rates)
    for seed in range(3):
        few, *_ = report(EQUAL.sample(400, random_state=seed), tmp_path, predicted="old")
        assert few["status"] == "undecided" and "could have been missed" in few["headline"]
        assert re.search(r"Add about [\d,]+ more labelled documents of", few["next_step"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["coin", "always", "never", "inverted"])
def test_a_weak_model_is_never_clear_or_recommended(tmp_path, model):
    coin = np.random.default_rng(0).random(len(EQUAL))
    frame = EQUAL.assign(coin=coin, always=1, never=0, inverted=1 - EQUAL["old"])
    summary, findings, _ = report(frame, tmp_path, predicted=model)
    assert (summary["status"], findings["kind"][0]) == ("undecided", "weak_model")
    assert "no better than chance" in summary["headline"]
    biased = frame.assign(old=frame["old"].mask((frame["g"] == "g0") & (coin > 0.6), 0.9))
    summary, findings, _ = report(biased, tmp_path, predicted=["old", model])
    assert summary["recommended"] == "" and f"Do not switch to ‘{model}’" in summary["next_step"]
    assert "fairer" not in set(findings["kind"])


def test_a_strict_threshold_on_good_scores_is_not_weak(tmp_path):
    _, findings, _ = report(EQUAL, tmp_path, predicted="old", threshold=0.86)
    assert "weak_model" not in set(findings["kind"])


def test_a_fix_is_recommended_though_a_smaller_harm_remains_and_the_headline_speaks_of_each_model(tmp_path):
    summary, findings, _ = report(FIXED, tmp_path)
    assert set(findings.loc[findings["kind"] == "harmed", "arm"]) == {"old", "new"}
    assert (summary["status"], summary["recommended"]) == ("harm", "new")
    assert summary["headline"] == (
        "‘old’ has more false alarms for “g0” than for others. ‘new’ is fairer, but has more false alarms for "
        "“g0” than for others."
    )
    gated, _, whole = report(FIXED, tmp_path, require="fpr_gap<=0.2")
    assert gated["headline"] == "Do not release ‘old’: the requirement is broken. ‘new’ keeps it."
    assert gated["next_step"].startswith("Hold ‘old’. Switch to ‘new’") and whole["requirements_hold"] is False
    assert report(FIXED, tmp_path, require="fpr_gap<=0.01")[0]["recommended"] == ""


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda scores, truth: scores**0.7, "false alarms for everyone rise"),
        (lambda scores, truth: scores.where(scores >= 0.5, np.where(truth, 0, scores)), "AUROC changes by −"),
    ],
)
def test_a_fairer_model_that_is_worse_for_everyone_is_a_trade_off(tmp_path, change, said):
    summary, findings, _ = report(FIXED.assign(new=change(FIXED["new"], FIXED["y"])), tmp_path)
    assert "fairer" in set(findings["kind"]) and summary["recommended"] == ""
    assert summary["next_step"].startswith("Weigh a trade-off") and said in summary["next_step"]


@pytest.mark.parametrize("require", ["fpr_gap<=0.1", "eod<=0.1"])
def test_a_failing_row_gives_both_rates_the_direction_and_the_interval(tmp_path, require):
    [gate] = report(FIXED, tmp_path, predicted="old", require=require)[2]["requirements"]
    reasons = {row["group_name"]: row["reason"] for row in gate["failing"]}
    interval = r"\(95% interval \d+ to \d+\)"
    assert re.search(rf"1\d% false alarms against 6\d% for the rest: 4\d points fewer {interval}", reasons["others"])
    assert re.search(rf"6\d% false alarms against 1\d% for the rest: 4\d points more {interval}", reasons["g0"])


def test_names_that_differ_only_in_their_middle_stay_different(tmp_path):
    frame = frame_of(Scenario((1.3, 1.3, 0), (0, 0, 0), negatives=(300, 300, 3000), shifts_positives=False))
    names = {group: f"{'a long name ' * 8}{group}{' that goes on' * 8}" for group in ("g0", "g1")}
    result = audit(frame.replace({"g": names}), truth="y", predicted="old", groups="g")
    harmed = result.report(tmp_path / "r.md").read_text(encoding="utf-8").partition("<details>")[0]
    leads = re.findall(r"\*\*(“a long.*?)\*\*", harmed)
    assert len(set(leads)) == len(leads) == 2 and max(map(len, leads)) < 90


def test_verdicts_without_scores_tell_a_better_model_from_a_moved_threshold(tmp_path):
    assert report(FIXED.assign(new=FIXED["y"]), tmp_path)[0]["recommended"] == "new"
    shifted = frame_of(Scenario((1.3, 0), (0.2, 0), **SIZES))
    verdicts = shifted.assign(old=shifted["old"] >= 0.5, new=shifted["new"] >= 0.5)
    assert "fairer" in set(report(verdicts, tmp_path)[1]["kind"])
    for cut in (0.3, 0.7):
        summary, findings, _ = report(verdicts.assign(new=shifted["old"] >= cut), tmp_path)
        assert summary["recommended"] == "" and "fairer" not in set(findings["kind"])


def test_a_model_that_brings_a_new_harm_is_not_recommended(tmp_path):
    frame = FIXED.assign(kind=np.where(FIXED.index % 9 == 0, "rare", "common"))
    frame["new"] = frame["new"].mask((frame["kind"] == "rare") & frame["y"] & (frame.index % 2 == 0), 0.49)
    summary, findings, _ = report(frame, tmp_path, slices=True, keep="kind")
    assert "fairer" in set(findings["kind"]) and summary["recommended"] == ""
    assert "has a new harm: more misses for documents where kind" in summary["next_step"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_constant_reference_is_not_defended_and_a_huge_weight_gives_a_report(tmp_path):
    summary, findings, _ = report(FIXED.assign(old=0), tmp_path)
    assert (
        "Do not switch" not in summary["next_step"] and findings["sentence"].str.contains("has no gaps to hold").any()
    )
    assert report(FIXED.assign(w=np.where(FIXED.index == 5, 1e11, 1)), tmp_path, weight="w")[0]["recommended"] == ""


def test_a_report_does_not_replace_the_audited_file_and_a_changed_name_is_told(tmp_path):
    FIXED.rename(columns={"new": "新模型"}).to_json(path := tmp_path / "t.json", orient="records")
    with pytest.warns(UserWarning, match="'新模型' is ‘model_2’"):
        result = audit(path, truth="y", predicted=["old", "新模型"], groups="g")
    with pytest.raises(InputError, match="is the table to audit"):
        result.report(path)
