"""The tables of a study whose arms are columns of one table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.comparisons.order import refuse_unknown_primary
from haspi_assets.auditing.findings.ranked import ranked_findings
from haspi_assets.auditing.measure import ArmOnSplit, ReferenceArm, SliceSources, Tables, joined, labelled_with, measure
from haspi_assets.auditing.population import Group, Outputs, Population, with_fillers
from haspi_assets.auditing.requirements.finding import requirement_finding
from haspi_assets.auditing.requirements.judging import Scope, judge
from haspi_assets.auditing.requirements.records import OutcomeRow
from haspi_assets.auditing.rows import Model, typed
from haspi_assets.auditing.score_checks import check_scores
from haspi_assets.corpora.groups.columns import column_groups
from haspi_assets.corpora.user_files.documents import require_distinct_ids
from haspi_assets.corpora.user_files.labels import UNLABELLED, read_labels, require_binary
from haspi_assets.corpora.user_files.scores import score_column, verdict_notes
from haspi_assets.errors import InputError
from haspi_assets.in_memory.documents import TEXTS, document_tables
from haspi_assets.in_memory.result import AuditResult
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.exclusive import require_a_class, whole_rows
from haspi_assets.models.decisions.predictions import probabilities_of
from haspi_assets.models.decisions.thresholds import Decision, unscored
from haspi_assets.report.sentences.findings import findings_table
from haspi_assets.report.sentences.requirements import requirements_table
from haspi_assets.study_file.arms.scores import ScoresArm
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.cells import cell_text, coded
from haspi_assets.tables.numbers import read_weights

_ON_DEMAND = ("breakdowns", "group_breakdowns", "group_performance")


def _stripped(cells: pd.Series) -> pd.Series:
    return coded(cells, lambda cell: cell_text(cell).strip() or None)


def _population(study: Study, path: Path, table: pd.DataFrame, notes: list[str], exclusive: bool) -> Population:
    """Adds to `notes` what may not have been meant."""
    corpus = study.corpus
    labels, doubts = read_labels(path, table, corpus)
    require_binary(path, labels)
    notes += doubts
    truth = {
        name: pd.arrays.BooleanArray((cells == "1").to_numpy(), (cells == UNLABELLED).to_numpy())
        for name, cells in labels.items()
    }
    if exclusive and len(odd := np.flatnonzero(pd.DataFrame(truth).sum(axis=1) != 1)):
        raise InputError(f"{path}, row {table.index[odd[0]]}: it should have exactly one of the exclusive classes.")
    documents = pd.DataFrame({"doc_id": np.arange(1, len(table) + 1), "cluster": np.nan}, table.index)
    if corpus.id:
        documents["doc_id"] = _stripped(table[corpus.id])
        require_distinct_ids(documents.assign(origin=f"{path}, row " + table.index.astype("str")), corpus.id)
    if corpus.cluster:
        documents["cluster"] = _stripped(table[corpus.cluster])
    if corpus.weight:
        documents["weight"] = read_weights(path, table[corpus.weight])
    groups, rests = dict[Group, np.ndarray](), dict[Group, np.ndarray]()
    for axis in sorted(study.groups):
        names, doubts = column_groups(table, axis, study.groups[axis], path)
        notes += doubts
        unknown, *members = _members(names, table.index)
        of_axis = {(axis, name): inside for name, inside in zip(names.cat.categories, members, strict=True)}
        groups |= dict(sorted(of_axis.items()))
        rests |= {group: ~(unknown | inside) for group, inside in of_axis.items()} if unknown.any() else {}
    return Population(documents, pd.DataFrame(truth), groups, study.fairness.reliability, rests)


def _members(names: pd.Series, rows: pd.Index) -> list[np.ndarray]:
    """The rows whose group is unknown, and then each group's."""
    codes, count = names.cat.codes.to_numpy(), len(names.cat.categories)
    if names.index.equals(rows):
        return [codes == code for code in range(-1, count)]
    members = np.zeros((count + 1, len(rows)), bool)
    members[codes.astype(int) + 1, rows.get_indexer(names.index)] = True
    return list(members)


def _outputs(arm: ScoresArm, path: Path, table: pd.DataFrame, labels: list[str], exclusive: bool) -> Outputs:
    scores = {label: score_column(path, table, rule).to_numpy(float) for label, rule in arm.scores.items()}
    if exclusive:
        scores = dict(zip(scores, whole_rows(np.column_stack(list(scores.values()))).T, strict=True))
    no_verdict = {label: lacking for label, values in scores.items() if (lacking := np.isnan(values)).any()}
    scores |= {label: with_fillers(scores[label], lacking) for label, lacking in no_verdict.items()}
    given = {label: cut for label, cut in arm.thresholds.items() if cut is not None}
    reasons = {label: str(unscored(label).reason) for label in labels if label not in scores}
    cuts: dict[str, Any] = given
    if exclusive:
        if reasons:
            raise InputError(
                f"The classes are exclusive, and there is no score for {next(iter(reasons))}. "
                "Give a score for every class."
            )
        card = Card([Decision(label, given[label]) for label in labels], None, "head", exclusive=True)
        require_a_class(together := np.column_stack([scores[label] for label in labels]), table.index, f"{path}, row")
        cuts = card.thresholds(together)
    predicted = {label: (values >= cuts[label]).astype(float) for label, values in scores.items()}
    probabilities = {label: values for label, values in scores.items() if probabilities_of(values) is not None}
    beyond_threshold = {label: values - cuts[label] for label, values in scores.items()} if exclusive else {}
    return Outputs(
        scores, predicted, None, reasons, probabilities, {} if exclusive else given, beyond_threshold, no_verdict
    )


def audit_table(
    study: Study, path: Path, table: pd.DataFrame, exclusive_arms: Collection[str], notes: list[str]
) -> AuditResult:
    """`exclusive_arms` pick exactly one class, as all do where the study's classes are `exclusive`. `notes` grows."""
    rules = {name: arm for name, arm in study.arms.items() if isinstance(arm, ScoresArm)}
    exclusive = {name: bool(study.corpus.exclusive or name in exclusive_arms) for name in rules}
    population = _population(study, path, table, notes, any(exclusive.values()))
    models = {name: _outputs(rules[name], path, table, list(population.actual), exclusive[name]) for name in rules}
    slice_sources = _slice_sources(study, table, population) if study.slices else None
    arms = {
        name: ArmOnSplit(population=population, models=[model], exclusive=exclusive[name], slice_sources=slice_sources)
        for name, model in models.items()
    }
    applies = {"performance": True, "fairness": study.groups, "disparities": study.groups, "slices": study.slices}
    if primary := study.primary.primary if study.primary else None:
        refuse_unknown_primary(primary, population)
    tables = _measured(arms, "error_rates", "verdict_counts", *(name for name in applies if applies[name]))
    reference = ReferenceArm([models[study.reference_arm]], study.margins.margins, primary=primary)
    compared = {name: replace(arm, reference=reference) for name, arm in arms.items() if name != study.reference_arm}
    tables |= labelled_with(_measured(compared, "comparisons"), reference=study.reference_arm, reference_encoder=None)
    for arm in (*arms.values(), *compared.values()):
        arm.population.cached_sides.clear()
    areas = tables["performance"].loc[lambda rows: rows["metric"] == "auroc"]
    for name, model in models.items():
        notes += verdict_notes(table, rules[name].scores)
        aurocs = dict(areas.loc[areas["arm"] == name, ["label", "value"]].to_numpy())
        checks = check_scores({} if exclusive[name] else model.scores, aurocs)
        notes += [f"‘{name}’: {check['detail']}" for check in checks if not check["passed"]]
    return AuditResult(
        study,
        len(table),
        notes,
        tables | _conclusions(study, tables),
        partial(_measured, arms, *_ON_DEMAND),
        partial(document_tables, study, table, population, models),
    )


def _measured(arms: Mapping[str, ArmOnSplit], *measures: str) -> Tables:
    return joined(
        [labelled_with(measure(arm, *measures), encoder=None, arm=name, split="test") for name, arm in arms.items()]
    )


def _slice_sources(study: Study, table: pd.DataFrame, population: Population) -> SliceSources:
    corpus = study.corpus
    texts = table[TEXTS].tolist() if corpus.text else [""] * len(table)
    kept = {name: coded(table[name], lambda cell: cell_text(cell) or None) for name in corpus.keep or ()}
    return SliceSources(population, texts, pd.DataFrame(kept).astype("str"))


def _conclusions(study: Study, tables: Tables) -> Tables:
    """The tables `requirements` and `findings`."""
    models: list[Model] = [(None, arm) for arm in study.arms]
    parts, of_requirements = [], []
    for number, section in enumerate(study.require, 1):
        requirement = section.requirement
        covered = [model for model in models if requirement.covers(model, study.reference_arm)]
        scope = Scope(covered, ["test"], [("test", axis) for axis in study.groups], study.reference_arm)
        outcomes = judge(requirement, tables, scope)
        rows = requirements_table(number, requirement, outcomes)
        parts.append({"requirements": rows})
        of_requirements.append(requirement_finding(number, requirement, typed(OutcomeRow, rows)))
    findings = ranked_findings(tables, of_requirements=of_requirements, models=models, margins=study.margins.margins)
    return joined(parts) | {"findings": findings_table(findings)}
