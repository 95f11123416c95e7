"""What Dagster is told of a built partition, which holds one cell, or with folds a whole grid of strengths."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from haspi_assets.checks import CheckResult
from haspi_assets.pipeline.assets.metadata import artefact_metadata, grid_metadata
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, strength_key
from warehouse.files import digest_of
from warehouse.store import Artefact


@dataclass(frozen=True)
class BuiltPartition:
    """The artefacts of all the cells in one partition of an asset."""

    artefacts: Mapping[Cell, Artefact]

    @classmethod
    def holding(cls, planner: Planner, cell: Cell) -> "BuiltPartition | None":
        """The partition that holds the cell. None while any of its cells is stale."""
        cells = cell.step.cells_in(cell.asset_partition)
        artefacts = {member: artefact for member in cells if (artefact := planner.artefact(member))}
        return cls(artefacts) if len(artefacts) == len(cells) else None

    @property
    def _first(self) -> Artefact:
        return next(iter(self.artefacts.values()))

    @property
    def _grid(self) -> dict[str, Artefact]:
        """The artefacts by strength. Empty if the partition holds only one."""
        if len(self.artefacts) == 1:
            return {}
        return {strength_key(cell.strength or 0): artefact for cell, artefact in self.artefacts.items()}

    @property
    def version(self) -> str:
        fingerprints = {strength: artefact.fingerprint for strength, artefact in self._grid.items()}
        return digest_of(fingerprints) if fingerprints else self._first.fingerprint

    @property
    def metadata(self) -> dict[str, Any]:
        return grid_metadata(self._grid) if self._grid else artefact_metadata(self._first)

    @property
    def checks(self) -> list[CheckResult]:
        """One result for each check. In a grid, a check passes only if it passes at every strength."""
        if not self._grid:
            return list(self._first.record["checks"])
        by_name: dict[str, dict[str, CheckResult]] = {}
        for strength, artefact in self._grid.items():
            for result in artefact.record["checks"]:
                by_name.setdefault(result["check_name"], {})[strength] = result
        return [_joined(by_strength) for by_strength in by_name.values()]


def _joined(by_strength: Mapping[str, CheckResult]) -> CheckResult:
    """One check's result for a grid. If some strengths fail, it quotes only those."""
    quoted = {strength: result for strength, result in by_strength.items() if not result["passed"]} or by_strength
    joined = next(iter(quoted.values())).copy()
    joined["actual"] = " ".join(f"At strength {strength}: {result['actual']}" for strength, result in quoted.items())
    return joined
