"""Occlusion: what the score loses when one token is masked. The values need not add up."""

from collections.abc import Iterator, Sequence

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import Options


def occlusion(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    def all_but_one(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        return ~np.eye(tokens.n_players, dtype=bool), np.ones(tokens.n_players)

    for game in play(engine, documents, all_but_one):
        yield game.explanation(game.score - game.payoffs)
