"""Tests across an arm's seeds and folds, and between arms."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from haspi_assets.auditing.comparisons.by_seed import compare_models
from haspi_assets.auditing.comparisons.paired import against_random
from haspi_assets.auditing.gaps.registry import gaps_version
from haspi_assets.auditing.measure import ArmOnSplit, ReferenceArm, joined, labelled_with, measure
from haspi_assets.auditing.population import Outputs, Population, Reliability
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import WINNER, Cell, Step, reads
from haspi_assets.pipeline.steps.corpus import Splits, by_split
from haspi_assets.pipeline.steps.groups import Groups
from haspi_assets.pipeline.steps.judging import Faithfulness
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.report.figures import basic as figures
from haspi_assets.report.sentences.groups import worst_group
from haspi_assets.study_file.judging_sections import FairnessSection, MarginsSection

Replicate = tuple[int | None, int | None]
"""A seed, and a fold."""


def _ranks(predictions: pd.DataFrame) -> pd.Series:
    """Each score's rank, from 0 to 1. Each fold's model has a scale of its own, so only ranks can be pooled."""
    scores = predictions.groupby("label")["score"]
    return (scores.rank() - 0.5) / scores.transform("size")


def _changes(table: pd.DataFrame, difference: str) -> Any:
    """A figure of the clearest changes on the test split."""
    rows = table[table["split"] == "test"].sort_values("p_adjusted").assign(value=lambda rows: rows["delta"])
    return figures.intervals(
        rows, ["verdict", "metric", "group_name", "explainer"], f"{difference}, with 95% intervals"
    )


@dataclass(frozen=True)
class ArmResults:
    """What a step over all seeds reads of an arm."""

    predictions: Predictions
    selection: Step | None
    faithfulness: Faithfulness | None = None

    def outputs(self, build: Build, split: str, population: Population) -> dict[float | None, dict[Replicate, Outputs]]:
        """By λ and replicate. The λ None is each seed's selected one.

        On `test`, a seed's folds together predict each document once. On a further file, each fold is a replicate.
        """
        parts: dict[tuple[float | None, Replicate], dict[str, list[pd.DataFrame]]] = defaultdict(
            lambda: defaultdict(list)
        )
        winners = {cell.seed: choice.record["facts"][WINNER] for cell, choice in build.read_all(self.selection).items()}
        for table, step in {"predictions": self.predictions, "document_faithfulness": self.faithfulness}.items():
            for cell, artefact in build.read_all(step).items():
                if artefact.has(table):
                    rows, winner = (
                        artefact.table(table).loc[lambda rows: rows["split"] == split],
                        winners.get(cell.seed),
                    )
                    if step is self.predictions and cell.fold is not None:
                        rows = rows.assign(score=_ranks(rows))
                    its_strength = winner if cell.strength is None else cell.strength
                    for strength in {its_strength, None} if its_strength == winner else {its_strength}:
                        parts[strength, (cell.seed, None if split == "test" else cell.fold)][table].append(rows)
        runs: dict[float | None, dict[Replicate, Outputs]] = defaultdict(dict)
        for (strength, replicate), tables in parts.items():
            runs[strength][replicate] = population.outputs(*map(pd.concat, tables.values()))
        return runs


class OverModels(Step):
    """About all of an arm's models, so its rows name none."""

    arm: ArmResults = reads()
    groups: Groups = reads()
    split: Splits = reads()

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {"encoder": self.place.encoder, "arm": self.place.arm}

    def populations(self, build: Build, reliability: Reliability) -> dict[str, Population]:
        splits = self.split.load(build).items()
        return {name: self.groups.population(build, name, split, reliability) for name, split in splits}

    def on_split(self, build: Build, split: str, population: Population) -> ArmOnSplit:
        """The arm's selected models."""
        return ArmOnSplit(
            population=population,
            models=list(self.arm.outputs(build, split, population)[None].values()),
            exclusive=self.arm.predictions.exclusive,
            against=self.groups.against_in(split),
        )


class Disparities(OverModels):
    """Which groups the arm treats differently from the rest: signed gaps across seeds, tested as one family."""

    version = 3
    tables = tables_named("disparities")
    min_group: int
    min_positives: int
    reliable_labels: list[str] | None

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"gaps": gaps_version()}

    def build(self, build: Build) -> Result:
        # Requirements read the gaps of all folds together, since a small fold's absolute gap is biased upward.
        measures = ["disparities", "fairness"] if self.arm.predictions.place.folds else ["disparities"]
        reliability, parts = Reliability(self.min_group, self.min_positives, self.reliable_labels), []
        for split, population in self.populations(build, reliability).items():
            parts.append(labelled_with(measure(self.on_split(build, split, population), *measures), split=split))
        tables = joined(parts)
        table = tables["disparities"]
        tested = table[table["metric"] != "base_rate_gap"].sort_values("p_adjusted")
        shown = ["split", "label", "axis", "group_name", "metric", "signed_gap", "ci_low", "ci_high", "p_adjusted"]
        return Result(
            tables=tables,
            headline={
                "worst group": worst_group(table),
                "gaps tested": tested["p_adjusted"].count(),
                "gaps not tested": tested["p_adjusted"].isna().sum(),
            },
            preview=tested[shown],
            figure=figures.intervals(
                tested.assign(value=tested["signed_gap"]),
                ["metric", "label", "group_name"],
                "Group − rest, with 95% intervals",
            ),
        )


class RandomComparisons(OverModels):
    """Does each explainer beat a random ranking? A paired test over the explained documents, and over seeds."""

    tables = tables_named("random_comparisons")
    min_group: int
    margins: MarginsSection
    removal: str = "delete"

    def build(self, build: Build) -> Result:
        table = by_split(
            {
                split: against_random(
                    population, self.on_split(build, split, population).models, self.margins.margins, self.removal
                )
                for split, population in self.populations(build, Reliability(self.min_group)).items()
            }
        )
        return Result(
            tables={"random_comparisons": table},
            headline=table["verdict"].value_counts().to_dict(),
            preview=table[["split", "explainer", "metric", "delta", "ci_low", "ci_high", "verdict", "reason"]],
            figure=_changes(table, "Explainer − random ranking"),
        )


def _paired(
    models: dict[Replicate, Outputs], references: dict[Replicate, Outputs]
) -> dict[Replicate, tuple[Outputs, Outputs]]:
    """By seed and fold. A model that has no seed is paired with each of the other arm's."""
    seeded = sorted(replicate for replicate in {*models, *references} if replicate[0] is not None)
    return {
        (seed, fold): (
            models.get((seed, fold)) or models[None, fold],
            references.get((seed, fold)) or references[None, fold],
        )
        for seed, fold in seeded or models
    }


class Comparisons(OverModels):
    """Did it help? Performance, fairness and faithfulness against the reference, with Holm-corrected verdicts."""

    version = 4
    tables = tables_named("comparisons", "seed_comparisons")
    reference: ArmResults = reads()
    fairness: FairnessSection
    margins: MarginsSection

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        other = self.reference.predictions.place
        return super().names(planner, cell) | {"reference_encoder": other.encoder, "reference": other.arm}

    def is_wanted_for(self, arms: set[str], encoders: set[str | None]) -> bool:
        return {self.place.arm, self.reference.predictions.place.arm} <= arms

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"gaps": gaps_version()}

    def build(self, build: Build) -> Result:
        margins, across, by_seed = self.margins.margins, [], []
        n_seeds = len(self.arm.predictions.place.seeds or self.reference.predictions.place.seeds)
        for split, population in self.populations(build, self.fairness.reliability).items():
            by_strength = self.arm.outputs(build, split, population)
            references = self.reference.outputs(build, split, population)[None]
            compared_models: dict[tuple[int, Replicate], pd.DataFrame] = {}
            for strength in sorted(by_strength, key=lambda strength: -1 if strength is None else strength):
                pairs = _paired(by_strength[strength], references)
                arm = ArmOnSplit(
                    population=population,
                    models=[model for model, _ in pairs.values()],
                    against=self.groups.against_in(split),
                    reference=ReferenceArm([reference for _, reference in pairs.values()], margins, n_seeds),
                )
                across.append(measure(arm, "comparisons")["comparisons"].assign(split=split, strength=strength))
                for (seed, fold), (model, reference) in pairs.items():
                    # The selected λ comes round again under its own name.
                    key = (hash(b"".join(scores.tobytes() for scores in model.scores.values())), (seed, fold))
                    if key not in compared_models:
                        draws = self.fairness.draws
                        compared_models[key] = compare_models(
                            arm.compared, model, reference, draws=draws, margins=margins
                        )
                    by_seed.append(compared_models[key].assign(split=split, strength=strength, seed=seed, fold=fold))
                build.progress(len(across), len(self.split) * len(by_strength), "comparisons")
        table = pd.concat(across, ignore_index=True).astype({"strength": float})
        each = pd.concat(by_seed, ignore_index=True).astype({"strength": float, "seed": "Int64", "fold": "Int64"})
        selected = table[table["strength"].isna()]
        shown = ["split", "metric", "label", "group_name", "explainer", "delta", "ci_low", "ci_high", "verdict"]
        return Result(
            tables={"comparisons": table, "seed_comparisons": each},
            headline=selected["verdict"].value_counts().to_dict(),
            preview=selected.sort_values("p_adjusted")[shown],
            figure=_changes(selected, "Arm − reference"),
        )
