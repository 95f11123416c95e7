"""`targets: votes`, on synthetic votes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from haspi_assets.corpora.votes import Votes
from haspi_assets.errors import InputError
from haspi_assets.models.frozen.network import Definition
from haspi_assets.models.frozen.network_training import Schedule, _divided, fit_network
from haspi_assets.pipeline.steps.corpus import Labelled
from haspi_assets.pipeline.steps.training_set import TrainingSet
from haspi_assets_tests.support import built_cell, comments, planner_of, write_study

LEARNED = {"method": "frozen", "head": "attention", "epochs": 1}


def write_voted_study(folder, edited_row=None):
    table = comments(80)
    table["votes"] = np.where(table["toxic"], "1;1;1", np.where(table.index % 4, "0;0;0", "0;1;0"))
    if edited_row is not None:
        table.loc[edited_row, "votes"] = "1;0;1"
    labels = {"toxic": {"column": "votes", "votes": "majority", "separator": ";"}}
    corpus = {"path": "comments.csv", "text": "body", "labels": labels, "split": "part", "id": "key"}
    arms = {"plain": LEARNED, "voted": LEARNED | {"targets": "votes"}}
    return write_study(folder, table, corpus=corpus, arms=arms, groups={})


def voted_split():
    """`a` has votes, with a tie in the last document. `b` has none."""
    votes = Votes(np.array([3, 3, 4, 3, 2]), np.array([3, 1, 3, 0, 1]))
    truth = pd.DataFrame({"b": [False, True, True, False, False], "a": votes.truth("majority")}, list("vwxyz"))
    return Labelled(pd.DataFrame({"doc_id": truth.index}), truth, {"a": votes})


def test_a_document_weighs_as_a_positive_and_a_negative_row_would_and_its_copy_shares_that():
    split = voted_split()
    np.testing.assert_allclose(split.only(pd.Series(["x", "w"])).vote_shares, [[1, 3 / 4], [1, 1 / 3]])
    copied = TrainingSet.of(split, on_votes=True).with_copies(split.documents.iloc[[1, 2]], 1)
    targets, weights = _divided(copied.vote_shares, copied.weights)
    shares = np.array([1, 1 / 3, 3 / 4, 0])
    for class_weights, expected in ((weights * targets, shares), (weights * (1 - targets), 1 - shares)):
        by_document = np.bincount(copied.origins, class_weights[:, 1]) / len(weights)
        np.testing.assert_allclose(by_document, [*expected / expected.sum(), 0], atol=1e-6)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"head": "mean"}, "the head mean is solved from labels"),
        ({"head": "iq_learn"}, "has a loss of its own"),
        ({"head": "attention", "intervention": "reweighting", "axis": "team"}, "weighs each document by its one class"),
        ({"head": "attention"}, "the corpus has no votes"),
    ],
)
def test_refusals(arm, message, cli, tmp_path):
    study = write_study(tmp_path, arms={"voted": {"method": "frozen", "targets": "votes"} | arm})
    finished = cli("plan", study, "--home", tmp_path / "home")
    assert (finished.status, message in " ".join(finished.err.split())) == (2, True)


def test_a_users_head_with_a_loss_is_refused():
    head, truth = Definition(SimpleNamespace(loss=print)), np.ones((1, 1), bool)
    with pytest.raises(InputError, match="the head's `loss` replaces"):
        fit_network(head, None, np.arange(1), truth, Schedule(), 0, vote_shares=truth / 2)


def test_an_edited_training_vote_changes_only_the_head_that_trains_on_votes(tmp_path):
    def fingerprints(edited_row):
        planner = planner_of(write_voted_study(tmp_path, edited_row))
        cells = (cell for cell in planner.cells if cell.step.name.endswith(("head", "predictions", "token_states")))
        return {(cell.step.place.arm, cell.step.place.key[-1], planner.fingerprint(cell)) for cell in cells}

    before, in_train, in_validation = map(fingerprints, (None, 79, 21))
    assert {cell[:2] for cell in before - in_train} == {("voted", "head"), ("voted", "predictions")}
    assert in_validation == before


@pytest.mark.slow
def test_a_studys_votes_reach_its_head(tmp_path):
    planner = planner_of(write_voted_study(tmp_path))
    plain, voted = (built_cell(planner, f"{arm}/head").table("training_curve") for arm in ("plain", "voted"))
    assert (plain["task_loss"] - voted["task_loss"]).abs().max() > 1e-2
