"""One small study with interventions, requirements and hostile text, through to its views."""

import re

import pytest

from haspi_assets import load_classifier, run_study
from haspi_assets_tests.support import HOSTILE, comments, scalar, sql, write_study
from warehouse.query import example_queries

REQUIRE = [
    {"arm": "linear", "metric": "auroc", "label": "toxic", "min": 0.55},
    {"arm": "linear", "metric": "auroc", "label": "toxic", "min": 1.01},
    {"metric": "dpd", "group": "nobody", "max": 1},
    {"arm": "linear", "metric": "f1", "label": "rare", "min": 0},
    {"arm": "erased", "metric": "auroc", "label": "toxic", "no_worse_than_reference_by": 0.9},
    {"arm": "erased", "metric": "dpd", "axis": "team", "label": "toxic", "reliable_only": True, "max": 0.2},
    {
        "arm": "erased",
        "metric": "dpd",
        "axis": "team",
        "label": "toxic",
        "reliable_only": True,
        "max": 0.2,
        "interval": True,
    },
]


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Training labels blame `He`. Every text and the group's name are hostile."""
    folder, table = tmp_path_factory.mktemp("judged"), comments(480)
    blamed = table["body"].str.startswith("He")
    table["toxic"] |= blamed & (table["part"] != "test")
    table["team"] = blamed.map({True: HOSTILE[0], False: ""})
    # Without the running number, which would shift the scores from one split to the next.
    table["body"] = table["body"].str.replace(r"\d+$", lambda found: str(int(found[0]) // 2 % 20), regex=True)
    table["body"] += ' <img src=x onerror="alert(1)">'
    arms = {
        "linear": {"method": "frozen", "components": 16},
        "erased": {"method": "frozen", "components": 16, "intervention": "leace", "axis": "team"},
        "cuts": {"method": "frozen", "components": 16, "intervention": "group_thresholds", "axis": "team"},
        "weighted": {
            "method": "finetune",
            "epochs": 1,
            "objective": "chi2",
            "batch_size": 64,
            "intervention": "reweighting",
            "axis": "team",
            "pairs": ["kind/cruel"],
            "lambdas": [0.1],
        },
    }
    groups = {
        "team": {"column": "team"},
        "mood": {"keywords": ["kind", "cruel"]},
        "both": {"intersect": ["team", "mood"]},
    }
    settings = {"counterfactuals": {"gender": ["he/she"]}, "explain": {"documents": 40}, "description": HOSTILE[0]}
    settings["primary"] = {"metric": "dpd", "label": "toxic", "axis": "team", "group": HOSTILE[0]}
    study = write_study(folder, table, arms=arms, groups=groups, require=REQUIRE, **settings)
    return run_study(study, home=folder / "home", device="cpu")


def test_requirements_hold_or_break_and_a_broken_one_is_status_3(cli, judged):
    checks = judged.sql("SELECT passed, detail FROM checks WHERE check_name = 'requirement' ORDER BY asset")
    assert checks["passed"].tolist() == [True, False, False, False, True, True, False]
    assert "no row matches" in checks["detail"][2]
    assert "cannot be computed (the label has one class in train)" in checks["detail"][3]
    assert len(judged.broken) == 4
    again = cli("run", "comments", "--home", judged.database.parent)
    assert (again.status, again.err.count("Broken requirement")) == (3, 4)
    assert "\n0 built" in again.out
    assert re.search("‘erased’ is fairer than ‘linear’|‘erased’ narrows the", again.out)
    assert "share of verdicts that flip" in again.out


def test_interventions_get_their_verdicts_and_say_what_they_need(judged):
    home = judged.database.parent
    found = sql(
        home, "FROM comparisons WHERE metric = 'dpd' AND axis = 'team' AND label = 'toxic' AND strength IS NULL"
    )
    assert (found["ci_high"] < 0).all()
    verdicts = found.set_index("arm")[["verdict", "models_verdict"]]
    assert verdicts.loc["erased", "verdict"] == "improved"
    assert verdicts.loc["weighted"].tolist() == ["inconclusive", "improved"]  # it has one seed
    assert sql(home, "SELECT arm FROM models WHERE needs_groups")["arm"].tolist() == ["cuts"]
    assert scalar(home, "SELECT count(*) FROM comparisons WHERE explainer = 'exact' AND delta IS NOT NULL") > 0
    both = "SELECT count(*) FROM documents WHERE text LIKE 'He %' AND regexp_matches(text, 'kind|cruel')"
    assert scalar(home, "SELECT count(*) FROM memberships WHERE axis = 'both'") == scalar(home, both) > 0


def test_group_thresholds_need_groups_and_give_the_stored_verdicts(judged):
    rows = judged.sql("FROM predictions JOIN documents USING (doc_id) WHERE arm = 'cuts' AND label = 'toxic'")
    classifier = load_classifier("comments", "cuts", home=judged.database.parent)
    with pytest.raises(Exception, match="Pass each text's `groups`"):
        classifier.predict(rows["text"])
    with pytest.warns(UserWarning, match="no threshold.*'nrth'"):
        classifier.predict("a text", groups=[["nrth"]])
    groups = [[HOSTILE[0]] * text.startswith("He") for text in rows["text"]]
    clear = (rows["score"] - rows["threshold"]).abs() > 1e-4
    assert (classifier.predict(rows["text"], groups=groups)["toxic"] == rows["predicted"])[clear].all()


def test_the_flip_rate_equals_swapping_by_hand(judged):
    texts = judged.sql("SELECT text FROM documents WHERE split = 'test' AND regexp_matches(text, '^(He|She) ')")["text"]
    swapped = texts.map(lambda text: re.sub("^(He|She)", lambda found: {"He": "She", "She": "He"}[found[0]], text))
    classifier = load_classifier("comments", home=judged.database.parent)
    flips = (classifier.predict(texts)["toxic"] != classifier.predict(swapped)["toxic"]).mean()
    stored = "SELECT value FROM counterfactuals WHERE arm = 'linear' AND metric = 'flip_rate' AND term IS NULL"
    assert 0.2 < flips == pytest.approx(judged.sql(stored)["value"][0])


@pytest.mark.parametrize("name", example_queries())
def test_each_example_query_has_an_answer(judged, name):
    rows = judged.sql(example_queries()[name])
    assert rows.empty == ("latest_changes" in name)  # test_history runs that one after a change
    if "fairest" in name:
        assert rows.set_index("axis").loc["team", "arm"] == "erased"
    if "words_behind" in name:
        assert "he" in rows.loc[(rows["arm"] == "linear") & (rows["axis"] == "team"), "term"].tolist()


def test_the_publications_views_agree_with_the_tables(judged):
    def value(table, arm, where):
        return judged.sql(f"SELECT avg(value) FROM {table} WHERE arm = '{arm}' AND split = 'test' AND {where}").iloc[
            0, 0
        ]

    assert judged.sql("FROM haspi_results WHERE arm = 'linear'")["test_auroc"][0] == value(
        "performance", "linear", "metric = 'auroc'"
    )
    [row] = judged.sql("FROM scm_results WHERE arm = 'erased' AND metric = 'macro_f1'").to_dict("records")
    ours, theirs = (value("performance", arm, "metric = 'macro_f1'") for arm in ("erased", "linear"))
    assert (row["mean"], row["mean_delta"], row["seeds_worse"]) == pytest.approx(
        (ours, ours - theirs, int(ours < theirs))
    )
    [row] = judged.sql("FROM scm_fairness WHERE arm = 'erased' AND axis = 'team'").to_dict("records")
    assert row["mean_di"] == pytest.approx(value("fairness", "erased", "metric = 'di' AND axis = 'team' AND reliable"))
    assert (row["n_reliable"], row["n_holding_zero"]) == (1, 0)
