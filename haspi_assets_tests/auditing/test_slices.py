"""The search finds what is planted, and little where errors fall at random. All data is synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from haspi_assets import audit
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.auditing.slices.candidates import FEWEST, candidates
from haspi_assets.auditing.slices.search import find_slices, units_of

DRAW, SIZE = np.random.default_rng(0), 4000
ODDS = 1 / np.arange(5, 305)
TEXTS = pd.Series([" ".join(DRAW.choice([f"w{n}" for n in range(300)], 8, p=ODDS / ODDS.sum())) for _ in range(SIZE)])
TEXTS[:300] = "Привет всем дорогие друзья и соседи по дому " + TEXTS[:300].str[:14]
AGE, TRUTH = DRAW.integers(18, 80, SIZE), DRAW.random(SIZE) < 0.3
FOUND = candidates(TEXTS.tolist(), {}, pd.DataFrame({"age": AGE}).astype("str"))


def holds(phrase):
    return (" " + TEXTS + " ").str.contains(f" {phrase} ").to_numpy()


def verdicts(planted, seed=0, rate=0.4):
    return np.random.default_rng(seed).random(SIZE) < np.where(TRUTH, 0.8, np.where(planted, rate, 0.1))


def search(flagged, found=FOUND, clusters=None, texts=TEXTS):
    population = Population(pd.DataFrame({"doc_id": range(SIZE), "cluster": clusters}), pd.DataFrame({"y": TRUTH}), {})
    return find_slices(population, [Outputs({}, {"y": flagged * 1.0})], found, units_of(population, texts.tolist()))


def test_phrases_are_those_that_brute_force_finds():
    runs = (text.lower().split() for text in TEXTS)
    each = pd.Series(
        [{" ".join(own[at : at + n]) for n in (1, 2, 3) for at in range(len(own) - n + 1)} for own in runs]
    )
    expected = {f"the text contains “{own}”": n for own, n in each.explode().value_counts().items() if n >= FEWEST}
    sizes = dict(zip(FOUND.definitions, FOUND.members.sum(axis=0), strict=True))
    assert {name: size for name, size in sizes.items() if "contains" in name} == expected


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        (holds("w12"), ["the text contains “w12”"]),
        (np.quantile(AGE, 0.8) <= AGE, ["age is"]),
        (holds("w0") & (np.median(AGE) > AGE), ["“w0”", " and ", "age is under"]),
        (np.arange(SIZE) < 300, []),
    ],
    ids=["a word", "a bin", "a pair", "many slices that are nearly the same"],
)
def test_a_planted_slice_is_confirmed_once(planted, words):
    tables = search(verdicts(planted))
    [name] = tables["slices"].query("confirmed")["slice"]
    members = np.isin(
        range(SIZE), tables["slice_members"].loc[lambda rows: rows["slice"] == name, "doc_id"].astype(int)
    )
    assert all(word in name for word in words) and (members & planted).sum() > 0.8 * (members | planted).sum()


def test_the_effect_and_its_test_come_from_the_confirming_half():
    tables = search(flagged := verdicts(holds("w12")))
    row, tested = tables["slices"].query("confirmed").iloc[0], tables["slices"]["p_adjusted"].count()
    among = np.isin(range(SIZE), tables["confirming_documents"]["doc_id"].astype(int)) & ~TRUTH
    ours, theirs = flagged[among & holds("w12")], flagged[among & ~holds("w12")]
    assert row[["slice_value", "rest_value", "n_tested"]].tolist() == pytest.approx(
        [ours.mean(), theirs.mean(), len(ours)]
    )
    exact = stats.fisher_exact([[own.sum(), (~own).sum()] for own in (ours, theirs)], "greater").pvalue
    assert row["p_adjusted"] == pytest.approx(2 * exact * tested, rel=1e-3)


@pytest.mark.parametrize("shared", ["nothing", "a cluster", "a text"])
def test_errors_at_random_confirm_little(shared):
    unit = np.arange(SIZE) // (1 if shared == "nothing" else 25)
    texts = TEXTS[unit].reset_index(drop=True)
    found = candidates(texts.tolist(), {}, pd.DataFrame())
    options = {"clusters": unit, "texts": TEXTS} if shared == "a cluster" else {"texts": texts}
    claims = 0
    for seed in range(40):
        flagged = np.random.default_rng(seed).random(SIZE)[unit] < np.where(TRUTH, 0.8, 0.1)
        claims += search(flagged, found, **options)["slices"]["confirmed"].any()
    assert claims <= 3


def test_a_topic_of_the_encoder_is_described_by_its_words():
    features = DRAW.normal(size=(SIZE, 8)) + 9 * np.outer(
        planted := holds("w9") | holds("w10") | holds("w11"), np.ones(8)
    )
    tables = search(verdicts(planted), candidates(TEXTS.tolist(), {}, pd.DataFrame(), features))
    row = tables["slices"].query("confirmed").iloc[0]
    assert "topic" in row["slice"] and "“w9”" in row["slice"] and planted[list(map(int, row["examples"]))].all()


def test_only_confirmed_slices_are_findings_and_they_break_a_gate():
    def audited(planted, rows=SIZE):
        frame = pd.DataFrame({"t": TEXTS, "y": TRUTH, "p": verdicts(planted)}).head(rows)
        return audit(frame, truth="y", predicted="p", text="t", slices=True, require="no_finding=harmed")

    result = audited(holds("w12"))
    assert result.findings.query("kind == 'harmed'")["group_name"].tolist() == ["the text contains “w12”"]
    assert len(result.broken) == 1
    assert sorted(audited(False).findings["kind"]) == ["no_evidence", "requirement_met"]
    assert sorted(audited(False, 80).findings["kind"]) == ["not_checked", "requirement_broken"]
