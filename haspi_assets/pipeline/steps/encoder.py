"""A pretrained encoder, how it reads texts, and what running it costs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.corpora.corpus import readings
from haspi_assets.encoding.families import was_misread
from haspi_assets.encoding.tokens import Reading, Tokeniser, Tokens, Truncation, load_tokeniser
from haspi_assets.errors import InputError
from haspi_assets.pipeline.engine.building import Build
from haspi_assets.pipeline.engine.planner import UNAVAILABLE, Planner
from haspi_assets.pipeline.engine.step import Cost, Need, Observed, Step, hint

_MEASURED_DOCUMENTS = 200
_KEPT_SPLITS = 8
_TOKENS: dict[Hashable, dict[str, Tokens]] = {}


@dataclass(frozen=True)
class Tokenising:
    max_length: int | None
    truncation: Truncation
    context: bool = False


class RunsModel(Step):
    tools = {"pytorch"}

    @property
    def runs_model(self) -> bool:
        return True


def is_stale(planner: Planner, wanted: Callable[[Step], bool]) -> bool:
    """Whether the run will build a cell of such a step. A look at a model costs seconds of imports, and waits on it."""
    try:
        return any(planner.artefact(cell) is None for cell in planner.cells if wanted(cell.step))
    except InputError:  # the corpus cannot be read, which its own step reports and records
        return False


class EncoderSource(Observed, kind="encoder"):
    """A pretrained model. Its version is its hub commit, or a hash of its folder's files."""

    tokenising: Tokenising = hint()

    def folder(self, planner: Planner, *, weights: bool = True) -> Path:
        return planner.once(
            (self, weights), lambda: planner.resources.encoders.folder(planner.encoder(self), weights=weights)
        )

    def settings_folder(self, planner: Planner) -> Path | None:
        """For a look at its small files, without importing transformers. None where the run can do without it."""
        return None if planner.encoder(self).revision == UNAVAILABLE else self.folder(planner, weights=False)

    def correction(self, planner: Planner, was_wrong: Callable[[dict[str, Any]], bool]) -> dict[str, str]:
        """An input that makes stale what an earlier release got wrong, for a config.json that `was_wrong` names."""
        from resources.encoders import written_json

        folder = self.settings_folder(planner)
        applies = folder and planner.once((self, was_wrong), lambda: was_wrong(written_json(folder / "config.json")))
        return {"a correction for this family of models": "1"} if applies else {}

    def outside(self, planner: Planner) -> dict[str, str]:
        return self.correction(planner, was_misread)

    def tokeniser(self, planner: Planner) -> Tokeniser:
        return planner.once(
            self, lambda: load_tokeniser(self.folder(planner, weights=False), **asdict(self.tokenising))
        )

    def tokens(self, build: Build, split: Need[Step], documents: pd.DataFrame) -> list[Tokens]:
        """Of some of a split's documents. A process tokenises the split once for all the models of a sweep."""
        stored = build.read(split)
        key = build.planner.encoder(self).revision, self.tokenising, stored.fingerprint
        if key not in _TOKENS:
            whole = stored.table("documents")
            own = dict(zip(whole["doc_id"], self.tokeniser(build.planner)(readings(whole)), strict=True))
            for oldest in list(_TOKENS)[: 1 - _KEPT_SPLITS]:
                _TOKENS.pop(oldest, None)
            _TOKENS[key] = own
        return list(map(_TOKENS[key].__getitem__, documents["doc_id"]))

    def preflight(self, planner: Planner) -> None:
        if is_stale(planner, lambda step: self in step.upstream()):
            folder = self.folder(planner, weights=False)
            try:
                self.tokeniser(planner)  # it reads the configuration too, which refuses a family by name
            except InputError as error:
                name = str(self.place.encoder)
                raise InputError(f"{name}: {str(error).replace(str(folder), name)}") from error

    def cost_of(
        self,
        planner: Planner,
        texts: Sequence[Reading],
        passes: Callable[[int], int] = lambda tokens: 1,
        *,
        weight: float = 1,
        folds: int = 0,
        bytes_a_token: int = 0,
    ) -> Cost:
        """From a sample of the texts. Each pass is worth `weight` forward passes, and a fold takes its share."""
        if not texts:
            return Cost()
        measured = self.tokeniser(planner)(texts[:: -(-len(texts) // _MEASURED_DOCUMENTS)])
        each, count = [passes(len(tokens.content)) for tokens in measured], len(texts) / (folds or 1)
        work = weight * np.mean(np.multiply(each, [len(tokens) for tokens in measured]))
        pooled = np.mean([len(own.content) + 1 if self.tokenising.context else len(own) for own in measured])
        return Cost(round(np.mean(each) * count), float(work * count), round(pooled * count * bytes_a_token))
