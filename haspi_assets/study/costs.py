"""What a cell will ask of its encoder, estimated from a sample of documents before anything is built."""

from dataclasses import dataclass

import numpy as np

from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.selection import explainer_options
from haspi_assets.corpora.splits import sample
from haspi_assets.corpora.swaps import swapped_documents
from haspi_assets.encoding.state_cache import bytes_a_token
from haspi_assets.encoding.tokens import Reading, Tokeniser, load_tokeniser
from haspi_assets.explain.costs import bound_passes, removal_passes
from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.study.cells import Cell, Node
from haspi_assets.study.planner import Planner

_MEASURED_DOCUMENTS = 200
_BACKWARD = 2
"""A backward pass, in forward passes."""


@dataclass(frozen=True)
class Cost:
    passes: int = 0
    """Documents, or masked versions of them, that go through the encoder."""
    work: float = 0
    """Their tokens, with backward passes counted in: what the time is roughly proportional to."""
    disk: int = 0
    """The bytes of a cache of token states."""


class Costs:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._tokenisers: dict[str | None, Tokeniser] = {}
        self._known: dict[Node, Cost] = {}

    def of(self, cell: Cell) -> Cost:
        if cell.node not in self._known:
            self._known[cell.node] = self._estimate(cell.node) if cell.node.runs_model else Cost()
        return self._known[cell.node]

    def _tokeniser(self, node: Node) -> Tokeniser:
        if node.encoder not in self._tokenisers:
            planner = self._planner
            folder = planner.encoders.folder(planner.encoder(node), weights=False)
            self._tokenisers[node.encoder] = load_tokeniser(folder, **planner.graph.tokenising)
        return self._tokenisers[node.encoder]

    def _texts(self, node: Node) -> list[Reading]:
        planner, documents = self._planner, self._planner.corpus.documents
        if "texts" in node.needs:
            [facet] = node.needs["texts"].facets or ()
            return readings(documents[documents["part"] == facet.removeprefix("texts:")])
        chooser = node.needs["sample"].node if "sample" in node.needs else None
        if chooser and (chosen := planner.artefact(Cell(chooser))):
            return readings(chosen.table("explained_documents"))
        splits = [role.removeprefix("split:") for role in (chooser or node).needs if role.startswith("split:")]
        documents = documents[documents["split"].isin([*splits, "test"] if node.folds else splits)]
        if node.stage == "counterfactuals":
            return readings(swapped_documents(documents, node.settings["axes"]), "swapped_text")
        # Until the sample is drawn, `where` is taken to leave enough documents to fill it.
        return readings(sample(documents, chooser.settings["documents"] if chooser else None, "explain"))

    def _estimate(self, node: Node) -> Cost:
        if not (texts := self._texts(node)):
            return Cost()
        measured = self._tokeniser(node)(texts[:: -(-len(texts) // _MEASURED_DOCUMENTS)])
        passes, weight = self._passes(node, [len(tokens.content) for tokens in measured])
        work = weight * np.mean(np.multiply(passes, [len(tokens) for tokens in measured]))
        # A fold's model is trained on most documents, and measured on its own share.
        count = len(texts) / (len(node.folds) if node.folds and not node.is_model else 1)
        disk = 0.0
        if node.stage.endswith("_states"):
            folder = self._planner.encoders.folder(self._planner.encoder(node), weights=False)
            pooled = np.mean([len(own.content) + 1 if node.settings.get("context") else len(own) for own in measured])
            disk = (
                pooled * count * bytes_a_token(folder, self._planner.placement.precision, node.stage == "policy_states")
            )
        return Cost(round(np.mean(passes) * count), float(work * count), round(disk))

    def _passes(self, node: Node, sizes: list[int]) -> tuple[list[int], float]:
        """For documents of these sizes, each one's passes; and how many forward passes one of those is worth."""
        settings = node.settings
        if node.stage == "checkpoint":
            return [settings["epochs"]] * len(sizes), 1 + _BACKWARD
        if node.stage == "faithfulness":
            rankings = {"explainer:random", *(role for role in node.needs if role.startswith("explainer:"))}
            return [removal_passes(len(rankings), settings["top_fractions"])] * len(sizes), 1
        if node.stage == "aopc_bounds":
            return [bound_passes(size, settings["top_fractions"], settings["beam"]) for size in sizes], 1
        if "explainer" not in settings:
            return [1] * len(sizes), 1
        documents = self._planner.corpus.documents
        options = explainer_options(
            settings["options"], documents[documents["split"] == self._planner.study.splits[0]], self._tokeniser(node)
        )
        targets = 1 if options.gradient == "norm" else self._planner.corpus.labels["label"].nunique()
        weight = 1 + targets * (settings["explainer"] == "integrated_gradients")
        return [EXPLAINERS[settings["explainer"]].passes(size, options) for size in sizes], weight
