"""The stages that choose documents and explain their scores."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from haspi_assets.assets import model_checks
from haspi_assets.assets.expectations import CheckResult
from haspi_assets.assets.prediction_stages import head_and_cache
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora import selection, splits
from haspi_assets.corpora.corpus import readings
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.errors import InputError
from haspi_assets.explain.explanation import Explanation, explanation_rows
from haspi_assets.explain.options import NotApplicableError, require_own
from haspi_assets.explain.registry import EXPLAINERS, explain
from haspi_assets.models.card import Card
from haspi_assets.progress import Tally
from haspi_assets.report import figures
from haspi_assets.report.highlights import highlighted_examples
from haspi_assets.report.terms import strongest_terms
from haspi_assets.study.explain_section import OUTCOMES
from warehouse.files import replacing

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
        predictions = pd.concat(artefact.table("predictions") for artefact in build.inputs["predictions"].values())
        documents = documents[
            documents["doc_id"].isin(selection.with_outcome(predictions, *OUTCOMES[where["outcome"]], where["label"]))
        ]
    if documents.empty:
        raise InputError("explain.where: no test document meets all its conditions.")
    chosen = splits.sample(documents.reset_index(drop=True), build.settings["documents"], "explain")
    return Result(
        tables={"explained_documents": chosen.filter(["split", "doc_id", "text", "cluster", "context", "fold"])},
        headline={"eligible": len(documents), "chosen": len(chosen)},
        preview=chosen[["split", "doc_id", "text"]],
        figure=figures.bars(chosen["split"].value_counts(), "Documents"),
    )


@stage(checks=[model_checks.ADDITIVITY], kinds=["pytorch"])
def attributions(build: Build) -> Result:
    """Each word's exact share of the score, for every test document."""
    return _explain(build, pd.concat(split.documents for split in build.splits.values()), model_checks.check_additivity)


@stage(kinds=["jax"])
def surrogate_attributions(build: Build) -> Result:
    """Each word's share in the nearest linear head, for every test document. The residual is what that misses."""
    return _explain(build, pd.concat(split.documents for split in build.splits.values()), None)


@stage(checks=[model_checks.STABILITY], kinds=["pytorch"])
def estimated_attributions(build: Build) -> Result:
    """Word attributions for the sample of documents, for all labels at once."""
    return _explain(build, build.sample(), model_checks.check_stability)


def _explain(build: Build, documents: pd.DataFrame, check: Callable[[pd.DataFrame], CheckResult] | None) -> Result:
    name, card = build.settings["explainer"], Card.load(build.input("model").folder)
    try:
        if not card.scored:
            raise NotApplicableError("no label could be fitted")
        if documents.empty:
            raise NotApplicableError("no sampled document is in this fold")
        parts = _cached_parts(build, card) if "features:" in build.inputs else _explained_parts(build, documents)
        table = pd.concat(parts, ignore_index=True)
    except NotApplicableError as reason:
        skipped = pd.DataFrame({"explainer": [name], "reason": [str(reason)]})
        return Result(
            {"skipped_explainers": skipped},
            {"skipped": str(reason)},
            skipped,
            checks=[check(explanation_rows([], []))] if check else [],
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
        checks=[check(table)] if check else [],
    )


def _cached_parts(build: Build, card: Card) -> Iterator[pd.DataFrame]:
    """A learned head's own shares, which need no encoder: its token states are cached."""
    tokeniser = load_tokeniser(build.encoder_folder(weights=False), card.max_length, card.truncation, card.context)
    for split in build.splits.values():
        network, cache = head_and_cache(build, split.documents["part"].iloc[0])
        require_own(build.settings["explainer"], network.definition.explainer)
        rows, explained = split.documents["position"].to_numpy(), []
        found = (
            tokeniser(readings(split.documents)),
            network.cached_shares(cache, rows),
            network.cached_scores(cache, rows),
        )
        for tokens, shares, score in zip(*found, strict=True):
            values = np.pad(shares, ((len(tokens) - len(shares), 0), (0, 0)))  # a context has no share
            explained.append(Explanation(tokens, values, score, network.base, evaluations=1))
        yield explanation_rows(zip(split.documents["doc_id"], explained, strict=True), card.labels)


def _explained_parts(build: Build, documents: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """A part at a time, each saved at once: this can take days, and a resumed run skips what is there."""
    from haspi_assets.explain.engine import Engine

    if not build.cell.node.runs_model:  # the plan knew that it does not apply
        require_own(build.settings["explainer"], None)
    name, engine = build.settings["explainer"], Engine(classifier := build.classifier())
    training = build.split("train").documents if "split:train" in build.inputs else None
    options = selection.explainer_options(build.settings["options"], training, classifier.tokeniser)
    tokens = classifier.tokeniser(readings(documents))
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
            with replacing(path) as partial:
                explanation_rows(explained, classifier.card.labels).to_parquet(partial)
        tally.done = sum(costs[: start + size])
        yield pd.read_parquet(path)
