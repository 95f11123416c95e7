"""Where a result comes from, in parts, so that a later change to it can be given a cause."""

from collections.abc import Iterable

from haspi_assets.study.cells import Node
from haspi_assets.study.planner import CODE_VERSIONS, Planner
from warehouse.files import digest_of


def _ancestry(node: Node) -> set[Node]:
    found, waiting = set(), [node]
    while waiting:
        if (last := waiting.pop()) not in found:
            found.add(last)
            waiting += last.upstream()
    return found


def _of_set(values: Iterable[object]) -> str:
    return digest_of(sorted({digest_of(value) for value in values}))[:12]


def origins(planner: Planner, node: Node) -> dict[str, str]:
    nodes = _ancestry(node) - {planner.graph.corpus}
    # A split needs all its facets. What counts is the facets that are read from it.
    needs = [need for other in nodes if other.stage != "split" for need in other.needs.values()]
    grids = [other.needs["models"].node.strengths for other in nodes if other.stage == "selection"]
    settings = [[other.stage, other.settings, planner.own_files(other)] for other in nodes]
    return {
        "encoder": _of_set(planner.encoder(other).revision for other in nodes if other.stage == "encoder"),
        "documents": _of_set(planner.corpus_digests[facet] for need in needs for facet in need.facets or ()),
        "files": _of_set([planner.corpus_checksums]),
        "reading": _of_set([planner.graph.corpus.settings]),
        "settings": _of_set([*settings, *grids, planner.placement.precision]),
        "code": _of_set([other.stage, CODE_VERSIONS[other.stage]] for other in nodes if other.stage in CODE_VERSIONS),
    }


def sources(planner: Planner) -> dict[str, str]:
    """The version of each thing outside the home that the study reads."""
    nodes = planner.graph.nodes
    found = {f"encoder {node.encoder}": planner.encoder(node).revision for node in nodes if node.stage == "encoder"}
    files = {str(path): planner.own_files(node)[role] for node in nodes for role, path in node.files.items()}
    return found | files | {"corpus": digest_of(planner.corpus_checksums)}
