"""Nodes, which become assets, and cells: one partition of one node, the unit that is planned and cached."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Need:
    """What a node reads from another."""

    node: "Node"
    facets: tuple[str, ...] | None = None
    """The facets of the corpus that it depends on (see Corpus.digests); None for the whole artefact."""
    chosen_by: "Node | None" = None
    """Read only the λ that this node selected."""
    seed: int | None = None
    """Read only this seed, for a node that has none of its own."""

    def reader(self, cell: "Cell") -> "Cell":
        return cell if self.seed is None else replace(cell, seed=self.seed)


@dataclass(frozen=True, eq=False)
class Node:
    key: tuple[str, ...]
    stage: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    """All that shapes the result besides `needs`: JSON values, and no path, study name or arm name."""
    needs: Mapping[str, Need] = field(default_factory=dict)
    encoder: str | None = None
    arm: str | None = None
    seeds: tuple[int, ...] = ()
    strengths: tuple[float, ...] = ()
    folds: tuple[int, ...] = ()
    runs_model: bool = False
    """Takes the GPU pool's slot, and depends on the precision."""
    is_model: bool = False
    description: str | None = None
    """Replaces the stage's."""
    against: tuple[str | None, str] | None = None
    """For a comparison, the reference's encoder and arm."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """Files of the user's that it reads. They count by content."""
    hints: Mapping[str, Any] = field(default_factory=dict)
    """Settings that change only the speed, and so stay out of the fingerprint."""

    @property
    def name(self) -> str:
        return "/".join(self.key)

    def cells(self) -> list["Cell"]:
        return [
            Cell(self, *place)
            for place in product(self.seeds or [None], self.strengths or [None], self.folds or [None])
        ]

    def upstream(self) -> list["Node"]:
        nodes = (node for need in self.needs.values() for node in (need.node, need.chosen_by) if node)
        return list(dict.fromkeys(nodes))

    def arms_read(self) -> set[str]:
        return {arm for node in self.upstream() for arm in (node.arm, node.against and node.against[1]) if arm}


def strength_key(strength: float) -> str:
    """The one spelling of a λ, however the study file wrote it."""
    return repr(float(strength) + 0.0).removesuffix(".0")


@dataclass(frozen=True)
class Cell:
    node: Node
    seed: int | None = None
    strength: float | None = None
    fold: int | None = None

    @property
    def dimensions(self) -> dict[str, str]:
        """By name, which is Dagster's order."""
        strength = None if self.strength is None else strength_key(self.strength)
        keys = {"fold": self.fold, "lambda": strength, "seed": self.seed}
        return {name: str(key) for name, key in keys.items() if key is not None}

    @property
    def partition_key(self) -> str | None:
        return "|".join(self.dimensions.values()) or None

    def __str__(self) -> str:
        return " ".join([self.node.name, *(f"{name}={key}" for name, key in reversed(self.dimensions.items()))])

    def cells_of(self, node: Node) -> list["Cell"]:
        """The cells of an upstream node that this one reads: the same seed, λ and fold, or all where it has none."""
        return [
            cell
            for cell in node.cells()
            if (None in (cell.seed, self.seed) or cell.seed == self.seed)
            and (None in (cell.strength, self.strength) or cell.strength == self.strength)
            and (None in (cell.fold, self.fold) or cell.fold == self.fold)
        ]
