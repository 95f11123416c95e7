"""The choice among an arm's λ or amounts, on validation."""

from dataclasses import replace
from typing import Any

import pandas as pd

from haspi_assets.auditing.comparisons.frontier import frontier
from haspi_assets.auditing.gaps.registry import MINIMISED, gaps_version
from haspi_assets.auditing.population import Reliability
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import WINNER, Cell, Step, reads
from haspi_assets.pipeline.steps.corpus import Splits
from haspi_assets.pipeline.steps.groups import Groups
from haspi_assets.pipeline.steps.model import Model
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.report.figures import curves


class Selection(Step):
    """The best λ of this seed and fold, by validation macro-F1. The smallest wins a tie."""

    selects = True
    models: Model = reads()

    def build(self, build: Build) -> Result:
        rows = [
            (cell.strength, model.record["facts"]["macro_f1"]) for cell, model in build.read_all(self.models).items()
        ]
        table = pd.DataFrame(rows, columns=["strength", "macro_f1"], dtype=float)
        table = table.sort_values("strength", ignore_index=True)
        best = table.iloc[table["macro_f1"].fillna(0).argmax()]
        return Result(
            headline={"selected λ": best["strength"], "validation macro_f1": best["macro_f1"]},
            preview=table,
            figure=curves.strength_curve(table, best["strength"]),
            facts={WINNER: float(best["strength"])},
        )


class FairSelection(Step):
    """The strength with the smallest gap on validation, among those that keep the plain model's F1 within a budget."""

    selects = True
    tables = tables_named("frontier")
    predictions: Predictions = reads()
    groups: Groups = reads()
    split: Splits = reads()
    minimise: str
    f1_within: float
    axes: list[str]
    grid: str
    reliability: Reliability

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"strengths": str(self.predictions.place.strengths), "gaps": gaps_version()}

    def names(self, planner: Planner, cell: Cell) -> dict[str, Any]:
        return {"encoder": self.place.encoder, "arm": self.place.arm, "seed": cell.seed, "fold": cell.fold}

    def build(self, build: Build) -> Result:
        stored_as = self.split["validation"].step.split  # with folds, every document is stored under `test`
        population = self.groups.population(build, stored_as, self.split.load(build)["validation"], self.reliability)
        groups = {(axis, name): members for (axis, name), members in population.groups.items() if axis in self.axes}
        models = {
            float(cell.strength or 0): population.outputs(artefact.table("predictions").query("split == 'validation'"))
            for cell, artefact in build.read_all(self.predictions).items()
        }
        plain_model = models[0]
        against = self.groups.against_in(stored_as)
        population = population.judged_by(list(models.values()))
        population = replace(population, groups=groups).with_reference_groups(against, [plain_model])
        only_axis = self.axes[0] if len(self.axes) == 1 else None
        axis_column = pd.array([only_axis] * len(models), "str")
        table = frontier(population, models, self.minimise, self.f1_within)
        [best] = table[table["selected"]].to_dict("records")
        return Result(
            tables={"frontier": table.assign(split="validation", axis=axis_column, grid=self.grid)},
            headline={
                f"selected {self.grid}": best["strength"],
                "validation macro_f1": best["macro_f1"],
                f"validation {self.minimise}": best["gap"],
            },
            preview=table[["strength", "macro_f1", "gap", "within_budget", "on_frontier", "selected", "reason"]],
            figure=curves.frontier(table, MINIMISED[self.minimise].title, self.grid),
            facts={WINNER: float(best["strength"])},
        )
