"""Where a result comes from, in parts, so that a later change to it can be given a cause."""

from collections.abc import Iterable

from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Observed, Step
from warehouse.files import digest_of


def _ancestry(step: Step) -> set[Step]:
    found, waiting = set(), [step]
    while waiting:
        if (last := waiting.pop()) not in found:
            found.add(last)
            waiting += last.upstream()
    return found


def _of_set(values: Iterable[object]) -> str:
    return digest_of(sorted({digest_of(value) for value in values}))[:12]


def origins(planner: Planner, step: Step) -> dict[str, str]:
    corpus = planner.steps[0]
    steps = _ancestry(step) - {corpus}
    # A split needs all its facets. What counts is the facets that are read from it.
    carriers = {need.step for other in steps for need in other.needs.values() if need.facets}
    needs = [need for other in steps - carriers for need in other.needs.values()]
    grids = [read.place.strengths for other in steps if other.selects for read in other.upstream()]
    settings = [[other.kind, other.settings, planner.own_files(other)] for other in steps]
    revisions = [planner.encoder(other).revision for other in steps if isinstance(other, Observed)]
    return {
        "encoder": _of_set([*revisions, *(version for other in steps for version in other.watched(planner).values())]),
        "documents": _of_set(planner.corpus_digests[facet] for need in needs for facet in need.facets or ()),
        "files": _of_set([planner.corpus_checksums]),
        "reading": _of_set([corpus.settings]),
        "settings": _of_set([*settings, *grids, planner.placement.precision]),
        "code": _of_set([other.kind, other.version] for other in {*steps, corpus} if other.version > 1),
    }


def sources(planner: Planner) -> dict[str, str]:
    """The version of each thing outside the home that the study reads."""
    steps = planner.steps
    found = {
        f"encoder {own.place.encoder}": planner.encoder(own).revision for own in steps if isinstance(own, Observed)
    }
    found |= {
        f"the {part} of {step.place.encoder}": version
        for step in steps
        for part, version in step.watched(planner).items()
    }
    files = {str(path): planner.checksum(path, step) for step in steps for path in step.own_paths.values()}
    return found | files | {"corpus": digest_of(planner.corpus_checksums)}
