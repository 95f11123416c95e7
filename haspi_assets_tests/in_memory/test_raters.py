"""Raters' votes in each of their shapes, their agreement, and repeated texts. All data is synthetic."""

import krippendorff
import numpy as np
import pandas as pd
import pytest

from haspi_assets import InputError, audit, run_study, sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RATERS = ["r1", "r2", "r3"]


def rated(size=900, seed=0, slips_in_south=0.05):
    """The model flags more harmless posts of the south. The third rater skips every tenth post."""
    draw = np.random.default_rng(seed)
    g, y = draw.choice(["north", "south"], size), draw.random(size) < 0.4
    votes = y[:, None] ^ (draw.random((size, 3)) < np.where(g == "south", slips_in_south, 0.05)[:, None])
    rows = pd.DataFrame(votes * 1, columns=RATERS, dtype="Int64")
    rows.loc[::10, "r3"] = None
    flagged = draw.random(size) < np.where(y, 0.85, np.where(g == "south", 0.35, 0.1))
    return rows.assign(id=[f"p{n}" for n in range(size)], text=[f"post {n}" for n in range(size)], g=g, p=flagged * 1)


WIDE = rated()
SHARE = WIDE[RATERS].mean(axis=1)
LONG = WIDE.melt(["id", "text", "g", "p"], RATERS, "rater", "vote").dropna()
LISTED = WIDE.assign(votes=[list(map(int, row.dropna())) for _, row in WIDE[RATERS].iterrows()])
COLUMNS = {"predicted": "p", "groups": "g"}


def false_alarms(result):
    return result.disparities.query("metric == 'fpr_gap' and group_name == 'south'").iloc[0]


def expected_false_alarms(is_negative):
    return WIDE["p"][is_negative & (WIDE["g"] == "south")].mean()


@pytest.fixture(scope="module")
def by_majority():
    return audit(WIDE, **COLUMNS, id="id", truth=RATERS, votes="majority")


@pytest.mark.parametrize(
    ("rows", "keywords"),
    [
        (LISTED, {"truth": "votes"}),
        (LISTED.assign(votes=LISTED["votes"].astype(str)), {"truth": "votes"}),
        (LONG, {"truth": "vote", "item": "id"}),
        (
            LONG.assign(vote=LONG["vote"].map({1: "Hate", 0: "fine"})),
            {"truth": "vote", "item": "text", "positive": "hate"},
        ),
    ],
)
def test_every_shape_of_votes_gives_one_result(by_majority, rows, keywords):
    found, columns = false_alarms(audit(rows, **COLUMNS, votes="majority", **keywords)), ["group_value", "ci_low"]
    assert list(found[columns]) == pytest.approx(list(false_alarms(by_majority)[columns]))


@pytest.mark.parametrize(
    ("rule", "is_negative"), [("majority", SHARE < 0.5), ("any", SHARE == 0), ("all", SHARE < 1), (0.67, SHARE < 0.6)]
)
def test_each_rule(rule, is_negative):
    result = audit(WIDE, **COLUMNS, truth=RATERS, votes=rule)
    assert false_alarms(result)["group_value"] == pytest.approx(expected_false_alarms(is_negative))


def test_a_tie_is_unlabelled_and_counted(by_majority):
    counts, n_tied = by_majority.table("label_counts").iloc[0], (SHARE == 0.5).sum()
    assert n_tied and [counts["n_tied"], counts["n_labelled"]] == [n_tied, len(WIDE) - n_tied]


def test_an_item_whose_rows_differ_in_their_verdict_is_refused():
    with pytest.raises(InputError, match="'p'"):
        audit(LONG.assign(p=LONG["vote"]), **COLUMNS, truth="vote", item="id", votes="majority")


def test_votes_without_their_item_are_refused():
    with pytest.raises(InputError, match=r"no document has two votes.*--item"):
        audit(LONG, **COLUMNS, truth="vote", votes="majority")


def test_agreement_is_krippendorffs_alpha(by_majority):
    table = by_majority.table("rater_agreement")
    for group, alpha in zip(table["group_name"], table["alpha"], strict=True):
        votes = WIDE[RATERS] if pd.isna(group) else WIDE.loc[WIDE["g"] == group, RATERS]
        assert alpha == pytest.approx(krippendorff.alpha(votes.astype(float).T, level_of_measurement="nominal"))
    assert len(table) == 3 and "raters_disagree" not in set(by_majority.findings["kind"])


def test_a_group_on_which_raters_agree_much_less_is_marked():
    findings = audit(rated(slips_in_south=0.25), **COLUMNS, truth=RATERS, votes="majority").findings
    marked = findings.query("kind == 'raters_disagree' and metric.isna()")
    assert list(marked["group_name"]) == ["south"]


def test_a_harm_says_whether_it_holds_under_the_other_rules(by_majority):
    [sentence] = by_majority.findings.query("kind == 'harmed'")["sentence"]
    assert "It holds by majority" in sentence and "unanimous" in sentence
    rules = by_majority.table("vote_rules").query("metric == 'fpr_gap' and group_name == 'south'").set_index("rule")
    assert rules.loc["unanimous", "group_value"] == pytest.approx(expected_false_alarms(SHARE == 0))
    # Here the model's extra flags are all on posts that one rater also found toxic.
    rows = WIDE.assign(r1=WIDE["r2"], r3=WIDE["r2"])
    is_extra = (rows["g"] == "south") & (rows["r2"] == 0) & (rows["p"] == 1) & (rows.index % 3 > 0)
    fragile = audit(rows.assign(r3=rows["r3"].mask(is_extra, 1)), **COLUMNS, truth=RATERS, votes="majority").findings
    assert list(fragile.query("metric == 'fpr_gap' and group_name == 'south'")["kind"]) == ["harmed", "raters_disagree"]


def test_a_second_look_starts_with_split_votes_where_the_model_sides_with_the_outvoted(by_majority):
    listed = by_majority.table("second_look").sort_values("rank").set_index("doc_id")
    rows = WIDE.assign(share=SHARE).set_index("id").loc[listed.index]
    is_contested = (rows["share"] == 0.5) | ((rows["share"] > 0.5) != rows["p"])
    assert rows["share"].between(0, 1, "neither").all() and is_contested.iloc[0]
    assert is_contested.is_monotonic_decreasing


def test_a_samples_rows_can_have_votes():
    log = WIDE.drop(columns=RATERS)
    drawn = sample(log, **COLUMNS, id="id", budget=400)
    votes = drawn.rows.merge(WIDE[["id", *RATERS]])
    result = audit(log, **COLUMNS, id="id", sample=drawn, join=votes, truth=RATERS, votes="majority")
    assert false_alarms(result)["group_value"] == pytest.approx(expected_false_alarms(SHARE < 0.5), abs=0.06)
    assert result.findings.query("kind == 'harmed'")["sentence"].str.contains("It holds").all()
    assert result.table("rater_agreement")["n"].iloc[0] == 400
    alike = audit(
        log, **COLUMNS, id="id", sample=drawn, join=votes.assign(r2=votes["r1"]), truth=RATERS[:2], votes="all"
    )
    rules = alike.table("vote_rules").query("metric == 'fpr_gap' and group_name == 'south'")
    assert list(rules["ci_low"]) == pytest.approx([false_alarms(alike)["ci_low"]] * 4)


def test_repeated_texts_count_once_unless_that_is_turned_off():
    once = WIDE.assign(y=WIDE["r1"])
    keywords, five_times = COLUMNS | {"truth": "y", "text": "text"}, pd.concat([once] * 5)
    results = audit(once, **keywords), audit(five_times, **keywords)
    results += (audit(five_times, **keywords, independent_repeats=True),)
    plain, clustered, independent = (false_alarms(one)["ci_high"] - false_alarms(one)["ci_low"] for one in results)
    assert clustered == pytest.approx(plain, rel=0.05) and independent == pytest.approx(plain / 5**0.5, rel=0.05)
    assert ["--independent-repeats" in " ".join(one.notes) for one in results] == [False, True, False]


@pytest.mark.slow
def test_a_study_gives_the_same_findings_and_repeats_move_no_split(by_majority, tmp_path):
    labels = {"r1": {"columns": RATERS, "votes": "majority"}}
    arms = {"predictions": {"method": "scores", "path": WIDE, "scores": {"r1": "p"}}}
    study = {"name": "votes", "corpus": {"path": WIDE, "id": "id", "labels": labels}, "arms": arms}
    run = run_study(study | {"groups": {"g": {"column": "g"}}}, home=tmp_path)
    query = "SELECT kind, value FROM findings ORDER BY rank"
    pd.testing.assert_frame_equal(run.sql(query), by_majority.findings[["kind", "value"]], check_dtype=False)
    assert len(run.sql("FROM second_look")) == len(by_majority.table("second_look"))

    rows, splits = LONG.assign(p=LONG["p"] * 0.8 + 0.1), []
    study["arms"] = {"given": {"method": "scores", "path": rows, "scores": {"vote": "p"}}}
    for keys in ({}, {"independent_repeats": True}):
        study["corpus"] = {"path": rows, "text": "text", "labels": ["vote"]} | keys
        splits.append(run_study(study, home=tmp_path).sql("SELECT doc_id, split FROM documents ORDER BY doc_id"))
    assert splits[0].equals(splits[1]) and splits[0]["split"].nunique() > 1
