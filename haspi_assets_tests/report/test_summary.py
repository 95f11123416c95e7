"""What the first screen decides, in the terminal and on the page."""

import json
import re

import numpy as np
import pytest
from rich.cells import cell_len

from haspi_assets import audit, run_study
from haspi_assets_tests.report.conftest import AWKWARD, posts

FRAME = posts(["north", "middle", "south"], 400)
SMALL = FRAME.assign(who=np.where(FRAME.index < 8, "tiny", FRAME["who"]))


def summary(frame, tmp_path, **options):
    result = audit(frame, truth="toxic", **{"groups": "who"} | options)
    return " ".join(json.loads(result.report(tmp_path / "r.json").read_bytes())["summary"].values())


@pytest.mark.parametrize(
    ("frame", "options", "said"),
    [
        (FRAME, {"predicted": "live"}, "has more false alarms for “north” and more misses for “south” than for"),
        (FRAME, {"predicted": "live"}, "Have an engineer read the false alarms for “north”"),
        (FRAME, {"predicted": ["live", "fixed"]}, "Switch to ‘fixed’"),
        (FRAME, {"predicted": "live", "require": "auroc>=0.6"}, "The requirement holds. The model has more"),
        (FRAME, {"predicted": "live", "require": "fpr_gap<=0.2"}, "Do not release: the requirement is broken. Hold"),
        (FRAME, {"predicted": "fixed", "require": "fpr_gap<=0.2"}, "The requirement holds. The model"),
        (FRAME.assign(coin=FRAME.index % 2), {"predicted": ["live", "coin", "fixed"]}, "Switch to ‘fixed’"),
        (
            FRAME.assign(slice=FRAME["who"]),
            {"predicted": "live", "groups": "slice"},
            "has more false alarms for “north”",
        ),
        (FRAME, {"predicted": "live", "require": "tpr_gap<=0.5"}, "Have an engineer read the misses for “south”"),
        (FRAME, {"predicted": "live", "require": "auroc>=0.99"}, "Hold the release. Fix the worst row"),
        (FRAME[::20], {"predicted": "fixed"}, "could not be tested on any group."),
        (
            SMALL,
            {"predicted": "fixed"},
            "1 group could not be fully tested and may have any gap. Do not call it fair yet. Add about",
        ),
        (SMALL, {"predicted": "fixed", "require": "no_finding=harmed"}, "requirement could not be checked. Hold"),
    ],
)
def test_the_headline_and_the_next_step(frame, options, said, tmp_path):
    assert said in summary(frame, tmp_path, **options)


def test_a_named_group_to_compare_with_is_named_also_where_it_is_the_one_that_does_worse(tmp_path):
    frame = FRAME[FRAME["who"] != "south"]
    given = {"method": "scores", "path": frame, "scores": {"toxic": "live"}, "threshold": 0.5}
    study = {"name": "s", "corpus": {"path": frame, "labels": ["toxic"]}, "arms": {"live": given}}
    for against, headline in {
        "middle": "has more false alarms for “north”",
        "north": "has fewer false alarms for “middle”",
    }.items():
        page = run_study(study | {"groups": {"who": {"column": "who", "against": against}}}, home=tmp_path).report
        first = re.sub("<.*?>", "", re.search("<header.*</header>", page.read_text(encoding="utf-8"), re.DOTALL)[0])
        assert headline in first
        assert re.search(
            r"“north”[^:]*: wrongly flagged as toxic 7\d% of the time, against [\d.]+% for “middle”", first
        )


def test_the_first_screen_names_the_class_gives_gaps_in_points_and_says_what_a_warning_is(tmp_path):
    frame = FRAME.assign(gold=np.where(FRAME["toxic"], "rude", "fine"), who=FRAME["who"].mask(FRAME.index < 5, "?"))
    options = {"positive": "rude", "negative": "fine", "unknown_group": "?", "require": "fpr_gap<=0.2"}
    with pytest.warns(UserWarning, match="unknown group"):
        result = audit(frame, truth="gold", predicted="live", groups="who", **options)
    page = result.report(tmp_path / "r.html").read_text(encoding="utf-8").partition("</header>")[0]
    for said in ("wrongly flagged as rude", "at most 0.2 (20 points)", "5 rows have an unknown group"):
        assert said in page
    assert "5 rows have" not in result.report(tmp_path / "r.md", texts=False).read_text(encoding="utf-8")


def test_a_fix_is_given_in_the_rate_of_the_harm_that_it_is_for(tmp_path):
    result = audit(FRAME, truth="toxic", predicted=["live", "fixed"], groups="who")
    harmless = FRAME[(FRAME["who"] == "north") & ~FRAME["toxic"]]
    said = re.search(r"“north” fall from (\d+)% to ([\d.]+)%", result.report(tmp_path / "r.html").read_text())
    expected = [100 * harmless[model].ge(0.5).mean() for model in ("live", "fixed")]
    assert list(map(float, said.groups())) == pytest.approx(expected, abs=0.5)


def test_the_worst_row_is_the_furthest_from_its_limit(tmp_path):
    require = {"metric": "f1", "min": 0.8, "max": 0.85}
    result = audit(
        FRAME.assign(coin=FRAME.index % 2),
        truth="toxic",
        predicted=["fixed", "live", "coin"],
        groups="who",
        require=require,
    )
    assert "Worst: ‘coin’" in result.report(tmp_path / "r.md").read_text(encoding="utf-8")


def test_where_there_is_nothing_to_find_the_headline_claims_no_more_than_the_findings(tmp_path):
    claims = []
    for seed in range(20):
        result = audit(posts("abcdef", 80, seed), truth="toxic", predicted="fixed", groups="who")
        claims.append("The model has more" in result._repr_html_())
        assert claims[-1] == result.findings["kind"].eq("harmed").any()
    assert sum(claims) <= 2


def test_a_run_ends_on_one_plain_screen_with_the_broken_requirements_first(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = posts(AWKWARD, 80)
    frame.assign(live=np.where(frame["who"].isin(AWKWARD[-5:]) & ~frame["toxic"], 0.9, frame["live"])).to_csv("p.csv")
    options = "--truth", "toxic", "--predicted", "live", "--predicted", "fixed", "--group", "who"
    finished = cli("audit", "p.csv", *options, "--require", "fpr_gap<=0.2", "--require", "no_finding=harmed")
    screen = finished.out[finished.out.index("Do not release") :].splitlines()
    assert (finished.status, "\x1b" in finished.out + finished.err) == (3, False)
    assert len(screen) < 24
    assert max(map(cell_len, screen)) <= 80
    titles = [line.split(" (")[0].split(":")[0] for line in screen if line[:1].isalpha()]
    assert titles[titles.index("Overall") + 1 :][:3] == ["Broken requirements", "Who is harmed", "Did a change help?"]
    assert screen[-2] == "Open: haspi-home/reports/p-audit.html"
    assert "_" not in finished.out[finished.out.index("Accuracy") : finished.out.index("To quote")]
