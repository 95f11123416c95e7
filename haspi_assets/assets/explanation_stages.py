"""The stages that explain scores and judge the explanations."""

from haspi_assets.assets import model_checks
from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.report import figures
from haspi_assets.report.terms import strongest_terms


@stage(checks=[model_checks.ADDITIVITY], kinds=["pytorch"])
def attributions(build: Build) -> Result:
    """Each word's exact share of the score, for every test document."""
    from haspi_assets.explain.exact import exact
    from haspi_assets.explain.explanation import explanation_rows

    classifier, frames = build.classifier(), {}
    for name, split in build.splits.items():
        explained = exact(classifier, classifier.tokeniser(split.documents["text"].tolist()), build.progress)
        frames[name] = explanation_rows(zip(split.documents["doc_id"], explained, strict=True), classifier.card.labels)
    table = by_split(frames).assign(explainer="exact")
    terms = strongest_terms(frames["test"], build.splits["test"].documents)
    return Result(
        tables={"explanations": table},
        headline={"explanations": len(table), "largest residual": table["residual"].abs().max()},
        preview=terms,
        figure=figures.bars(terms.set_index("term")["mean_value"], "Mean attribution in test"),
        checks=[model_checks.check_additivity(table)],
    )


@stage()
def plausibility(build: Build) -> Result:
    """How well the top words agree with the corpus's rationales, by majority and by union."""
    from haspi_assets.metrics.plausibility import plausibility

    explanations, rationales = (
        build.input("attributions").table("explanations"),
        build.input("split:test").table("rationales"),
    )
    table = plausibility(explanations, rationales).assign(split="test", explainer="exact")
    token_f1 = table[table["metric"] == "token_f1"].set_index("rationale_rule")
    return Result(
        tables={"plausibility": table},
        headline={
            f"{column} ({rule})".replace("value", "token_f1"): row[column]
            for rule, row in token_f1.iterrows()
            for column in ("value", "n_documents")
        },
        preview=table.drop(columns=["split", "explainer"]),
        figure=figures.intervals(table, ["rationale_rule", "metric"], "Agreement with rationales, with 95% intervals"),
    )
