"""What quantising cost: the small model against the original on the test split, by group."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from haspi_assets.auditing.measure import ArmOnSplit, ReferenceArm, joined, labelled_with, measure
from haspi_assets.auditing.population import Population
from haspi_assets.auditing.requirements.records import Requirement
from haspi_assets.in_memory.measuring import conclusions
from haspi_assets.models.decisions.decision_file import exported_columns
from haspi_assets.models.decisions.predictions import with_probabilities
from haspi_assets.models.texts.onnx_model import OnnxModel, onnx_files
from haspi_assets.report.sentences.requirements import requirement_text
from haspi_assets.serving.exported import Exported
from haspi_assets.serving.model_card import markdown_table, markdown_text
from haspi_assets.study_file.schema import Study

ORIGINAL, SMALL = "original", "int8"
_BATCH, _TEXTS_BATCHED = 32, 256
_MEASURED = ("performance", "error_rates", "verdict_counts", "fairness", "disparities")
_OF_THE_MODEL = "study IN (SELECT study FROM models WHERE model_id = $1)"
_FAILED_IN_THE_STUDY = """
    SELECT requirement_id FROM requirements SEMI JOIN (FROM models WHERE model_id = $1) USING (study, encoder, arm)
    WHERE status IN ('exceeded', 'unchecked')"""
_ONLY_COUNTED = ("too_few", "no_evidence", "explained_by_labels")


@dataclass(frozen=True)
class QuantisedAudit:
    findings: pd.DataFrame
    """The small model's, and those on what changed."""
    changes: pd.DataFrame
    """For each label and group, and for all documents: how many verdicts changed in either direction."""
    batch_effect: str
    inherited: list[str]
    """On each requirement that the original broke in the study, and that is not checked again on the same terms."""
    unchecked: list[Requirement]
    """The arm's requirements that are about something other than its verdicts on the test split."""

    @property
    def broken(self) -> list[str]:
        return [*self.inherited, *self.findings.loc[self.findings["kind"] == "requirement_broken", "sentence"]]

    @property
    def verdict(self) -> list[str]:
        """The sentences on the change from the original."""
        return list(self.findings.loc[self.findings["is_change"], "sentence"])

    def card(self) -> Iterator[str]:
        yield "## Against the original"
        yield f"‘{SMALL}’ is this export, with each test document scored alone, and its reference is the original."
        yield self.batch_effect
        yield from map(markdown_text, self.inherited)
        is_listed = self.findings["is_change"] | ~self.findings["kind"].isin(_ONLY_COUNTED)
        yield "\n".join(f"- {markdown_text(sentence)}" for sentence in self.findings.loc[is_listed, "sentence"])
        if n_open := self.findings["kind"].isin(_ONLY_COUNTED[:2]).sum():
            yield f"For {n_open:,} further gaps no harm is shown, which does not rule one out."
        if self.unchecked:
            yield f"Not checked again: {markdown_text('; '.join(map(requirement_text, self.unchecked)))}."
        yield markdown_table(list(self.changes), self.changes.to_numpy())


def audit_quantised(exported: Exported, study: Study, folder: Path) -> QuantisedAudit:
    model, documents = OnnxModel(onnx_files(folder)), exported.test_documents
    texts = documents["text"].fillna("").tolist()
    scores = np.full((len(texts), len(exported.card.labels)), np.nan)
    scores[:, exported_columns(exported.card)] = (alone := model(texts).scores.to_numpy())
    before = exported.rows("FROM predictions WHERE model_id = $1 AND split = 'test'")
    before = before.astype({"score": float, "threshold": float, "predicted": "boolean", "truth": "boolean"})
    population = _population(exported, study, before)
    original, small = (
        population.outputs(with_probabilities(rows, exported.card))
        for rows in (before, _rescored(exported, before, scores))
    )
    against = {axis: rule.against for axis, rule in study.groups.items() if rule.against}
    primary = study.primary.primary if study.primary else None
    reference = ReferenceArm([original], study.margins.margins, primary=primary)
    arm = ArmOnSplit(
        population=population, models=[small], exclusive=exported.card.exclusive, against=against, reference=reference
    )
    measures = _MEASURED if population.groups else _MEASURED[:3]
    parts = [
        labelled_with(measure(replace(arm, reference=None), *measures), arm=SMALL),
        labelled_with(measure(arm, "comparisons"), arm=SMALL, reference=ORIGINAL, reference_encoder=None),
    ]
    tables = labelled_with(joined(parts), encoder=None, split="test")
    of_arm = exported.model["encoder"], exported.model["arm"]
    requirements = [section.requirement for section in study.require if section.requirement.covers(of_arm, "")]
    unchecked = [
        own for own in requirements if own.split not in (None, "test") or own.table not in (*_MEASURED, "comparisons")
    ]
    checked = [replace(own, arm=None, encoder=None) for own in requirements if own not in unchecked]
    findings = conclusions(study, tables, checked, [SMALL], ORIGINAL)["findings"]
    for kind, opening in {"requirement_broken": "Broken requirement. ", "requirement_met": "Requirement met. "}.items():
        findings.loc[findings["kind"] == kind, "sentence"] = opening + findings["sentence"]
    findings["is_change"] = findings["reference"].notna()
    failed = exported.rows(_FAILED_IN_THE_STUDY)["requirement_id"].tolist()
    inherited = [
        f"Broken by the original in the study: {requirement_text(own)}."
        for number, own in enumerate((section.requirement for section in study.require), 1)
        if number in failed and (own in unchecked or own.table == "comparisons")
    ]
    changes = [
        {"label": label, "axis": axis, "group": name, "documents": inside.sum()}
        | {"newly flagged": (change[inside] > 0).sum(), "no longer flagged": (change[inside] < 0).sum()}
        for label, change in (
            (label, small.predicted[label] - original.predicted[label]) for label in original.predicted
        )
        for (axis, name), inside in [(("", "all"), np.ones(len(texts), bool)), *population.groups.items()]
    ]
    return QuantisedAudit(findings, pd.DataFrame(changes), _batch_effect(model, texts, alone), inherited, unchecked)


def _population(exported: Exported, study: Study, predictions: pd.DataFrame) -> Population:
    documents = exported.test_documents
    documents = documents.drop(columns="weight") if documents["weight"].isna().all() else documents
    truth = predictions.pivot(index="doc_id", columns="label", values="truth").loc[documents["doc_id"]]
    groups = exported.rows(
        f"SELECT axis, group_name FROM group_counts WHERE {_OF_THE_MODEL} AND split = 'test' ORDER BY ALL"
    )
    memberships, unknown = (
        exported.rows(f"FROM {name} WHERE {_OF_THE_MODEL}") for name in ("memberships", "unknown_groups")
    )
    names = list(groups.itertuples(index=False, name=None))
    return Population.of(documents, truth, memberships, names, study.fairness.reliability, unknown)


def _rescored(exported: Exported, predictions: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    """The predictions with other scores. A document keeps its threshold, unless that depends on rival classes."""
    card = exported.card
    rows = pd.Index(exported.test_documents["doc_id"]).get_indexer(predictions["doc_id"])
    columns = pd.Index(card.labels).get_indexer(predictions["label"])
    rescored = predictions.assign(score=scores[rows, columns])
    if card.exclusive:
        rescored["threshold"] = pd.DataFrame(card.thresholds(scores), columns=card.labels).to_numpy(float)[
            rows, columns
        ]
    is_flagged = (rescored["score"] >= rescored["threshold"]).astype("boolean")
    return rescored.assign(predicted=is_flagged.mask(rescored["threshold"].isna()))


def _batch_effect(model: OnnxModel, texts: list[str], alone: np.ndarray) -> str:
    """A quantised encoder scales each layer's input by the largest value in its batch."""
    texts = texts[: max(_BATCH, int(np.searchsorted(np.cumsum(list(map(len, texts[:_TEXTS_BATCHED]))), 100_000)))]
    batched = [model.outputs(texts[start : start + _BATCH], ["scores"])[0] for start in range(0, len(texts), _BATCH)]
    moves = abs(np.concatenate(batched) - alone[: len(texts)])
    return (
        f"A score depends on its batch: in batches of {_BATCH}, the scores of {len(texts):,} of those documents move "
        f"by {moves.mean():.2g} on average and {moves.max():.2g} at most. The scores' standard deviation is "
        f"{alone.std(axis=0).mean():.2g}."
    )
