"""The nodes of one arm on one encoder, and what each one reads."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from haspi_assets.corpora.corpus import MAIN
from haspi_assets.study.any_arm import AnyArm
from haspi_assets.study.arms import FinetuneArm, FrozenArm
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.fields import slug, split_reference
from haspi_assets.study.given_arms import ScoresArm

if TYPE_CHECKING:
    from haspi_assets.study.graph import Graph

_PERFORMANCE_DRAWS = 1000


class ArmGraph:
    """Adds the arm's model and metrics to the graph as it is made."""

    def __init__(self, graph: "Graph", encoder: str | None, name: str) -> None:
        self.graph, self.study, self.encoder, self.name = graph, graph.study, encoder, name
        self.arm = arm = self.study.arms[name]
        self.weights = {"encoder": graph.encoder(encoder)} if encoder else {}
        self.encoded: dict[str, Need] = {}
        self.scored = [split for split in self.study.own_splits if split != "train"] + list(self.study.evaluate)
        self.is_learned = isinstance(arm, FrozenArm) and arm.head != "mean"
        self.grid: dict[str, Any] = {
            "seeds": tuple(self.study.seeds) if self.is_learned or isinstance(arm, FinetuneArm) else (),
            "strengths": arm.strengths if isinstance(arm, FinetuneArm) else (),
            "folds": tuple(range(self.study.folds.count)) if self.study.folds else (),
        }
        match arm:
            case FrozenArm():
                self.model, self.predictions = self._frozen(arm)
            case FinetuneArm():
                self.model, self.predictions = self._finetuned(arm)
            case ScoresArm():
                self.model, self.predictions = self._scores(arm)
            case _:
                self.model, self.predictions = self._pretrained()
        self.selection: Node | None = None
        self.faithfulness: Node | None = None
        if self.model.strengths:
            self.selection = self.add("selection", needs={"models": Need(self.model)}, strengths=())
        self._metrics(self.predictions)

    def add(self, name: str, stage: str | None = None, **fields: Any) -> Node:
        path = [self.graph.encoder_slug(self.encoder), slug(self.name), name]
        return self.graph.add(path, stage or name, encoder=self.encoder, arm=self.name, **self.grid | fields)

    def add_over_seeds(self, name: str, stage: str, needs: dict[str, Need], **fields: Any) -> None:
        needs = (
            needs
            | {"groups": Need(self.graph.groups)}
            | self.graph.read(self.study.result_splits, "labels", "clusters")
        )
        self.add(name, stage, needs=needs, seeds=(), strengths=(), folds=(), **fields)

    def results(self, role: str, *, faithfulness: bool = False) -> dict[str, Need]:
        """What a node over all seeds reads of this arm."""
        nodes = {"predictions": self.predictions, "selection": self.selection}
        nodes["faithfulness"] = self.faithfulness if faithfulness else None
        return {f"{role}:{name}": Need(node) for name, node in nodes.items() if node}

    def _intervention(self, *, in_training: bool) -> tuple[dict[str, Any], dict[str, Need]]:
        """Its settings and needs, for the model or for the predictions: thresholds leave the model as it is."""
        kind = self.arm.intervention
        if kind is None or (kind != "group_thresholds") != in_training:
            return {}, {}
        settings = self.arm.model_dump(include=set(AnyArm.model_fields)) | {"axis": self.study.axis_of(self.name)}
        return settings | {"min_group": self.study.fairness.min_group}, {"groups": Need(self.graph.groups)}

    def _predictions(self, stage: str, needs: dict[str, Need], **fields: Any) -> Node:
        settings, groups = self._intervention(in_training=False)
        needs = needs | groups | self.graph.read(self.scored, "labels")
        return self.add("predictions", stage, settings=settings, needs=needs, **fields)

    def _model(self, name: str, stage: str, needs: dict[str, Need], skip: Iterable[str] = (), **fields: Any) -> Node:
        # The grid stays out, so that a new λ leaves the others fresh.
        exclude = {"encoders", "model", "path", "lambdas", "compile", *AnyArm.model_fields, *skip}
        settings, files = self.arm.model_dump(mode="json", exclude=exclude), fields.pop("files", {})
        for key in ("head", "loss"):
            if ":" in (settings.get(key) or ""):
                files["code"], settings[key] = split_reference(settings[key])
        intervention, groups = self._intervention(in_training=True)
        settings |= (self.graph.tokenising if self.encoder else {}) | intervention | fields.pop("settings", {})
        needs = needs | groups | self.graph.read(self.study.splits_fitted_on(self.name), "labels")
        return self.add(name, stage, settings=settings, needs=needs, files=files, is_model=True, **fields)

    def _frozen(self, arm: FrozenArm) -> tuple[Node, Node]:
        for part in (MAIN, *self.study.evaluate):
            self.encoded[f"features:{part}"] = self.graph.encoded(arm.reads, str(self.encoder), part, arm.depth)
        needs = {"features": self.encoded[f"features:{MAIN}"]}
        model = self._model(
            "head", "learned_head" if self.is_learned else "head", needs, arm.idle_keys, settings={"layers": arm.depth}
        )
        return model, self._predictions("predictions", {"model": Need(model), **self.encoded})

    def _finetuned(self, arm: FinetuneArm) -> tuple[Node, Node]:
        needs = self.weights | ({"groups": Need(self.graph.groups)} if arm.loss else {})
        model = self._model("checkpoint", "checkpoint", needs, runs_model=True, hints={"compile": arm.compile})
        if arm.pairs:
            self.add("regulariser_activity", needs={"model": Need(model)})
        return model, self._encoder_predictions(model)

    def _pretrained(self) -> tuple[Node, Node]:
        model = self._model("model", "pretrained", self.weights | self.graph.read(["test"], "labels"))
        return model, self._encoder_predictions(model)

    def _encoder_predictions(self, model: Node) -> Node:
        return self._predictions("checkpoint_predictions", {"model": Need(model), **self.weights}, runs_model=True)

    def _scores(self, arm: ScoresArm) -> tuple[Node, Node]:
        settings: dict[str, Any] = {
            "id": arm.id or self.study.corpus.id,
            "threshold": arm.thresholds,
            "format": arm.path.suffix.lower(),
            "explainers": self.study.explain.explainers,
        }
        if arm.path == self.study.corpus.path:
            settings |= self.study.corpus.model_dump(include={"columns", "sheet", "encoding"} - arm.model_fields_set)
        needs = self.graph.read(self.scored, "labels")
        model = self._model("scores", "scores", needs, settings=settings, files={"scores": arm.path})
        return model, self._predictions("given_predictions", {"model": Need(model)})

    def _metrics(self, predictions: Node) -> None:
        study, needs = self.study, {"predictions": Need(predictions)}
        draws = {"draws": min(study.fairness.draws, _PERFORMANCE_DRAWS)}
        self.add("performance", settings=draws, needs=needs | self.graph.read(self.scored, "clusters"))
        if any(study.groups_of(split) for split in study.result_splits):
            needs |= {"groups": Need(self.graph.groups), **self.graph.read(study.result_splits, "clusters")}
            self.add("fairness", settings=study.fairness.model_dump(), needs=needs)
            settings = study.fairness.model_dump(exclude={"draws"})
            self.add_over_seeds("disparities", "disparities", self.results("arm"), settings=settings)
        if study.counterfactuals and self.encoder:
            needs = {
                role: Need(node, chosen_by=self.selection)
                for role, node in (("model", self.model), ("predictions", predictions))
            }
            needs |= self.weights | self.graph.read(study.result_splits, "clusters")
            self.add(
                "counterfactuals", settings={"axes": study.counterfactuals}, needs=needs, runs_model=True, strengths=()
            )
