"""The signed measures against brute force, and the findings and marked words that rest on them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from haspi_assets import run_study
from haspi_assets.explain.costs import removal_passes
from haspi_assets.explain.engine import Engine, RememberingEngine
from haspi_assets.explain.explanation import explanation_rows
from haspi_assets.explain.removal import removal_effects, signed_effects
from haspi_assets.explain.toward_prediction import prediction_weights, unit_support
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision
from haspi_assets.report.details import details
from haspi_assets.report.results import open_results
from haspi_assets_tests.support import explained, plain_scores, random_classifier, write_study
from warehouse.home import Home

FRACTIONS = [0.1, 0.5]
WORD_MODEL = """
import numpy as np

def weight(word):
    return {"cruel": 4.0, "rude": 1.5, "kind": -1.5, "lovely": -4.0}.get(word.strip(), 0.0)

def score(texts):
    return [1 / (1 + np.exp(-sum(map(weight, text.split())))) for text in texts]

def true(units, score, generator):
    return [weight(unit) for unit in units]

def backwards(units, score, generator):
    return [-weight(unit) for unit in units]

def noise(units, score, generator):
    return generator.normal(size=len(units))

def sizes(units, score, generator):
    return [abs(weight(unit)) for unit in units]
"""


def verdict_rows(verdicts):
    rows = [(doc_id, f"label{n}", verdict) for doc_id, row in verdicts.items() for n, verdict in enumerate(row)]
    return pd.DataFrame(rows, columns=["doc_id", "label", "predicted"]).astype({"predicted": "boolean"})


def test_the_prediction_is_the_predicted_labels_or_else_the_absence_of_all():
    card = Card([Decision(f"label{n}", 0.0, slope=1.0) for n in range(3)], 8, "head")
    verdicts = {"one": [False, True, False], "two": [True, True, None], "none": [False, False, None], "no": [None] * 3}
    weights = {doc_id: list(row) for doc_id, row in prediction_weights(verdict_rows(verdicts), card).items()}
    assert weights == {"one": [0, 1, 0], "two": [0.5, 0.5, 0], "none": [-0.5, -0.5, 0]}


def test_signed_effects_equal_a_plain_loop_and_no_text_is_scored_twice(encoders, tmp_path):
    classifier = random_classifier(encoders["bert"], tmp_path)
    texts = {"a": "you are so very kind to me", "b": "cruel words", "c": "you are very kind"}
    verdicts = {"a": [True, False], "b": [False, False], "c": [True, True]}
    explanations = dict(zip(texts, explained("occlusion", classifier, list(texts.values())), strict=True))
    documents = {doc_id: explanation.tokens for doc_id, explanation in explanations.items()}
    card, asked = classifier.card, []
    rows, weights = (
        explanation_rows(explanations.items(), card.labels),
        prediction_weights(verdict_rows(verdicts), card),
    )
    support = {key: unit_support(rows[rows["doc_id"] == key], documents[key], weights[key], card) for key in texts}
    engine = RememberingEngine(classifier, asked.append)
    importance = {"x": {doc_id: explanation.importance for doc_id, explanation in explanations.items()}}
    published = removal_effects(engine, documents, importance, FRACTIONS)
    assert published.equals(removal_effects(Engine(classifier), documents, importance, FRACTIONS))
    passes = engine.forward_passes
    signed_effects(engine, documents, importance, FRACTIONS, weights)
    assert engine.forward_passes == passes
    assert sum(asked) == 2 * len(texts) * removal_passes(1, FRACTIONS)

    effects = signed_effects(engine, documents, {"x": support}, FRACTIONS, weights)
    assert len(effects) == 3 * 8
    of_prediction = {"a": lambda p: p[0], "b": lambda p: (1 - p).mean(), "c": lambda p: p.mean()}
    for row in effects.itertuples():
        tokens, probability = documents[row.doc_id], of_prediction[row.doc_id]
        toward = [probability(values) for values in explanations[row.doc_id].values[tokens.content]]
        top = np.argsort(toward)[::-1][: max(1, int(row.top_fraction * len(toward)))]
        gone = [at + 1 for at in range(len(toward)) if (at in top) == (row.metric == "signed_comprehensiveness")]
        masked = tokens.ids.copy()
        masked[gone] = classifier.tokeniser.mask_id
        ids = np.delete(tokens.ids, gone) if row.removal == "delete" else masked
        whole, changed = expit(1.5 * plain_scores(classifier, [tokens.ids, ids]) + 0.2)
        assert row.value == pytest.approx(probability(whole) - probability(changed), abs=1e-5)


@pytest.mark.slow
def test_only_a_true_explainer_beats_chance_and_marks_words(tmp_path, monkeypatch):
    """Each text's strongest word speaks against the verdict, which misleads a ranking by size."""
    monkeypatch.chdir(tmp_path)
    draw = np.random.default_rng(0)
    is_flagged, team = draw.random(400) < 0.5, draw.choice(["a", "b"], 400)
    strong = {True: ["rude"] * 4 + ["lovely"], False: ["kind"] * 4 + ["cruel"]}
    texts = [
        " ".join(draw.permutation([*strong[flagged], *(f"w{n}" for n in draw.integers(999, size=15))]))
        for flagged in is_flagged
    ]
    toxic = is_flagged & ((team == "a") | (draw.random(400) < 0.3))
    pd.DataFrame({"body": texts, "toxic": toxic.astype(int), "team": team}).to_csv(tmp_path / "posts.csv", index=False)
    (tmp_path / "words.py").write_text(WORD_MODEL)
    study = write_study(
        tmp_path,
        corpus={"path": "posts.csv", "text": "body", "labels": ["toxic"]},
        groups={"team": {"column": "team"}},
        arms={"rule": {"method": "python", "function": "words.py:score"}},
        fairness={"draws": 100, "min_group": 5, "min_positives": 2},
    )

    def run_with(*names):
        settings = {"explain.explainers": [f"words.py:{name}" for name in names], "explain.top_fractions": [0.1]}
        run = run_study(study, home=tmp_path / "home", settings=settings | {"explain.documents": "all"})
        with open_results(Home.at(tmp_path / "home"), "comments") as results:
            panels = [panel for panel in details(results, 10**6).values() if "texts" in panel]
        assert panels
        return run, panels

    run, panels = run_with("backwards", "noise", "sizes", "true")
    kinds = dict(run.sql("SELECT explainer[10:], kind FROM findings WHERE explainer NOTNULL").to_numpy())
    assert kinds.pop("true") == "beats_random"
    assert kinds["backwards"] == "worse_than_random"
    assert kinds["noise"] != "beats_random"
    verdicts = dict(run.sql("SELECT metric, verdict FROM random_comparisons WHERE explainer LIKE '%true'").to_numpy())
    assert verdicts["aopc_sufficiency"] == "worsened"
    # Sizes are not turned round for a negative verdict, so they keep the ranking of the published measure.
    by_sizes = run.sql("FROM document_faithfulness WHERE explainer LIKE '%sizes' AND top_fraction NOTNULL")
    by_sizes = by_sizes.pivot(index=["doc_id", "removal"], columns="metric", values="value")
    np.testing.assert_allclose(by_sizes["signed_sufficiency"].abs(), by_sizes["sufficiency"], atol=1e-9)
    for about, pieces in (text for panel in panels for text in panel["texts"]):
        assert "words.py:true" in about
        assert {word for word, share in pieces if share} in ({"rude", "lovely"}, {"kind", "cruel"})

    for panel in run_with("backwards", "noise")[1]:
        assert not panel["has_faithful_explainer"]
        assert not any(share for _, pieces in panel["texts"] for _, share in pieces)
