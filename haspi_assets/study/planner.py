"""Fingerprints, and the one place that decides what is stale."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from haspi_assets.corpora.assembly import CorpusFiles, read_corpus
from haspi_assets.corpora.corpus import Corpus
from haspi_assets.corpora.tables import require_readable_size
from haspi_assets.errors import InputError, suggestion
from haspi_assets.study.cells import Cell, Need, Node
from haspi_assets.study.graph import Graph
from haspi_assets.study.schema import Study
from resources.encoders import Encoder, EncoderStore
from resources.gpu import Gpu, Placement
from resources.warehouse import Warehouse
from warehouse.files import checksum, digest_of
from warehouse.store import Artefact

CODE_VERSIONS: dict[str, int] = {}
"""A stage is at version 1 unless it is listed. Raise it when the same inputs would give another result."""


@dataclass(frozen=True)
class Stale:
    cell: Cell
    why: str


class Planner:
    """One study in one home. It looks at each file and encoder once, so a run sees one version of each."""

    def __init__(
        self,
        study: Study,
        warehouse: Warehouse,
        encoders: EncoderStore,
        gpu: Gpu,
        observed: Mapping[str, Encoder] | None = None,
    ) -> None:
        self.study = study
        self.graph = Graph(study)
        self.warehouse = warehouse
        self.encoders = encoders
        self.home = warehouse.home
        self._gpu = gpu
        self._observed = dict(observed or {})
        self._checksums: dict[Path, str] = {}
        self._recipes: dict[Cell, dict[str, Any]] = {}
        self._fingerprints: dict[Cell, str] = {}
        self._artefacts: dict[str, Artefact] = {}

    @cached_property
    def placement(self) -> Placement:
        return self._gpu.place(self.study.precision)

    @cached_property
    def corpus_files(self) -> CorpusFiles:
        return CorpusFiles.locate(self.study, self.home.downloads)

    @cached_property
    def corpus_checksums(self) -> dict[str, dict[str, str]]:
        return self.corpus_files.checksums(self.home.checksums)

    @cached_property
    def corpus(self) -> Corpus:
        before, corpus = self.corpus_checksums, read_corpus(self.study, self.corpus_files)
        if self.corpus_files.checksums(self.home.checksums) != before:
            raise InputError("A file of the corpus changed while the study was running. Run it again.")
        return corpus

    def own_files(self, node: Node) -> dict[str, str]:
        for path in node.files.values():
            if not path.is_file():
                raise InputError(f"arms.{node.arm}: there is no file {path}.")
            if path not in self._checksums:
                require_readable_size(path)
                self._checksums[path] = checksum(path, self.home.checksums)
        return {role: self._checksums[path] for role, path in node.files.items()}

    def observe_sources(self, arms: Collection[str] = ()) -> dict[str, Encoder]:
        """Fix the version of every file and encoder, and return the encoders'. Those of other arms may be missing."""
        needed = {cell.node.encoder for cell in self.cells(arms)}
        for node in self.graph.nodes:
            try:
                if node.stage == "encoder":
                    self.encoder(node)
            except InputError:
                if node.encoder in needed:
                    raise
                self._observed[str(node.encoder)] = Encoder(str(node.encoder), "unavailable")
            self.own_files(node)
        _ = self.corpus_checksums, self.placement
        return dict(self._observed)

    @cached_property
    def corpus_digests(self) -> dict[str, str]:
        # Reading changed files now, rather than after they are built, is what makes the plan exact.
        built = self.artefact(Cell(self.graph.corpus))
        return built.record["facts"]["digests"] if built else self.corpus.digests(self.study.splits)

    def encoder(self, node: Node) -> Encoder:
        name = str(node.encoder)
        if name not in self._observed:
            self._observed[name] = self.encoders.observe(name, self.study.base_dir)
        return self._observed[name]

    def cells(self, arms: Collection[str] = ()) -> list[Cell]:
        """The cells to build, in order: all of them, or what the named arms need. Without the warehouse."""
        for arm in arms:
            if arm not in self.study.arms:
                raise InputError(f"The study {self.study.name} has no arm {arm!r}. {suggestion(arm, self.study.arms)}")
        encoders = {None, *(name for arm in arms or self.study.arms for name in self.study.encoders_of(arm))}
        wanted: set[Node] = set()
        for node in reversed([node for node in self.graph.nodes if node not in self.graph.outputs]):
            shared = node.arm is None and not node.runs_model and node.encoder in encoders
            within = node.stage not in ("comparisons", "requirement") or node.arms_read() <= set(arms)
            if not arms or ((node.arm in arms or shared) and within) or node in wanted:
                wanted |= {node, *node.upstream()}
        return [
            cell for node in self.graph.nodes if node in wanted and node.stage != "encoder" for cell in node.cells()
        ]

    def inputs(self, cell: Cell, need: Need) -> list[Cell] | None:
        """The cells behind a need; None while that waits for a λ to be selected."""
        cell = need.reader(cell)
        candidates = cell.cells_of(need.node)
        if need.chosen_by is None:
            return candidates
        selections = {other.seed: self.artefact(other) for other in cell.cells_of(need.chosen_by)}
        winners = {seed: found.record["facts"]["strength"] for seed, found in selections.items() if found}
        return [c for c in candidates if c.strength == winners[c.seed]] if len(winners) == len(selections) else None

    def is_ready(self, cell: Cell) -> bool:
        """Whether all that the cell reads is built."""
        needs = [need for need in cell.node.needs.values() if need.node.stage != "encoder"]
        return self.fingerprint(cell) is not None and all(
            self.artefact(upstream) for need in needs for upstream in self.inputs(cell, need) or []
        )

    def recipe(self, cell: Cell) -> dict[str, Any]:
        """All that the cell's result depends on. An input that is not known yet is None."""
        if cell in self._recipes:
            return self._recipes[cell]
        node = cell.node
        settings = dict(node.settings)
        inputs = {role: self._version(cell, need) for role, need in node.needs.items()} | self.own_files(node)
        if node.stage == "corpus":
            inputs["files"] = digest_of(self.corpus_checksums)
        if node.runs_model:
            settings["precision"] = self.placement.precision
        if node.is_model:  # what follows a model inherits these from it
            settings |= cell.dimensions
        recipe = {
            "stage": node.stage,
            "code": CODE_VERSIONS.get(node.stage, 1),
            "settings": settings,
            "inputs": inputs,
        }
        if None not in inputs.values():
            self._recipes[cell] = recipe
        return recipe

    def _version(self, cell: Cell, need: Need) -> str | None:
        if need.facets is not None:
            return digest_of([self.corpus_digests[facet] for facet in need.facets])
        versions = [self.fingerprint(upstream) for upstream in self.inputs(cell, need) or []]
        if not versions or None in versions:
            return None
        return digest_of(sorted(map(str, versions)))

    def fingerprint(self, cell: Cell) -> str | None:
        if cell.node.stage == "encoder":
            return self.encoder(cell.node).revision
        if cell not in self._fingerprints:
            recipe = self.recipe(cell)
            if None in recipe["inputs"].values():
                return None
            self._fingerprints[cell] = digest_of(recipe)
        return self._fingerprints[cell]

    def artefact(self, cell: Cell) -> Artefact | None:
        """The cell's current result; None if it is stale."""
        if (fingerprint := self.fingerprint(cell)) is None:
            return None
        if fingerprint not in self._artefacts and (found := self.home.store.find(fingerprint)):
            self._artefacts[fingerprint] = found
        return self._artefacts.get(fingerprint)

    def plan(self, arms: Collection[str] = ()) -> list[Stale]:
        """What a run would build, in order, and why. Cells with one fingerprint are built once."""
        published = self.home.read_record(self.study.name, "manifest").get("cells", [])
        earlier = {(cell["asset"], cell["partition_key"]): cell["recipe"] for cell in published}
        stale: dict[object, Stale] = {}
        for cell in self.cells(arms):
            if self.artefact(cell) is None:
                why = _difference(earlier.get((cell.node.name, cell.partition_key)), self.recipe(cell))
                if (fingerprint := self.fingerprint(cell)) and self.home.store.is_damaged(fingerprint):
                    why = "its artefact is damaged"
                stale.setdefault(self.fingerprint(cell) or cell, Stale(cell, why))
        return list(stale.values())


def _changed_keys(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """The innermost ones, which are those that the user wrote."""
    for name in new | old:
        if isinstance(old.get(name), dict) and isinstance(new.get(name), dict):
            yield from _changed_keys(old[name], new[name])
        elif old.get(name) != new.get(name):
            yield name


def _difference(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    if old is None:
        return "not built yet"
    if None in new["inputs"].values():
        return "if another λ is selected"
    reasons = ["its code changed"] if old["code"] != new["code"] else []
    for kind, noun in (("settings", "setting"), ("inputs", "input")):
        if names := dict.fromkeys(_changed_keys(old[kind], new[kind])):
            reasons.append(f"{noun} changed: {', '.join(name.rstrip(':') for name in names)}")
    return "; ".join(reasons) or "its artefact is missing"
