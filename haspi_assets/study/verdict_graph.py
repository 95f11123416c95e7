"""The nodes that draw conclusions from several models: comparisons and requirements."""

from typing import TYPE_CHECKING

from haspi_assets.study.arm_graph import ArmGraph
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.judging_sections import Requirement

if TYPE_CHECKING:
    from haspi_assets.study.graph import Graph


def add_verdicts(graph: "Graph", arms: list[ArmGraph]) -> None:
    references = [arm for arm in arms if arm.name == graph.study.reference_arm]
    for arm in arms:
        if arm.name != graph.study.reference_arm:
            same_encoder = [other for other in references if other.encoder == arm.encoder]
            _comparison(arm, (same_encoder or references)[0], "comparisons")
        if (first := next(other for other in arms if other.name == arm.name)) is not arm:
            _comparison(arm, first, "encoder_comparisons")
    for number, requirement in enumerate(graph.study.require, 1):
        _requirement(graph, number, requirement)


def _comparison(arm: ArmGraph, reference: ArmGraph, name: str) -> None:
    study = arm.study
    arm.add_over_seeds(
        name,
        "comparisons",
        settings={"fairness": study.fairness.model_dump(), "margins": study.margins.model_dump()},
        needs=arm.results("arm", faithfulness=True) | reference.results("reference", faithfulness=True),
        against=(reference.encoder, reference.name),
    )


def _requirement(graph: "Graph", number: int, rule: Requirement) -> None:
    needs = {}
    for node in graph.nodes:
        wanted = rule.arm in (None, node.arm) and rule.encoder in (None, node.encoder)
        if wanted and node.arm and node.key[-1] == rule.table:
            needs[node.name] = Need(node, chosen_by=_selection(graph, node))
    settings = rule.model_dump(exclude={"group"}) | {"group_name": rule.group, "sentence": rule.sentence}
    settings |= {"table": rule.table, "result_splits": graph.study.result_splits}
    graph.add(
        ["requirements", f"{number}_{rule.metric}"],
        "requirement",
        settings=settings,
        needs=needs,
        description=f"Requires {rule.sentence}.",
    )


def _selection(graph: "Graph", node: Node) -> Node | None:
    key = (*node.key[:-1], "selection")
    return next((other for other in graph.nodes if other.key == key), None) if node.strengths else None
