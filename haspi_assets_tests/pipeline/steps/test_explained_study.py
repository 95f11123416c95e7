"""Explanations and faithfulness, from the study file to the tables."""

import re

import pytest

from haspi_assets.pipeline.engine.eta import Eta
from haspi_assets.pipeline.engine.step import Cell, Place, Step
from haspi_assets.pipeline.steps import explanations
from haspi_assets_tests.support import comments, planned, scalar, sql, write_study

ARMS = {"linear": {"method": "frozen"}, "tuned": {"method": "finetune", "epochs": 1, "learning_rate": 1e-3}}


def test_arms_and_explainers_share_one_sample_and_the_plan_counts_their_passes(cli, workspace):
    explain = {"explainers": ["exact", "kernel_shap", "occlusion"], "documents": 9, "coalitions": 20, "background": 2}
    write_study(workspace, arms=ARMS, explain=explain | {"normalised_aopc": True, "beam": 2})
    plan = cli("plan", "study.yaml").out
    run = cli("run", "study.yaml")
    assert run.status == 0

    seen = sql(
        "home", "SELECT list(DISTINCT doc_id ORDER BY doc_id) AS ids FROM document_faithfulness GROUP BY arm, explainer"
    )
    assert len(seen) == 7
    assert {tuple(ids) for ids in seen["ids"]} == {
        tuple(sql("home", "FROM explained_documents ORDER BY doc_id")["doc_id"])
    }
    assert scalar("home", "SELECT count(*) FROM explanations WHERE explainer = 'exact'") == 60
    gap = "SELECT max(abs(e.score - p.score)) FROM explanations e JOIN predictions p USING (model_id, doc_id, label)"
    assert scalar("home", gap) < 1e-4

    [(arm, explainer, reason)] = sql("home", "SELECT arm, explainer, reason FROM skipped_explainers").to_numpy()
    assert (arm, explainer) == ("tuned", "exact")
    assert reason in run.out
    assert cli("explain", "comments", "He is cruel", "--arm", "tuned", "--explainer", "exact").status == 2
    assert "explained by kernel_shap" in cli("explain", "comments", "He is cruel", "--arm", "tuned").out
    assert "explained by lime" in cli("explain", "comments", "He is cruel", "--explainer", "lime").out

    spent = scalar(
        "home", "SELECT sum(evaluations) FROM explanations WHERE arm = 'tuned' AND explainer = 'kernel_shap'"
    )
    assert 0.8 < spent / int(re.search(r"tuned/kernel_shap .* (\S+)\s*$", plan, re.MULTILINE)[1]) <= 1
    assert not scalar("home", "SELECT bool_and(passed) FROM checks WHERE check_name = 'stability'")

    means = sql(
        "home",
        """SELECT any_value(f.value) - avg(d.value) AS gap FROM faithfulness f
           JOIN document_faithfulness d USING (model_id, explainer, removal, metric, top_fraction)
           JOIN memberships m ON (m.doc_id, m.axis, m.group_name) = (d.doc_id, f.axis, f.group_name)
           GROUP BY model_id, explainer, removal, metric, top_fraction, f.axis, f.group_name""",
    )
    assert means["gap"].abs().max() < 1e-9
    assert scalar("home", "SELECT count(DISTINCT metric) FROM faithfulness WHERE value BETWEEN -1 AND 1") == 10


def test_where_picks_a_group_and_an_outcome_of_the_reference(cli, workspace):
    table = comments()
    table.loc[10:40, "toxic"] = 0
    write_study(workspace, table, explain={"where": {"group": "North", "outcome": "false_positives"}})
    assert cli("run", "study.yaml").status == 0
    wanted = """SELECT doc_id FROM predictions JOIN memberships USING (doc_id)
                WHERE split = 'test' AND group_name = 'north' AND predicted AND NOT truth ORDER BY 1"""
    chosen = sql("home", "SELECT DISTINCT doc_id FROM document_faithfulness ORDER BY 1")["doc_id"].tolist()
    assert chosen == sql("home", wanted)["doc_id"].tolist() != []
    assert planned(cli("plan", "study.yaml", "--set", "seeds=[42,1]").out) == set()


def test_an_interrupted_explainer_resumes_with_the_next_document(cli, workspace, monkeypatch):
    explain, calls = explanations.explain_named, []

    def third_call_fails(*arguments):
        calls.append(len(arguments[3]))
        if len(calls) == 3:
            raise OSError("No space left on device")
        return explain(*arguments)

    monkeypatch.setattr(explanations, "_SAVED_AFTER_PASSES", 1)
    monkeypatch.setattr(explanations, "explain_named", third_call_fails)
    write_study(workspace, explain={"explainers": ["occlusion"], "documents": 4})
    assert [cli("run", "study.yaml").status for _ in range(2)] == [1, 0]
    assert calls == [1] * 5
    assert scalar("home", "SELECT count(*) FROM explanations WHERE explainer = 'occlusion'") == 4


def test_the_time_left_covers_later_cells(monkeypatch):
    first, second = (Cell(Step(place=Place(("s", name), encoder="e"))) for name in "ab")
    clock = iter([0.0, 10.0])
    monkeypatch.setattr("haspi_assets.pipeline.engine.eta.monotonic", lambda: next(clock))
    eta = Eta({first: 100.0, second: 1000.0})
    assert eta.update(first, 0.1) is None
    assert eta.update(first, 0.6) == pytest.approx(8 + 200 + 0.8)


def test_a_slow_start_does_not_set_the_time_left(monkeypatch):
    encoded, head = (Cell(Step(place=Place(("s", name), encoder="e"))) for name in "ab")
    clock = iter([0.0, 1.0, 1.0, 11.0, 21.0])
    monkeypatch.setattr("haspi_assets.pipeline.engine.eta.monotonic", lambda: next(clock))
    eta = Eta({encoded: 1.0, head: 0.0})
    eta.update(encoded, 0), eta.update(encoded, 1), eta.finish(encoded)
    assert [eta.update(head, share) for share in (0, 0.01, 0.5)] == [None, None, pytest.approx(20.4)]
