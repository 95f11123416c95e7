"""Tests across an arm's seeds and folds, and between arms."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.comparisons.by_seed import compare_models
from haspi_assets.auditing.comparisons.order import refuse_unknown_primary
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
from haspi_assets.study_file.judging_sections import FairnessSection, MarginsSection, PrimarySection

Replicate = tuple[int | None, int | None]
"""A seed, and a fold."""


def _ranks(predictions: pd.DataFrame) -> pd.Series:
    """Each score's rank, from 0 to 1. Each fold's model scores on a different scale, so only ranks can be pooled."""
    scores = predictions.groupby("label")["score"]
    return (scores.rank() - 0.5) / scores.transform("count")


def _changes(table: pd.DataFrame, difference: str) -> Any:
    """A figure of the clearest changes on the test split."""
    rows = table[table["split"] == "test"].sort_values("p_adjusted").assign(value=lambda rows: rows["delta"])
    return figures.intervals(
        rows,
        ["verdict", "metric", "label", "axis", "group_name", "explainer", "removal", "top_fraction"],
        f"{difference}, with 95% intervals",
    )


@dataclass(frozen=True)
class ArmResults:
    """The steps of one arm that a test across its seeds reads."""

    predictions: Predictions
    selection: Step | None
    faithfulness: Faithfulness | None = None

    def outputs(self, build: Build, split: str, population: Population) -> dict[float | None, dict[Replicate, Outputs]]:
        """The models' outputs on a split, by λ and then by replicate. The key None holds the selected models.

        On `test`, a seed's folds together predict each document once. On a further file, each fold is a replicate.
        Each fold has its own winner, so a selected replicate on `test` may join several λ.
        """
        parts: dict[tuple[float | None, Replicate], dict[str, list[pd.DataFrame]]] = defaultdict(
            lambda: defaultdict(list)
        )

        def replicate_of(cell: Cell) -> Replicate:
            return cell.seed, None if split == "test" else cell.fold

        winners: dict[Replicate, dict[int | None, float]] = defaultdict(dict)
        for cell, choice in build.read_all(self.selection).items():
            winners[replicate_of(cell)][cell.fold] = choice.record["facts"][WINNER]
        for table, step in {"predictions": self.predictions, "document_faithfulness": self.faithfulness}.items():
            for cell, artefact in build.read_all(step).items():
                if not artefact.has(table):
                    continue
                rows = artefact.table(table).loc[lambda rows: rows["split"] == split]
                if step is self.predictions and cell.fold is not None:
                    rows = rows.assign(score=_ranks(rows), raw_score=rows["score"])
                replicate = replicate_of(cell)
                winner = winners[replicate].get(cell.fold)
                strengths: set[float | None]
                if cell.strength is not None:
                    strengths = {cell.strength, None} if cell.strength == winner else {cell.strength}
                else:  # only the winner was explained, which covers a λ's documents only if every fold chose that λ
                    strengths = {winner, None} if set(winners[replicate].values()) == {winner} else {None}
                for strength in strengths:
                    parts[strength, replicate][table].append(rows)
        outputs: dict[float | None, dict[Replicate, Outputs]] = defaultdict(dict)
        for (strength, replicate), tables in parts.items():
            outputs[strength][replicate] = population.outputs(*map(pd.concat, tables.values()))
        return outputs


class OverModels(Step):
    """A step about all of an arm's models together, so its rows name no single model."""

    arm: ArmResults = reads()
    groups: Groups = reads()
    split: Splits = reads()

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {"encoder": self.place.encoder, "arm": self.place.arm}

    def populations(self, build: Build, reliability: Reliability) -> dict[str, Population]:
        splits = self.split.load(build).items()
        return {name: self.groups.population(build, name, split, reliability) for name, split in splits}

    def on_split(self, build: Build, split: str, population: Population) -> ArmOnSplit:
        """The arm's selected models, ready to be measured on one split."""
        return ArmOnSplit(
            population=population,
            models=list(self.arm.outputs(build, split, population)[None].values()),
            exclusive=self.arm.predictions.exclusive,
            against=self.groups.against_in(split),
        )


class Disparities(OverModels):
    """Which groups the arm treats differently from the rest: signed gaps across seeds, tested as one family."""

    version = 4
    tables = tables_named("disparities")
    min_group: int
    min_positives: int
    reliable_labels: list[str] | None

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"gaps": gaps_version()}

    def build(self, build: Build) -> Result:
        # Requirements read the gaps of all folds together, since a small fold's absolute gap is biased upward.
        measures = ["disparities", "fairness"] if self.arm.predictions.place.folds else ["disparities"]
        reliability = Reliability(self.min_group, self.min_positives, self.reliable_labels)
        parts = []
        for split, population in self.populations(build, reliability).items():
            parts.append(labelled_with(measure(self.on_split(build, split, population), *measures), split=split))
        tables = joined(parts)
        table = tables["disparities"]
        tested = table[table["metric"] != "base_rate_gap"].sort_values("p_adjusted")
        columns = ["split", "label", "axis", "group_name", "metric", "signed_gap", "ci_low", "ci_high", "p_adjusted"]
        return Result(
            tables=tables,
            headline={
                "worst group": worst_group(table),
                "gaps tested": tested["p_adjusted"].count(),
                "gaps not tested": tested["p_adjusted"].isna().sum(),
            },
            preview=tested[columns],
            figure=figures.intervals(
                tested.assign(value=tested["signed_gap"]),
                ["metric", "label", "group_name"],
                "Group − rest, with 95% intervals",
            ),
        )


class VerdictCounts(OverModels):
    """The documents that the arm left without a verdict, or saw only in part, by group."""

    tables = tables_named("verdict_counts")

    def build(self, build: Build) -> Result:
        predictions = (artefact.table("predictions") for artefact in build.read_all(self.arm.predictions).values())
        if not any(rows["score"].hasnans or np.any(rows.get("is_cut", False)) for rows in predictions):
            return Result(headline={"documents without a verdict": 0})
        table = by_split(
            {
                split: measure(self.on_split(build, split, population), "verdict_counts")["verdict_counts"]
                for split, population in self.populations(build, Reliability()).items()
            }
        )
        totals, of_groups = table[table["axis"].isna()], table.dropna(subset="axis")
        return Result(
            tables={"verdict_counts": table},
            headline={"documents without a verdict": totals["n_no_verdict"].sum(), "cut": totals["n_cut"].sum()},
            preview=table,
            figure=figures.bars(of_groups.groupby("group_name")["group_value"].mean(), "Share without a verdict"),
        )


class RandomComparisons(OverModels):
    """Does each explainer beat a random ranking? A paired test over the explained documents, and over seeds."""

    tables = tables_named("random_comparisons")
    min_group: int
    margins: MarginsSection
    removal: str = "delete"

    def build(self, build: Build) -> Result:
        tables = {}
        for split, population in self.populations(build, Reliability(self.min_group)).items():
            models = self.on_split(build, split, population).models
            tables[split] = against_random(population, models, self.margins.margins, self.removal)
        table = by_split(tables)
        return Result(
            tables={"random_comparisons": table},
            headline=table["verdict"].value_counts().to_dict(),
            preview=table[["split", "explainer", "metric", "delta", "ci_low", "ci_high", "verdict", "reason"]],
            figure=_changes(table, "Explainer − random ranking"),
        )


def _paired(
    models: dict[Replicate, Outputs], references: dict[Replicate, Outputs]
) -> dict[Replicate, tuple[Outputs, Outputs]]:
    """Pair each model with the reference of its seed and fold. A model with no seed is paired with every seed."""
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

    version = 5
    tables = tables_named("comparisons", "error_changes", "seed_comparisons")
    reference: ArmResults = reads()
    fairness: FairnessSection
    margins: MarginsSection
    primary: PrimarySection | None = None

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        reference = self.reference.predictions.place
        return super().names(planner, cell) | {"reference_encoder": reference.encoder, "reference": reference.arm}

    def is_wanted_for(self, arms: set[str], encoders: set[str | None]) -> bool:
        return {self.place.arm, self.reference.predictions.place.arm} <= arms

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"gaps": gaps_version()}

    def build(self, build: Build) -> Result:
        margins, primary = self.margins.margins, self.primary.primary if self.primary else None
        across_seeds, by_seed, error_changes = [], [], []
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
                    reference=ReferenceArm([reference for _, reference in pairs.values()], margins, n_seeds, primary),
                )
                if primary and split == "test":
                    refuse_unknown_primary(primary, arm.compared.with_groups_of(population))
                tables = labelled_with(measure(arm, "comparisons"), split=split)
                across_seeds.append(tables["comparisons"].assign(strength=strength))
                if strength is None:
                    error_changes.append(tables["error_changes"])
                # The published bootstrap knows nothing of a log's sample.
                for (seed, fold), (model, reference) in () if build.planner.study.is_of_a_log else pairs.items():
                    # The selected model appears twice, under None and under its λ, and is compared only once.
                    outputs = (*model.scores.values(), *model.predicted.values())
                    key = (hash(b"".join(values.tobytes() for values in outputs)), (seed, fold))
                    if key not in compared_models:
                        draws = self.fairness.draws
                        compared_models[key] = compare_models(
                            arm.compared, model, reference, draws=draws, margins=margins
                        )
                    by_seed.append(compared_models[key].assign(split=split, strength=strength, seed=seed, fold=fold))
                build.progress(len(across_seeds), len(self.split) * len(by_strength), "comparisons")
        table = pd.concat(across_seeds, ignore_index=True).astype({"strength": float})
        tables = {"comparisons": table, "error_changes": pd.concat(error_changes)}
        if by_seed:
            types = {"strength": "float", "seed": "Int64", "fold": "Int64"}
            tables["seed_comparisons"] = pd.concat(by_seed, ignore_index=True).astype(types)
        selected = table[table["strength"].isna()]
        columns = ["split", "metric", "label", "group_name", "explainer", "delta", "ci_low", "ci_high", "verdict"]
        return Result(
            tables=tables,
            headline=selected["verdict"].value_counts().to_dict(),
            preview=selected.sort_values("p_adjusted")[columns],
            figure=_changes(selected, "Arm − reference"),
        )
