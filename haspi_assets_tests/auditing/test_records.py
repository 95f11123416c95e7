"""Meaning travels in fields: cases that a parsed sentence or a shared setting would get wrong. Data is synthetic."""

import json
from typing import Literal

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from benchmarks.claims import NAMES, findings
from haspi_assets import audit
from haspi_assets.auditing import linearised
from haspi_assets.auditing.comparisons.paired import compare
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.measure import ArmOnSplit, ReferenceArm, measure
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.study_file.arms import _kinds
from haspi_assets_tests.auditing.test_findings import counted


def frame_of(**groups):
    population, model = counted(**groups)
    return population.documents.assign(predicted=model.predicted["y"])


def audited(frame, folder, require):
    result = audit(frame, truth="y", predicted="predicted", groups="group", require=require)
    return result, json.loads(result.report(folder / "a.json").read_bytes()), result.report(folder / "a.md").read_text()


def test_an_infinite_ratio_exceeds_its_limit(tmp_path):
    result, _, page = audited(frame_of(a=(100, 30, 100, 10), b=(100, 0, 100, 100)), tmp_path, "di<=1.25")
    assert result.requirements.set_index("group_name")["status"].to_dict() == {"a": "exceeded", "b": "met"}
    assert "It is broken in 1 place" in page and "could not be checked" not in page.partition("###")[0]
    assert "Ratio of shares flagged must be at most 1.25" in page


@pytest.mark.parametrize("lenient", [{"missing": "skip"}, {"reliable_only": True}])
def test_requirements_that_differ_only_in_what_they_skip_stay_apart(tmp_path, lenient):
    frame = frame_of(a=(200, 20, 100, 10), b=(200, 20, 100, 10), only_positives=(0, 0, 5, 1))
    strict = {"metric": "fpr_gap", "max": 0.1}
    result, report, page = audited(frame, tmp_path, [strict, strict | lenient])
    assert [(gate["requirement_id"], gate["holds"]) for gate in report["requirements"]] == [(1, False), (2, True)]
    of_small_group = result.requirements.query("group_name == 'only_positives'")
    assert of_small_group[["requirement_id", "status"]].to_numpy().tolist() == [[1, "unchecked"], [2, "skipped"]]
    assert len(result.broken) == page.count("must be at most") == 1


def test_a_models_results_do_not_depend_on_the_models_beside_it():
    draw, classes = np.random.default_rng(0), ["x", "y", "z"]
    truth = draw.integers(3, size=900)
    independent = 0.25 * np.eye(3)[truth] + 0.55 * draw.random((900, 3))
    frame = pd.DataFrame({"c": np.array(classes)[truth], "t": list(map(str, range(900))), "g": ["a", "b"] * 450})

    def model_with(scores):
        return lambda texts: pd.DataFrame(scores[list(map(int, texts))], columns=classes)

    def macro_f1(**models):
        rows = audit(frame, truth="c", text="t", groups="g", model=models).performance
        return rows[rows["metric"] == "macro_f1"].set_index("arm")["value"].to_dict()

    first, softmax = model_with(independent), model_with(independent / independent.sum(axis=1, keepdims=True))
    expected = {
        "first": f1_score(np.eye(3)[truth], independent >= 0.5, average="macro"),
        "softmax": f1_score(truth, independent.argmax(axis=1), average="macro"),
    }
    with pytest.warns(UserWarning, match="judged on each class apart"):
        together = macro_f1(first=first, softmax=softmax)
    assert together == macro_f1(first=first) | macro_f1(softmax=softmax) == pytest.approx(expected)


def test_a_kind_of_arm_stays_when_it_is_subclassed():
    class Base:
        method: str

    class Abstract(Base):
        pass

    class Parent(Abstract):
        method: Literal["parent"]

    class Child(Parent):
        method: Literal["child"]

    class Helper(Parent):
        pass

    assert _kinds(Base) == [Parent, Child]


def test_a_change_against_the_best_group_is_not_joined_with_a_gap_against_another():
    population, old = counted(a=(900, 600, 300, 30), b=(900, 45, 300, 30), c=(900, 180, 300, 30))
    _, new = counted(a=(900, 300, 300, 30), b=(900, 90, 300, 30), c=(900, 9, 300, 30))

    def sentence_about_a(against):
        arm = {"population": population, "models": [new], "against": {"axis": against}}
        tables = measure(ArmOnSplit(**arm), "disparities")
        tables |= measure(ArmOnSplit(**arm, reference=ReferenceArm([old], Margins())), "comparisons")
        said = findings(**{name: rows.assign(**NAMES, reference="old") for name, rows in tables.items()})
        [sentence] = said.query("kind == 'improved' and metric == 'fpr_gap' and group_name == 'a'")["sentence"]
        return sentence, [set(rows["against"].dropna()) for rows in (tables["disparities"], tables["comparisons"])]

    (of_best, compared_with), (of_named, _) = sentence_about_a("best"), sentence_about_a("b")
    assert compared_with == [{"c"}, {"b"}]
    assert of_named.startswith(of_best) and len(of_named) > len(of_best)  # only it says what gap remains


@pytest.mark.parametrize("seed", range(4))
def test_comparing_from_counts_equals_comparing_documents(seed, monkeypatch):
    draw, size = np.random.default_rng(seed), 6000
    truth = pd.DataFrame({"y": pd.arrays.BooleanArray(draw.random(size) < 0.3, draw.random(size) < 0.05)})
    documents = pd.DataFrame({"doc_id": range(size), "cluster": None})
    documents = documents.assign(weight=draw.choice([0, 1, 4.5], size)) if seed % 2 else documents
    groups = {("axis", name): draw.random(size) < share for name, share in {"a": 0.3, "b": 0.1, "few": 0.002}.items()}
    pairs = [
        [Outputs({}, {"y": (draw.random(size) < share) * 1.0}) for share in (0.3, 0.4)] for _ in range(1 + seed // 2)
    ]
    assert len(linearised.by_pattern(Population(documents, truth, groups), [pairs[0][0].predicted["y"]])[1]) < size / 4
    from_counts = compare(Population(documents, truth, groups), pairs, Margins())
    monkeypatch.setattr(linearised, "by_pattern", lambda population, verdicts: (population, slice(None)))
    pd.testing.assert_frame_equal(from_counts, compare(Population(documents, truth, groups), pairs, Margins()))
