"""The nodes of one arm on one encoder, and what each one reads."""

from typing import TYPE_CHECKING, Any

from haspi_assets.corpora.corpus import MAIN
from haspi_assets.corpora.sources import SOURCES
from haspi_assets.study.arms import FinetuneArm
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.fields import slug

if TYPE_CHECKING:
    from haspi_assets.study.graph import Graph

_PERFORMANCE_DRAWS = 1000


class ArmGraph:
    def __init__(self, graph: "Graph", encoder: str, name: str) -> None:
        self.graph, self.study, self.encoder, self.name = graph, graph.study, encoder, name
        self.arm = self.study.arms[name]
        self.weights = {"encoder": graph.encoder(encoder)}
        self.scored = ["validation", *self.study.result_splits]
        self.grid: dict[str, Any] = {}
        if isinstance(self.arm, FinetuneArm):
            self.grid = {"seeds": tuple(self.study.seeds), "strengths": self.arm.strengths}

    def add_nodes(self) -> None:
        model, predictions = self._finetuned(self.arm) if isinstance(self.arm, FinetuneArm) else self._frozen()
        self._metrics(predictions)
        selection = None
        if model.strengths:
            selection = self._add("selection", needs={"models": Need(model)}, strengths=())
        self._explanations(model, selection)

    def _add(self, name: str, stage: str | None = None, **fields: Any) -> Node:
        path = [self.graph.encoder_slug(self.encoder), slug(self.name), name]
        return self.graph.add(path, stage or name, encoder=self.encoder, arm=self.name, **self.grid | fields)

    def _model(self, name: str, needs: dict[str, Need], **fields: Any) -> Node:
        # The grid stays out, so that a new λ leaves the others fresh.
        settings = self.arm.model_dump(mode="json", exclude={"encoders", "lambdas", "compile"}) | self.graph.tokenising
        needs = needs | self.graph.read(["train", "validation"], "labels")
        return self._add(name, settings=settings, needs=needs, is_model=True, **fields)

    def _frozen(self) -> tuple[Node, Node]:
        features = {
            f"features:{part}": self.graph.features(self.encoder, part) for part in (MAIN, *self.study.evaluate)
        }
        model = self._model("head", {"features": features[f"features:{MAIN}"]})
        needs = {"model": Need(model), **features, **self.graph.read(self.scored, "labels")}
        return model, self._add("predictions", needs=needs)

    def _finetuned(self, arm: FinetuneArm) -> tuple[Node, Node]:
        model = self._model("checkpoint", self.weights, runs_model=True, hints={"compile": arm.compile})
        if arm.pairs:
            self._add("regulariser_activity", needs={"model": Need(model)})
        needs = {"model": Need(model), **self.weights, **self.graph.read(self.scored, "labels")}
        return model, self._add("predictions", "checkpoint_predictions", needs=needs, runs_model=True)

    def _metrics(self, predictions: Node) -> None:
        study, needs = self.study, {"predictions": Need(predictions)}
        draws = {"draws": min(study.fairness.draws, _PERFORMANCE_DRAWS)}
        self._add("performance", settings=draws, needs=needs | self.graph.read(self.scored, "clusters"))
        if any(study.groups_of(split) for split in study.result_splits):
            needs |= {"groups": Need(self.graph.groups), **self.graph.read(study.result_splits, "clusters")}
            self._add("fairness", settings=study.fairness.model_dump(), needs=needs)

    def _explanations(self, model: Node, selection: Node | None) -> None:
        study = self.study
        if isinstance(self.arm, FinetuneArm) and self.arm.objective == "bce":
            return
        needs = {"model": Need(model, chosen_by=selection), **self.weights, **self.graph.read(study.result_splits)}
        attributions = self._add("attributions", needs=needs, runs_model=True, strengths=())
        if study.corpus.source and SOURCES[study.corpus.source].has_rationales:
            needs = {"attributions": Need(attributions), **self.graph.read(["test"], "rationales")}
            self._add("plausibility", needs=needs, strengths=())
