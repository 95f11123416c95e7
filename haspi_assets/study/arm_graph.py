"""The nodes of one arm on one encoder, and what each one reads."""

from typing import TYPE_CHECKING, Any

from haspi_assets.corpora.corpus import MAIN
from haspi_assets.corpora.sources import SOURCES
from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.study.arms import AnyArm, FinetuneArm
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.fields import slug

if TYPE_CHECKING:
    from haspi_assets.study.graph import Graph

_PERFORMANCE_DRAWS = 1000


class ArmGraph:
    """Adds the arm's model and metrics to the graph as it is made."""

    def __init__(self, graph: "Graph", encoder: str, name: str) -> None:
        self.graph, self.study, self.encoder, self.name = graph, graph.study, encoder, name
        self.arm = self.study.arms[name]
        self.weights = {"encoder": graph.encoder(encoder)}
        self.scored = ["validation", *self.study.result_splits]
        self.grid: dict[str, Any] = {}
        if isinstance(self.arm, FinetuneArm):
            self.grid = {"seeds": tuple(self.study.seeds), "strengths": self.arm.strengths}
        self.model, self.predictions = (
            self._finetuned(self.arm) if isinstance(self.arm, FinetuneArm) else self._frozen()
        )
        self.selection: Node | None = None
        self.faithfulness: Node | None = None
        if self.model.strengths:
            self.selection = self._add("selection", needs={"models": Need(self.model)}, strengths=())
        self._metrics(self.predictions)

    def _add(self, name: str, stage: str | None = None, **fields: Any) -> Node:
        path = [self.graph.encoder_slug(self.encoder), slug(self.name), name]
        return self.graph.add(path, stage or name, encoder=self.encoder, arm=self.name, **self.grid | fields)

    def add_over_seeds(self, name: str, stage: str, needs: dict[str, Need], **fields: Any) -> None:
        needs = (
            needs
            | {"groups": Need(self.graph.groups)}
            | self.graph.read(self.study.result_splits, "labels", "clusters")
        )
        self._add(name, stage, needs=needs, seeds=(), strengths=(), **fields)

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
        settings = {"intervention": kind, "axis": self.study.axis_of(self.name), "parity": self.arm.parity}
        return settings | {"min_group": self.study.fairness.min_group}, {"groups": Need(self.graph.groups)}

    def _predictions(self, stage: str, needs: dict[str, Need], **fields: Any) -> Node:
        settings, groups = self._intervention(in_training=False)
        needs = needs | groups | self.graph.read(self.scored, "labels")
        return self._add("predictions", stage, settings=settings, needs=needs, **fields)

    def _model(self, name: str, needs: dict[str, Need], **fields: Any) -> Node:
        # The grid stays out, so that a new λ leaves the others fresh.
        settings = self.arm.model_dump(mode="json", exclude={"encoders", "lambdas", "compile", *AnyArm.model_fields})
        intervention, groups = self._intervention(in_training=True)
        settings |= self.graph.tokenising | intervention
        needs = needs | groups | self.graph.read(["train", "validation"], "labels")
        return self._add(name, settings=settings, needs=needs, is_model=True, **fields)

    def _frozen(self) -> tuple[Node, Node]:
        features = {
            f"features:{part}": self.graph.features(self.encoder, part) for part in (MAIN, *self.study.evaluate)
        }
        model = self._model("head", {"features": features[f"features:{MAIN}"]})
        return model, self._predictions("predictions", {"model": Need(model), **features})

    def _finetuned(self, arm: FinetuneArm) -> tuple[Node, Node]:
        model = self._model("checkpoint", self.weights, runs_model=True, hints={"compile": arm.compile})
        if arm.pairs:
            self._add("regulariser_activity", needs={"model": Need(model)})
        return model, self._predictions(
            "checkpoint_predictions", {"model": Need(model), **self.weights}, runs_model=True
        )

    def _metrics(self, predictions: Node) -> None:
        study, needs = self.study, {"predictions": Need(predictions)}
        draws = {"draws": min(study.fairness.draws, _PERFORMANCE_DRAWS)}
        self._add("performance", settings=draws, needs=needs | self.graph.read(self.scored, "clusters"))
        if any(study.groups_of(split) for split in study.result_splits):
            needs |= {"groups": Need(self.graph.groups), **self.graph.read(study.result_splits, "clusters")}
            self._add("fairness", settings=study.fairness.model_dump(), needs=needs)
            settings = study.fairness.model_dump(exclude={"draws"})
            self.add_over_seeds("disparities", "disparities", self.results("arm"), settings=settings)
        if study.counterfactuals:
            needs = {
                role: Need(node, chosen_by=self.selection)
                for role, node in (("model", self.model), ("predictions", predictions))
            }
            needs |= self.weights | self.graph.read(study.result_splits, "clusters")
            self._add(
                "counterfactuals", settings={"axes": study.counterfactuals}, needs=needs, runs_model=True, strengths=()
            )

    def add_explanations(self, sample: Node) -> None:
        """Apart from the constructor, because the sample may depend on another arm's predictions."""
        study, explain = self.study, self.study.explain
        every_strength = explain.models == "all"
        grid = {} if every_strength else {"strengths": ()}
        model = {"model": Need(self.model, chosen_by=None if every_strength else self.selection), **self.weights}
        sampled = model | {"sample": Need(sample)}
        additive = not (isinstance(self.arm, FinetuneArm) and self.arm.objective == "bce")
        explained = {}
        for name in dict.fromkeys(["exact"] * additive + explain.explainers):
            settings: dict[str, Any] = {"explainer": name, "options": explain.options_of(name)}
            if name == "exact":
                key, stage, needs = "attributions", "attributions", model | self.graph.read(study.result_splits)
            else:
                background = self.graph.read(["train"] if explain.options_of(name).get("background") else [])
                key, stage, needs = name, "estimated_attributions", sampled | background
            node = self._add(
                key,
                stage,
                settings=settings,
                needs=needs,
                runs_model=True,
                description=EXPLAINERS[name].description,
                **grid,
            )
            if additive or name != "exact":  # otherwise its cell only stores why it was skipped
                explained[f"explainer:{name}"] = Need(node)
        if not explained:
            return
        fractions = {"top_fractions": sorted(explain.top_fractions)}
        needs = sampled | explained | {"groups": Need(self.graph.groups)}
        if explain.normalised_aopc:
            settings = fractions | {"beam": explain.beam}
            needs["bounds"] = Need(self._add("aopc_bounds", settings=settings, needs=sampled, runs_model=True, **grid))
        self.faithfulness = self._add("faithfulness", settings=fractions, needs=needs, runs_model=True, **grid)
        if study.corpus.source and SOURCES[study.corpus.source].has_rationales:
            self._add("plausibility", needs=explained | self.graph.read(["test"], "rationales"), **grid)
