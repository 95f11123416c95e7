"""Requirements and findings: the steps whose rows name arms themselves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from haspi_assets.auditing.findings import SOURCES, findings
from haspi_assets.auditing.findings.requirements import outcome
from haspi_assets.auditing.findings.wording import Names
from haspi_assets.auditing.requirements import judge, unchecked, with_slices
from haspi_assets.auditing.rows import records
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Need, Step, merged, reads
from haspi_assets.report.figures import basic as figures
from haspi_assets.study_file import judging_sections
from haspi_assets.study_file.requirements import refuse_unknown_names

REQUIREMENT = Check("requirement", "error", "the requirement to hold in every row that it covers", stops=False)
Models = list[tuple[str | None, str]]


def _named_rows(build: Build, needs: Iterable[Need[Step]], table: str) -> pd.DataFrame:
    """The table's rows in these steps, with the names that the warehouse would give them."""
    frames = []
    for cell, artefact in (read for need in needs for read in build.read_all(need).items()):
        if artefact.has(table):
            names = cell.step.names(build.planner, cell)
            keys = {"encoder", "arm", "seed", "reference", "reference_encoder"} & set(names)
            frames.append(artefact.table(table).assign(**{key: names[key] for key in keys}))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=["split", "axis"])


class RequirementCheck(Step, kind="requirement"):
    """A limit that results must keep. A broken one makes `run` exit with status 3."""

    version = 2
    concludes = True
    tables = tables_named("requirements")
    results: Mapping[str, Need[Step]] = reads()
    wanted: judging_sections.Requirement = merged()
    models: Models
    """The encoders and arms that it covers."""
    splits: list[str]
    axes: list[tuple[str, str]]
    """The splits and axes that should have groups."""

    @property
    def checks(self) -> Sequence[Check]:
        return [REQUIREMENT]

    @property
    def description(self) -> str:
        return f"Requires {self.wanted.sentence}."

    @property
    def arms_read(self) -> set[str]:
        return {arm for step in self.upstream() for own in (step, *step.upstream()) if (arm := own.place.arm)}

    def is_wanted_for(self, arms: set[str], encoders: set[str | None]) -> bool:
        return self.arms_read <= arms

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {}

    def preflight(self, planner: Planner) -> None:
        needs_file = planner.study.corpus.classes and self.wanted.label
        refuse_unknown_names(planner.study, list(planner.corpus.labels["label"].unique()) if needs_file else None)

    def build(self, build: Build) -> Result:
        rows, sentence = _named_rows(build, self.results.values(), self.wanted.table), self.wanted.sentence
        if self.wanted.no_finding == "harmed":
            searched = (_named_rows(build, self.results.values(), name) for name in ("slices", "slice_searches"))
            rows = with_slices(rows, *searched)
        rows = rows[rows["strength"].isna()] if "strength" in rows else rows
        covered = rows if self.wanted.split else rows[rows["split"].isin(self.splits)]
        table = judge(
            covered, self.wanted.rule, self.models, self.axes, self.splits if self.wanted.is_about_groups else ()
        )
        holds = not (~table["met"]).any()
        actual = outcome(records(table), Names(encoder for encoder, _ in self.models))
        return Result(
            tables={"requirements": table.assign(requirement=sentence)},
            headline={"requirement": sentence, "holds": "yes" if holds else "no", "rows": len(table)},
            preview=table.sort_values("met").dropna(axis=1, how="all"),
            checks=[replace(REQUIREMENT, expected=sentence).result(holds, actual)],
        )


class Findings(Step):
    """Everything that can be said about the study, in sentences, with what matters most first."""

    concludes = True
    tables = tables_named("findings")
    results: Mapping[str, Need[Step]] = reads()
    requirements: Mapping[str, Need[RequirementCheck]] = reads()
    models: Models
    splits: list[str]

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {}

    def _unchecked(self, planner: Planner) -> dict[str, str]:
        """The requirements that are not built, though they cover an arm of this run. Or --arm would open a gate."""
        found = {}
        for number, need in self.requirements.items():
            covers = not planner.arms or need.step.wanted.arm in (None, *planner.arms)
            if covers and not planner.artefact(Cell(need.step)):
                missing = " ".join(f"--arm {name}" for name in sorted(need.step.arms_read - planner.arms))
                found[number] = f"not checked. Add {missing}" if planner.arms else "not checked. Build it first"
        return found

    def outside(self, planner: Planner) -> dict[str, str]:
        sentences = {number: need.step.wanted.sentence for number, need in self.requirements.items()}
        return {
            f"unchecked:{number}": f"{sentences[number]}: {why}" for number, why in self._unchecked(planner).items()
        }

    def build(self, build: Build) -> Result:
        required = []
        for number, need in self.requirements.items():
            own = [artefact.table("requirements") for artefact in build.read_all(need).values()]
            own += [unchecked(why) for other, why in self._unchecked(build.planner).items() if other == number]
            required += [rows.assign(requirement_number=number, requirement=need.step.wanted.sentence) for rows in own]
        steps = [need.step for need in self.results.values() if not build.read_all(need)]
        table = findings(
            **{name: _named_rows(build, self.results.values(), name) for name in SOURCES},
            requirements=pd.concat(required) if required else None,
            models=self.models,
            splits=self.splits,
            unbuilt=list(dict.fromkeys((step.place.encoder, str(step.place.arm)) for step in steps)),
        )
        counts = table["kind"].value_counts(sort=False)
        return Result(
            tables={"findings": table},
            headline={"first finding": next(iter(table["sentence"]), None)}
            | {f"{kind} findings": count for kind, count in counts.items()},
            preview=table[["rank", "kind", "sentence"]],
            figure=figures.bars(counts, "Findings"),
        )
