"""The nodes that explain one arm's scores, and those that judge the explanations."""

from typing import Any

from haspi_assets.corpora.sources import SOURCES
from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.models.heads import HEADS
from haspi_assets.study.arm_graph import ArmGraph
from haspi_assets.study.arms import FinetuneArm, FrozenArm
from haspi_assets.study.cells import Need, Node


def _own_explainers(graph: ArmGraph) -> list[str]:
    """Those that come with the head and cover every test document. Only running a user's head tells which applies."""
    arm = graph.arm
    if isinstance(arm, FrozenArm):
        if arm.head in HEADS:
            return ["exact" if HEADS[arm.head].is_exact else "best_additive"]
        return ["exact"] if arm.head == "mean" else ["exact", "best_additive"]
    return ["exact"] if isinstance(arm, FinetuneArm) and arm.objective == "chi2" else []


def add_explanations(arm: ArmGraph, sample: Node) -> None:
    study, explain, graph = arm.study, arm.study.explain, arm.graph
    every_strength = explain.models == "all"
    grid: dict[str, Any] = {} if every_strength else {"strengths": ()}
    model = {"model": Need(arm.model, chosen_by=None if every_strength else arm.selection), **arm.weights}
    sampled, own, explained = model | {"sample": Need(sample)}, _own_explainers(arm), {}
    for name in dict.fromkeys(own + explain.explainers):
        options, applies = explain.options_of(name), name in own or not EXPLAINERS[name].comes_with_head
        if EXPLAINERS[name].comes_with_head:
            stage = "attributions" if name == "exact" else "surrogate_attributions"
            cached = arm.encoded if arm.is_learned else {}
            needs, runs_model = model | graph.read(study.result_splits) | cached, applies and not cached
        else:
            stage, runs_model = "estimated_attributions", True
            needs = sampled | graph.read(["train"] if options.get("background") else [])
        node = arm.add(
            "attributions" if name == "exact" else name,
            stage,
            settings={"explainer": name, "options": options},
            needs=needs,
            runs_model=runs_model,
            description=EXPLAINERS[name].description,
            **grid,
        )
        if applies:  # otherwise its cell only stores why it was skipped
            explained[f"explainer:{name}"] = Need(node)
    if not explained:
        return
    fractions = {"top_fractions": sorted(explain.top_fractions)}
    needs = sampled | explained | {"groups": Need(graph.groups)}
    if explain.normalised_aopc:
        settings = fractions | {"beam": explain.beam}
        needs["bounds"] = Need(arm.add("aopc_bounds", settings=settings, needs=sampled, runs_model=True, **grid))
    arm.faithfulness = arm.add("faithfulness", settings=fractions, needs=needs, runs_model=True, **grid)
    if study.corpus.source and SOURCES[study.corpus.source].has_rationales:
        arm.add("plausibility", needs=explained | graph.read(["test"], "rationales"), **grid)
