"""Requirements and findings. They sum up several arms, so each of their rows names its arm."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from haspi_assets.auditing.findings.ranked import SOURCES, ranked_findings
from haspi_assets.auditing.measure import joined
from haspi_assets.auditing.requirements.finding import RequirementFinding, requirement_finding
from haspi_assets.auditing.requirements.judging import Scope, judge
from haspi_assets.auditing.requirements.records import OutcomeRow, Requirement, RequirementOutcome
from haspi_assets.auditing.rows import Model, typed
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Need, Step, merged, reads
from haspi_assets.report.figures import basic as figures
from haspi_assets.report.sentences.findings import findings_table
from haspi_assets.report.sentences.names import ModelNames
from haspi_assets.report.sentences.requirements import exemptions_of, outcome_text, requirement_text, requirements_table
from haspi_assets.study_file.judging_sections import MarginsSection, RequirementSection
from haspi_assets.study_file.requirements import refuse_unknown_names


class _Broken(NamedTuple):
    number: int
    requirement: str
    outcome: str


REQUIREMENT = Check[_Broken](
    "requirement",
    "error",
    "the requirement to hold in every row that it covers",
    failure=lambda broken: (
        f"The requirement ‘{broken.requirement}’ is not met: {broken.outcome} So `run` exits with status 3. "
        f"Improve the model, or change entry {broken.number} of `require`."
    ),
    stops=False,
)
_MODEL_COLUMNS = ("encoder", "arm", "seed", "fold", "reference", "reference_encoder")


def _named_tables(build: Build, needs: Iterable[Need[Step]], tables: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Join the named tables of these steps, with the columns by which the warehouse names each row's model."""
    parts = []
    for need in needs:
        for cell, artefact in build.read_all(need).items():
            names = cell.step.names(build.planner, cell)
            columns = {key: names[key] for key in _MODEL_COLUMNS if key in names}
            parts.append({table: artefact.table(table).assign(**columns) for table in tables if artefact.has(table)})
    return joined(parts)


class RequirementCheck(Step, kind="requirement"):
    """A limit that the results must keep. A broken requirement makes `run` exit with status 3."""

    version = 4
    concludes = True
    tables = tables_named("requirements")
    results: Mapping[str, Need[Step]] = reads()
    wanted: RequirementSection = merged()
    number: int
    """The requirement's place in the study's `require`, from 1."""
    models: list[Model]
    splits: list[str]
    axes: list[tuple[str, str]]
    """The splits and axes that should have groups."""
    reference_arm: str | None = None
    is_sampled: bool = False

    @property
    def requirement(self) -> Requirement:
        return self.wanted.requirement

    @property
    def checks(self) -> Sequence[Check]:
        return [REQUIREMENT]

    @property
    def in_words(self) -> str:
        return requirement_text(self.requirement) + exemptions_of(self.requirement)

    @property
    def description(self) -> str:
        return f"Requires {self.in_words}."

    @property
    def arms_read(self) -> set[str]:
        """The arms whose results the requirement reads, including the reference of a comparison."""
        steps = (step for source in self.upstream() for step in (source, *source.upstream()))
        return {step.place.arm for step in steps if step.place.arm}

    def is_wanted_for(self, arms: set[str], encoders: set[str | None]) -> bool:
        return self.arms_read <= arms

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {}

    def preflight(self, planner: Planner) -> None:
        # Labels that come from `classes` are known only once the corpus is read.
        needs_corpus = planner.study.corpus.classes and self.wanted.label
        labels = list(planner.corpus.labels["label"].unique()) if needs_corpus else None
        refuse_unknown_names(planner.study, labels)

    def build(self, build: Build) -> Result:
        tables = _named_tables(build, self.results.values(), self.requirement.tables)
        outcomes = judge(
            self.requirement, tables, Scope(self.models, self.splits, self.axes, self.reference_arm, self.is_sampled)
        )
        table = requirements_table(self.number, self.requirement, outcomes)
        rows = typed(OutcomeRow, table)
        holds = not any(row.fails for row in rows)
        actual = outcome_text(rows, ModelNames(encoder for encoder, _ in self.models))
        check = replace(REQUIREMENT, expected=self.in_words)
        result = check.passed(actual) if holds else check.failed(actual, _Broken(self.number, self.in_words, actual))
        return Result(
            tables={"requirements": table},
            headline={"requirement": self.in_words, "holds": "yes" if holds else "no", "rows": len(table)},
            preview=table.drop(columns=["requirement", "requirement_id"]).sort_values("met").dropna(axis=1, how="all"),
            checks=[result],
        )


class Findings(Step):
    """Everything that can be said about the study, in sentences, with what matters most first."""

    version = 4
    concludes = True
    tables = tables_named("findings")
    results: Mapping[str, Need[Step]] = reads()
    requirements: Mapping[str, Need[RequirementCheck]] = reads()
    models: list[Model]
    splits: list[str]
    margins: MarginsSection

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {}

    def _unbuilt(self, planner: Planner) -> dict[RequirementCheck, str]:
        """The requirements that cover an arm of this run and are not built, each with the --arm options that it lacks.

        They count as broken. Otherwise a run with --arm could pass a requirement by leaving it unchecked.
        """
        unbuilt = {}
        for step in (need.step for need in self.requirements.values()):
            covers_run = not planner.arms or step.wanted.arm in (None, *planner.arms)
            if covers_run and not planner.artefact(Cell(step)):
                missing_arms = sorted(step.arms_read - planner.arms) if planner.arms else []
                unbuilt[step] = " ".join(f"--arm {name}" for name in missing_arms)
        return unbuilt

    def outside(self, planner: Planner) -> dict[str, str]:
        return {
            f"unchecked:{step.number}": f"{step.in_words} {options}" for step, options in self._unbuilt(planner).items()
        }

    def _of_requirements(self, build: Build) -> Iterator[RequirementFinding]:
        unbuilt = self._unbuilt(build.planner)
        for need in self.requirements.values():
            step = need.step
            tables = [artefact.table("requirements") for artefact in build.read_all(need).values()]
            if step in unbuilt:
                outcome = RequirementOutcome(status="unchecked", cause="not_built", detail=unbuilt[step])
                tables = [requirements_table(step.number, step.requirement, [outcome])]
            yield from (requirement_finding(step.number, step.requirement, typed(OutcomeRow, rows)) for rows in tables)

    def build(self, build: Build) -> Result:
        missing = [need.step.place for need in self.results.values() if not build.read_all(need)]
        findings = ranked_findings(
            _named_tables(build, self.results.values(), SOURCES),
            of_requirements=list(self._of_requirements(build)),
            models=self.models,
            splits=self.splits,
            margins=self.margins.margins,
            unbuilt={(place.encoder, str(place.arm)) for place in missing},
        )
        table = findings_table(findings)
        counts = table["kind"].value_counts(sort=False)
        return Result(
            tables={"findings": table},
            headline={"first finding": next(iter(table["sentence"]), None)}
            | {f"{kind} findings": count for kind, count in counts.items()},
            preview=table[["rank", "kind", "sentence"]],
            figure=figures.bars(counts, "Findings"),
        )
