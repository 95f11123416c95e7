"""The stages that judge explanations: against the model, and against people's rationales."""

from typing import TYPE_CHECKING

import pandas as pd

from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.groups import groups_in
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.costs import bound_passes, removal_passes
from haspi_assets.metrics.faithfulness import COLUMNS, METRICS, summarise, with_areas
from haspi_assets.progress import Tally
from haspi_assets.report import figures

if TYPE_CHECKING:
    from haspi_assets.explain.engine import Engine

_NO_PROBABILITY = "no label has a probability: each has one class in train or validation"


def _explanations(build: Build) -> dict[str, pd.DataFrame]:
    """By explainer, without those that were skipped."""
    artefacts = {role.partition(":")[2]: build.input(role) for role in build.inputs if role.startswith("explainer:")}
    return {
        name: found.table("explanations")
        for name, found in artefacts.items()
        if "explanations.parquet" in found.record["files"]
    }


def _sampled(build: Build) -> tuple["Engine", dict[str, Tokens]]:
    """The model's engine and the sample's tokens; no tokens where the model gives no probability to move."""
    from haspi_assets.explain.engine import Engine

    classifier, documents = build.classifier(), build.sample()
    tokens = dict(zip(documents["doc_id"], classifier.tokeniser(readings(documents)), strict=True))
    return Engine(classifier), tokens if classifier.card.calibrated else {}


@stage(kinds=["pytorch"])
def aopc_bounds(build: Build) -> Result:
    """The lowest and highest AOPC that a beam search finds for each sampled document, for normalising."""
    from haspi_assets.explain.bounds import aopc_bounds

    (engine, tokens), fractions, beam = _sampled(build), build.settings["top_fractions"], build.settings["beam"]
    total = sum(bound_passes(len(document.content), fractions, beam) for document in tokens.values())
    engine.advance = Tally(build.progress, total, "forward passes").advance
    table = aopc_bounds(engine, tokens, fractions, beam)
    means = table.groupby(["removal", "metric"], as_index=False)[["lowest", "highest"]].mean()
    return Result(
        tables={"bounds": table},
        headline={"documents": table["doc_id"].nunique(), "forward passes": engine.forward_passes},
        preview=means,
        figure=figures.bars(
            (means["highest"] - means["lowest"]).set_axis(means["removal"] + " · " + means["metric"]),
            "Mean range of AOPC",
        ),
    )


@stage(kinds=["pytorch"])
def faithfulness(build: Build) -> Result:
    """Sufficiency and comprehensiveness of each explainer's top tokens, by mask and by deletion, beside chance."""
    from haspi_assets.explain.random import random_importance
    from haspi_assets.explain.removal import removal_effects

    (engine, tokens), fractions = _sampled(build), build.settings["top_fractions"]
    importance = {
        name: dict(table.dropna(subset="importance")[["doc_id", "importance"]].to_numpy())
        for name, table in _explanations(build).items()
    }
    importance["random"] = {doc_id: random_importance(document) for doc_id, document in tokens.items()}
    engine.advance = Tally(
        build.progress, len(tokens) * removal_passes(len(importance), fractions), "forward passes"
    ).advance
    effects = removal_effects(engine, tokens, importance, fractions)
    documents = build.sample()
    if effects.empty:
        reason = "the sampled documents are empty" if tokens else _NO_PROBABILITY
        rows = [
            (split, name, metric, reason)
            for split in documents["split"].unique()
            for name in importance
            for metric in METRICS
        ]
        table = pd.DataFrame(rows, columns=["split", "explainer", "metric", "reason"]).reindex(
            columns=["split", *COLUMNS]
        )
        return Result({"faithfulness": table}, {"not measured": reason}, table)
    bounds = build.input("bounds").table("bounds") if "bounds" in build.inputs else None
    by_document = with_areas(effects, bounds).merge(documents[["doc_id", "split"]], on="doc_id")
    memberships, counts = build.input("groups").table("memberships"), build.input("groups").table("group_counts")
    table = by_split(
        {
            str(split): summarise(rows, documents, memberships, groups_in(counts, str(split)))
            for split, rows in by_document.groupby("split", sort=False)
        }
    )
    first = table[table["axis"].isna() & (table["split"] == table["split"].iloc[0])]
    areas = first[first["metric"].str.startswith("aopc")].sort_values(["removal", "metric", "explainer"])
    return Result(
        tables={"faithfulness": table, "document_faithfulness": by_document},
        headline={
            f"{row['explainer']} {row['metric']} (delete)": row["value"]
            for row in areas[areas["removal"] == "delete"].to_dict("records")
        },
        preview=areas[["explainer", "removal", "metric", "value", "ci_low", "ci_high", "random_value", "n_documents"]],
        figure=figures.faithfulness_panels(areas),
    )


@stage()
def plausibility(build: Build) -> Result:
    """How well each explainer's top words agree with the corpus's rationales, by majority and by union."""
    from haspi_assets.metrics.plausibility import plausibility

    rationales = build.input("split:test").table("rationales")
    tables = [plausibility(table, rationales).assign(explainer=name) for name, table in _explanations(build).items()]
    if not tables:
        return Result(headline={"not measured": "no explainer applies to this arm"})
    table = pd.concat(tables, ignore_index=True).assign(split="test")
    token_f1 = table[table["metric"] == "token_f1"].sort_values("rationale_rule", kind="stable")
    return Result(
        tables={"plausibility": table},
        headline={
            f"{row['explainer']} token_f1 ({row['rationale_rule']})": row["value"]
            for row in token_f1.to_dict("records")
        },
        preview=token_f1[["explainer", "rationale_rule", "metric", "value", "ci_low", "ci_high", "n_documents"]],
        figure=figures.intervals(
            token_f1, ["rationale_rule", "explainer"], "Token F1 at the top 5 words, with 95% intervals"
        ),
    )
