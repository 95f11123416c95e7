"""What a stage is handed and what it hands back."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from haspi_assets.assets.expectations import Check, CheckResult
from haspi_assets.corpora.corpus import truth_matrix
from haspi_assets.corpora.folds import in_fold
from haspi_assets.encoding.tokens import Tokeniser, load_tokeniser
from haspi_assets.errors import InputError
from haspi_assets.models.interventions import balancing_weights
from haspi_assets.progress import Progress
from haspi_assets.study.cells import Cell
from haspi_assets.study.planner import Planner
from warehouse.store import Artefact

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from haspi_assets.encoding.batching import Runtime
    from haspi_assets.models.classifier import Classifier


@dataclass(frozen=True)
class Split:
    documents: pd.DataFrame
    truth: pd.DataFrame
    """A row a document and a boolean column a label."""


@dataclass(frozen=True)
class Build:
    """One cell while it is being built."""

    planner: Planner
    cell: Cell
    inputs: Mapping[str, Mapping[Cell, Artefact]]
    folder: Path
    """Becomes the artefact. Holds what an interrupted attempt left."""
    scratch: Path
    """For a folder of files that only a resumed attempt needs."""
    progress: Progress

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.cell.node.settings

    def input(self, role: str) -> Artefact:
        [artefact] = self.inputs[role].values()
        return artefact

    def split(self, name: str) -> Split:
        artefact = self.input(f"split:{name}")
        documents = self._of_fold(artefact.table("documents"), name)
        return Split(documents, truth_matrix(documents, artefact.table("labels")))

    def _of_fold(self, documents: pd.DataFrame, split: str) -> pd.DataFrame:
        if self.cell.fold is None:
            return documents
        return in_fold(documents, split, self.cell.fold, len(self.cell.node.folds))

    def sample(self) -> pd.DataFrame:
        """The documents to explain: with folds, those that this model is tested on."""
        return self._of_fold(self.input("sample").table("explained_documents"), "test")

    @property
    def tokenising(self) -> dict[str, Any]:
        return {key: self.settings[key] for key in ("max_length", "truncation", "context") if key in self.settings}

    def tokeniser(self) -> Tokeniser:
        return load_tokeniser(self.encoder_folder(weights=False), **self.tokenising)

    def own_file(self, role: str) -> tuple[Path, str]:
        """Its path, and the checksum that is in the cell's fingerprint."""
        return self.cell.node.files[role], self.planner.own_files(self.cell.node)[role]

    @cached_property
    def splits(self) -> dict[str, Split]:
        """Every split that the cell needs."""
        names = (role.removeprefix("split:") for role in self.inputs if role.startswith("split:"))
        return {name: self.split(name) for name in names}

    def members(self, split: str, *, chosen_on: str) -> pd.DataFrame:
        """Documents × the intervention's groups: those of its axis that are large enough in the split `chosen_on`."""
        axis, least = self.settings["axis"], self.settings["min_group"]
        rows = self.input("groups").table("memberships").loc[lambda rows: rows["axis"] == axis]
        inside = pd.crosstab(rows["doc_id"], rows["group_name"]).astype(bool)
        sizes = inside.reindex(self.splits[chosen_on].documents["doc_id"], fill_value=False).sum()
        if not (sizes >= least).any():
            raise InputError(
                f"arms.{self.cell.node.arm}: no group of the axis {axis} has {least} documents in {chosen_on}. "
                "Lower `fairness.min_group`."
            )
        return inside.loc[:, sizes >= least].reindex(self.splits[split].documents["doc_id"], fill_value=False)

    def training_weights(self) -> np.ndarray | None:
        if self.settings.get("intervention") != "reweighting":
            return None
        members, truth = self.members("train", chosen_on="train"), self.splits["train"].truth
        return balancing_weights(members.to_numpy(), truth.to_numpy(), self.settings["amount"])

    def encoder_folder(self, *, weights: bool = True) -> Path:
        return self.planner.encoders.folder(self.planner.encoder(self.cell.node), weights=weights)

    @cached_property
    def runtime(self) -> "Runtime":
        from haspi_assets.encoding.batching import Runtime

        return Runtime(**asdict(self.planner.placement))

    def classifier(self) -> "Classifier":
        from haspi_assets.models.opening import open_classifier

        return open_classifier(self.input("model").folder, self.encoder_folder(), self.runtime)


@dataclass(frozen=True)
class Result:
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Stored as Parquet. One that is named like a table of the warehouse is published there."""
    headline: Mapping[str, Any] = field(default_factory=dict)
    """Numbers and short texts for the UI."""
    preview: pd.DataFrame | None = None
    figure: "Figure | None" = None
    examples: "Figure | None" = None
    checks: Sequence[CheckResult] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the planner and for later cells."""


@dataclass(frozen=True)
class Stage:
    build: Callable[[Build], Result]
    description: str
    checks: Sequence[Check]
    kinds: set[str]


STAGES: dict[str, Stage] = {}


def stage(*, checks: Sequence[Check] = (), kinds: Sequence[str] = ("pandas",)) -> Callable[[Any], Any]:
    """Register a function as the stage of its name. Its docstring is the asset's description."""

    def register(build: Callable[[Build], Result]) -> Callable[[Build], Result]:
        STAGES[build.__name__] = Stage(build, inspect.getdoc(build) or "", checks, set(kinds))
        return build

    return register


def by_split(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table from a frame a split."""
    return pd.concat(frames, names=["split"]).reset_index(level="split").reset_index(drop=True)
