"""The stages that measure predictions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.corpora.groups import groups_in
from haspi_assets.report import figures

if TYPE_CHECKING:
    from haspi_assets.metrics.linearised import Population


def _predictions_by_split(build: Build) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in build.input("predictions").table("predictions").groupby("split")}


def population_of(build: Build, name: str, fairness: Mapping[str, Any]) -> "Population":
    from haspi_assets.metrics.fairness import Reliability
    from haspi_assets.metrics.linearised import Population

    split, groups = build.splits[name], build.input("groups")
    reliability = Reliability(fairness["min_group"], fairness["min_positives"], fairness["reliable_labels"])
    names = groups_in(groups.table("group_counts"), name)
    return Population.of(split.documents, split.truth, groups.table("memberships"), names, reliability)


@stage()
def performance(build: Build) -> Result:
    """AUROC, AUPRC, F1, precision and recall, with 95% bootstrap intervals."""
    from haspi_assets.metrics.performance import performance

    predictions, draws = _predictions_by_split(build), build.settings["draws"]
    table = by_split(
        {
            name: performance(predictions[name], split.documents, draws=draws)
            for name, split in build.splits.items()
            if name in predictions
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


@stage()
def fairness(build: Build) -> Result:
    """Gaps between each group and the rest of its split, with 95% bootstrap intervals."""
    from haspi_assets.metrics.fairness import group_gaps
    from haspi_assets.metrics.ranking_bias import ranking_bias

    settings, predictions = build.settings, _predictions_by_split(build)
    memberships, gaps = build.input("groups").table("memberships"), {}
    for name in build.splits:
        population = population_of(build, name, settings)
        options = {"draws": settings["draws"], "reliability": population.reliability}
        rates = group_gaps(predictions[name], population.documents, memberships, list(population.groups), **options)
        gaps[name] = pd.concat([rates, ranking_bias(population, population.outputs(predictions[name]))])
    table = by_split(gaps)
    summaries = table[table["group_name"].isna()]
    dpd = table[table["metric"] == "dpd"].sort_values(["reliable", "value"], ascending=False)
    return Result(
        tables={"fairness": table},
        headline={
            f"{row['split']} {row['axis']} {row['metric']}": row["value"] for row in summaries.to_dict("records")
        },
        preview=dpd[
            ["split", "label", "axis", "group_name", "metric", "value", "ci_low", "ci_high", "n_group", "reason"]
        ],
        figure=figures.parity_gaps(table),
    )
