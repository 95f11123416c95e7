"""What is measured of one model's predictions."""

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.swaps import swapped_documents
from haspi_assets.engine.building import Build, Result
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import Cost, Need, Step, merged, reads
from haspi_assets.figures import basic as figures
from haspi_assets.metrics import counterfactuals
from haspi_assets.metrics.fairness import group_gaps
from haspi_assets.metrics.gaps import AUCS, GAPS, SUMMARIES
from haspi_assets.metrics.performance import performance
from haspi_assets.spec.judging_sections import FairnessSection
from haspi_assets.steps.corpus import Splits, by_split
from haspi_assets.steps.encoder import Encoder, RunsModel
from haspi_assets.steps.groups import Groups
from haspi_assets.steps.model import Model, open_model
from haspi_assets.steps.predictions import Predictions
from warehouse.tables import MODEL, Table

_EXAMPLES = 20


def _by_split(build: Build, predictions: Predictions) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in build.read(predictions).table("predictions").groupby("split")}


class Performance(Step):
    """AUROC, AUPRC, F1, precision and recall, with 95% bootstrap intervals."""

    tables = (
        Table(
            "performance",
            f"{MODEL} split label metric value ci_low ci_high reason",
            "auroc, auprc, f1, precision and recall for each label; macro_f1 and micro_f1 with a NULL label.",
            keeps_history=True,
        ),
    )
    predictions: Predictions = reads()
    split: Splits = reads()
    draws: int

    def build(self, build: Build) -> Result:
        table = by_split(
            {
                name: performance(rows, Splits({name: self.split[name]}).documents(build), draws=self.draws)
                for name, rows in _by_split(build, self.predictions).items()
            }
        )
        means = table[table["metric"].isin(["auroc", "macro_f1"])].groupby(["split", "metric"])["value"].mean()
        test = table[table["split"] == "test"]
        shown = test if len(test) < 20 else test[test["metric"].isin(["f1", "macro_f1", "micro_f1"])]
        return Result(
            tables={"performance": table},
            headline={f"{split} {metric}": value for (split, metric), value in means.items()},
            preview=test,
            figure=figures.intervals(shown, ["label", "metric"], "Test split, with 95% intervals"),
        )


class Fairness(Step):
    """Gaps between each group and the rest of its split, with 95% score intervals."""

    version = 2
    tables = (
        Table(
            "fairness",
            f"{MODEL} split label axis group_name metric value ci_low ci_high group_value rest_value signed_gap "
            "noise_floor n_group n_rest reliable interval_method lost_draws reason against",
            "A group against the rest of its split. "
            + " ".join(f"{name}: the {gap.title}." for name, gap in GAPS.items())
            + f" Differences are absolute. {', '.join(SUMMARIES)} sum up an axis's reliable rows. "
            f"{', '.join(AUCS)} need no threshold, and lower is worse.",
            keeps_history=True,
        ),
    )
    predictions: Predictions = reads()
    groups: Groups = reads()
    split: Splits = reads()
    fairness: FairnessSection = merged()

    def build(self, build: Build) -> Result:
        predictions, gaps = _by_split(build, self.predictions), {}
        for name, split in self.split.load(build).items():
            population = self.groups.population(build, name, split, self.fairness.reliability)
            model = population.outputs(predictions[name])
            gaps[name] = group_gaps(population.beside(self.groups.against_in(name), [model]), model)
        table = by_split(gaps)
        summaries = table[table["group_name"].isna()].to_dict("records")
        dpd = table[table["metric"] == "dpd"].sort_values(["reliable", "value"], ascending=False)
        shown = ["split", "label", "axis", "group_name", "metric", "value", "ci_low", "ci_high", "n_group", "reason"]
        return Result(
            tables={"fairness": table},
            headline={f"{row['split']} {row['axis']} {row['metric']}": row["value"] for row in summaries},
            preview=dpd[shown],
            figure=figures.parity_gaps(table),
        )


class Counterfactuals(RunsModel):
    """How often swapping an identity term changes the verdict, and how far it moves the score."""

    tables = (
        Table(
            "counterfactuals",
            f"{MODEL} split label axis term replacement metric value ci_low ci_high n_documents reason",
            f"{', '.join(counterfactuals.METRICS)} when terms are swapped. A NULL term is all swaps.",
            keeps_history=True,
        ),
        Table(
            "counterfactual_examples",
            f"{MODEL} split label axis doc_id term replacement swapped_text score swapped_score flipped",
            "The swaps that moved a model most.",
        ),
    )
    model: Need[Model] = reads()
    predictions: Need[Predictions] = reads()
    encoder: Encoder = reads()
    split: Splits = reads()
    axes: dict[str, list[str]]

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets("keywords")

    def cost(self, planner: Planner) -> Cost:
        swapped = swapped_documents(self.split.planned_documents(planner), self.axes)
        return self.encoder.cost_of(planner, readings(swapped, "swapped_text"), folds=len(self.place.folds))

    def build(self, build: Build) -> Result:
        classifier = open_model(build, self.model, self.encoder)
        swapped = swapped_documents(self.split.documents(build), self.axes)
        scores = classifier.score(classifier.tokeniser(readings(swapped, "swapped_text")), build.progress)
        labels = enumerate(classifier.card.labels)
        rows = pd.concat(swapped.assign(label=label, swapped_score=scores[:, at]) for at, label in labels)
        known = build.read(self.predictions).table("predictions").dropna(subset="predicted")
        rows = rows.merge(known[["doc_id", "label", "score", "predicted", "threshold"]])
        rows["flipped"] = (rows["swapped_score"] >= rows["threshold"]) != rows["predicted"].astype(bool)
        table = counterfactuals.swap_table(rows, [(split, axis) for split in self.split for axis in self.axes])
        ranked = rows.assign(size=np.abs(rows["swapped_score"] - rows["score"]))
        ranked = ranked.sort_values(["flipped", "size"], ascending=False).drop_duplicates(["doc_id", "axis"])
        examples = ranked.groupby(["split", "axis"]).head(_EXAMPLES).drop(columns="fold", errors="ignore")
        flips = table[table["metric"] == "flip_rate"].sort_values("n_documents", ascending=False, kind="stable")
        named = ["split", "label", "axis", "term", "replacement"]
        return Result(
            tables={"counterfactuals": table, "counterfactual_examples": examples},
            headline={"swapped texts": len(swapped), "flip rate": rows["flipped"].mean()},
            preview=examples[["label", "term", "replacement", "score", "swapped_score", "flipped", "swapped_text"]],
            figure=figures.intervals(flips, named, "Flip rate, with 95% intervals"),
        )
