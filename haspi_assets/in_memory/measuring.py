"""The tables of a study whose arms are columns of one table."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing import breakdowns
from haspi_assets.auditing.comparisons.paired import compare
from haspi_assets.auditing.findings import SOURCES, findings
from haspi_assets.auditing.gaps.disparities import disparities
from haspi_assets.auditing.gaps.fairness import group_gaps
from haspi_assets.auditing.performance import performance
from haspi_assets.auditing.population import Group, Outputs, Population
from haspi_assets.auditing.requirements import judge, with_slices
from haspi_assets.auditing.score_checks import check_scores
from haspi_assets.auditing.slices.candidates import candidates
from haspi_assets.auditing.slices.search import find_slices, units_of
from haspi_assets.corpora.groups.columns import column_groups
from haspi_assets.corpora.user_files.documents import require_distinct_ids
from haspi_assets.corpora.user_files.labels import UNLABELLED, read_labels, require_binary
from haspi_assets.corpora.user_files.scores import score_column, verdict_notes
from haspi_assets.errors import InputError
from haspi_assets.in_memory.documents import document_tables
from haspi_assets.in_memory.result import AuditResult
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.exclusive import require_a_class
from haspi_assets.models.decisions.predictions import probabilities_of
from haspi_assets.models.decisions.thresholds import Decision, unscored
from haspi_assets.study_file.arms.scores import ScoresArm
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.cells import cell_text, coded, document_text
from haspi_assets.tables.numbers import read_weights


def _stripped(cells: pd.Series) -> pd.Series:
    return coded(cells, lambda cell: cell_text(cell).strip() or None)


def _population(study: Study, path: Path, table: pd.DataFrame, notes: list[str]) -> Population:
    corpus = study.corpus
    labels, doubts = read_labels(path, table, corpus)
    require_binary(path, labels)
    notes += doubts
    truth = {
        name: pd.arrays.BooleanArray((own == "1").to_numpy(), (own == UNLABELLED).to_numpy())
        for name, own in labels.items()
    }
    if corpus.exclusive and len(odd := np.flatnonzero(pd.DataFrame(truth).sum(axis=1) != 1)):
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
        own = {(axis, name): inside for name, inside in zip(names.cat.categories, members, strict=True)}
        groups |= dict(sorted(own.items()))
        rests |= {group: ~(unknown | inside) for group, inside in own.items()} if unknown.any() else {}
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
    given = {label: cut for label, cut in arm.thresholds.items() if cut is not None}
    reasons = {label: str(unscored(label).reason) for label in labels if label not in scores}
    cuts: dict[str, Any] = given
    if exclusive:
        if reasons:
            raise InputError(f"The classes are exclusive, and there is no score for {next(iter(reasons))}.")
        card = Card([Decision(label, given[label]) for label in labels], None, "head", exclusive=True)
        require_a_class(together := np.column_stack([scores[label] for label in labels]), table.index, f"{path}, row")
        cuts = card.thresholds(together)
    predicted = {label: (own >= cuts[label]).astype(float) for label, own in scores.items()}
    probabilities = {label: own for label, own in scores.items() if probabilities_of(own) is not None}
    return Outputs(scores, predicted, None, reasons, probabilities, {} if exclusive else given)


def measure(study: Study, path: Path, table: pd.DataFrame) -> AuditResult:
    notes, exclusive = list[str](), bool(study.corpus.exclusive)
    population = _population(study, path, table, notes)
    arms = {name: arm for name, arm in study.arms.items() if isinstance(arm, ScoresArm)}
    models = {name: _outputs(arm, path, table, list(population.actual), exclusive) for name, arm in arms.items()}
    search = _search(study, table, population) if study.slices else None
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for arm, model in models.items():
        own = {"performance": performance(population, model, exclusive=exclusive)}
        if study.groups:
            own["fairness"] = group_gaps(population, model, exclusive=exclusive)
            own["disparities"] = disparities(population, [model])
        if arm != study.reference_arm:
            compared = compare(population, [(model, models[study.reference_arm])], study.margins.margins)
            own["comparisons"] = compared.assign(reference=study.reference_arm, reference_encoder=None)
        for name, rows in (own | (search([model]) if search else {})).items():
            parts[name].append(rows.assign(encoder=None, arm=arm, split="test"))
        notes += verdict_notes(table, arms[arm].scores)
        areas = own["performance"].loc[lambda rows: rows["metric"] == "auroc"]
        checks = check_scores({} if exclusive else model.scores, dict(zip(areas["label"], areas["value"], strict=True)))
        notes += [f"‘{arm}’: {check['detail']}" for check in checks if not check["passed"]]
    tables = {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
    if study.require:
        tables["requirements"] = _requirements(study, tables)
    sources: dict[str, Any] = {name: tables.get(name) for name in (*SOURCES, "requirements")}
    tables["findings"] = findings(**sources, models=[(None, arm) for arm in models])

    def later(name: str) -> pd.DataFrame:
        own = (_breakdown(name, population, model, exclusive).assign(arm=arm) for arm, model in models.items())
        return pd.concat(own, ignore_index=True).assign(split="test")

    on_demand = ["calibration", "threshold_curves", "group_performance", *["confusion"] * exclusive]
    rows = partial(document_tables, study, table, population, models)
    return AuditResult(study, len(table), notes, tables, {name: partial(later, name) for name in on_demand}, rows)


def _breakdown(name: str, population: Population, model: Outputs, exclusive: bool) -> pd.DataFrame:
    if name == "group_performance":
        return breakdowns.group_performance(population, model, exclusive=exclusive)
    return breakdowns.BREAKDOWNS[name](population, model, [None, *population.groups])


def _search(study: Study, table: pd.DataFrame, population: Population) -> Any:
    corpus = study.corpus
    texts = list(map(document_text, table[corpus.text].tolist())) if corpus.text else [""] * len(table)
    kept = {name: coded(table[name], lambda cell: cell_text(cell) or None) for name in corpus.keep or ()}
    found = candidates(texts, population.groups, pd.DataFrame(kept).astype("str"))
    return partial(find_slices, population, found=found, units=units_of(population, texts))


def _requirements(study: Study, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    def rows_of(name: str, arms: list[str]) -> pd.DataFrame:
        return (
            tables[name][tables[name]["arm"].isin(arms)] if name in tables else pd.DataFrame(columns=["split", "axis"])
        )

    parts = []
    for number, wanted in enumerate(study.require, 1):
        left_out = study.reference_arm if wanted.table == "comparisons" else None
        arms = [arm for arm in study.arms if wanted.arm in (None, arm) and arm != left_out]
        rows = rows_of(wanted.table, arms)
        if wanted.no_finding == "harmed":
            rows = with_slices(rows, rows_of("slices", arms), rows_of("slice_searches", arms))
        axes, splits = ([("test", axis) for axis in study.groups], ["test"]) if wanted.is_about_groups else ([], [])
        judged = judge(rows, wanted.rule, [(None, arm) for arm in arms], axes, splits)
        parts.append(judged.assign(requirement=wanted.sentence, requirement_number=number))
    return pd.concat(parts, ignore_index=True)
