"""The stages that choose documents and explain their scores."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.expectations import CheckResult
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora import selection, splits
from haspi_assets.errors import InputError
from haspi_assets.explain.explanation import explanation_rows
from haspi_assets.explain.options import NotApplicableError, Options
from haspi_assets.explain.registry import EXPLAINERS, explain
from haspi_assets.progress import Tally
from haspi_assets.report import figures
from haspi_assets.report.highlights import highlighted_examples
from haspi_assets.report.terms import strongest_terms
from haspi_assets.study.explain_section import OUTCOMES

if TYPE_CHECKING:
    from haspi_assets.explain.engine import Engine

_SAVED_AFTER_PASSES = 20_000
_SAVED_AFTER_DOCUMENTS = 2000


@stage()
def sample(build: Build) -> Result:
    """The seeded sample of documents that every arm and explainer is explained and judged on."""
    where, documents = build.settings["where"], pd.concat(split.documents for split in build.splits.values())
    if "groups" in build.inputs:
        members = selection.in_group(build.input("groups").table("memberships"), where["axis"], where["group"])
        documents = documents[documents["doc_id"].isin(members)]
    if "predictions" in build.inputs:
        predictions = build.input("predictions").table("predictions")
        documents = documents[
            documents["doc_id"].isin(selection.with_outcome(predictions, *OUTCOMES[where["outcome"]], where["label"]))
        ]
    if documents.empty:
        raise InputError("explain.where: no test document meets all its conditions.")
    chosen = splits.sample(documents.reset_index(drop=True), build.settings["documents"], "explain")
    return Result(
        tables={"explained_documents": chosen[["split", "doc_id", "text", "cluster"]]},
        headline={"eligible": len(documents), "chosen": len(chosen)},
        preview=chosen[["split", "doc_id", "text"]],
        figure=figures.bars(chosen["split"].value_counts(), "Documents"),
    )


@stage(checks=[model_checks.ADDITIVITY], kinds=["pytorch"])
def attributions(build: Build) -> Result:
    """Each word's exact share of the score, for every test document."""
    return _explain(build, pd.concat(split.documents for split in build.splits.values()), model_checks.check_additivity)


@stage(checks=[model_checks.STABILITY], kinds=["pytorch"])
def estimated_attributions(build: Build) -> Result:
    """Word attributions for the sample of documents, for all labels at once."""
    return _explain(build, build.input("sample").table("explained_documents"), model_checks.check_stability)


def _explain(build: Build, documents: pd.DataFrame, check: Callable[[pd.DataFrame], CheckResult]) -> Result:
    from haspi_assets.explain.engine import Engine

    name, classifier = build.settings["explainer"], build.classifier()
    training = build.split("train").documents if "split:train" in build.inputs else None
    options = selection.explainer_options(build.settings["options"], training, classifier.tokeniser)
    try:
        table = pd.concat(_explained_parts(build, Engine(classifier), documents, options), ignore_index=True)
    except NotApplicableError as reason:
        skipped = pd.DataFrame({"explainer": [name], "reason": [str(reason)]})
        return Result(
            {"skipped_explainers": skipped}, {"skipped": str(reason)}, skipped, checks=[check(explanation_rows([], []))]
        )
    table = table.merge(documents[["doc_id", "split"]], on="doc_id").assign(explainer=name)
    terms = strongest_terms(table, documents)
    return Result(
        tables={"explanations": table},
        headline={
            "explanations": len(table),
            "evaluations": table.drop_duplicates("doc_id")["evaluations"].sum(),
            "largest residual": table["residual"].abs().max(),
        },
        preview=terms,
        figure=figures.bars(terms.set_index("term")["mean_value"], "Mean attribution"),
        examples=highlighted_examples(table, documents),
        checks=[check(table)],
    )


def _explained_parts(
    build: Build, engine: "Engine", documents: pd.DataFrame, options: Options
) -> Iterator[pd.DataFrame]:
    """A part at a time, each saved at once: this can take days, and a resumed run skips what is there."""
    name, classifier = build.settings["explainer"], engine.classifier
    if not classifier.card.scored:
        raise NotApplicableError("no label could be fitted")
    tokens = classifier.tokeniser(documents["text"].tolist())
    costs = [EXPLAINERS[name].passes(len(document.content), options) for document in tokens]
    tally = Tally(build.progress, sum(costs), "forward passes")
    engine.advance = tally.advance
    size = min(max(1, _SAVED_AFTER_PASSES // max(costs)), _SAVED_AFTER_DOCUMENTS)
    build.scratch.mkdir(exist_ok=True)
    for start in range(0, len(tokens), size):
        if not (path := build.scratch / f"{start}.parquet").exists():
            part = tokens[start : start + size]
            explained = zip(
                documents["doc_id"].iloc[start : start + size], explain(name, engine, part, options), strict=True
            )
            explanation_rows(explained, classifier.card.labels).to_parquet(path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        tally.done = sum(costs[: start + size])
        yield pd.read_parquet(path)
