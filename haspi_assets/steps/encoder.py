"""A pretrained encoder, how it reads texts, and what running it costs."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from haspi_assets.encoding.tokens import Reading, Tokeniser, Truncation, load_tokeniser
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import Cost, Observed, Step, hint

_MEASURED_DOCUMENTS = 200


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


class Encoder(Observed):
    """A pretrained model. Its version is its hub commit, or a hash of its folder's files."""

    tokenising: Tokenising = hint()

    def folder(self, planner: Planner, *, weights: bool = True) -> Path:
        return planner.once(
            (self, weights), lambda: planner.resources.encoders.folder(planner.encoder(self), weights=weights)
        )

    def tokeniser(self, planner: Planner) -> Tokeniser:
        return planner.once(
            self, lambda: load_tokeniser(self.folder(planner, weights=False), **asdict(self.tokenising))
        )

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
