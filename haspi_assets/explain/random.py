"""Random values: the floor for plausibility and faithfulness."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import no_coalitions, play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation, generator_for
from haspi_assets.explain.options import Options


def random_importance(tokens: Tokens) -> np.ndarray:
    return generator_for(tokens, "random tokens").random(tokens.n_players, np.float32)


def random(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    """Draw word values and token ranks separately. Summed token draws would favour rare words, with many pieces."""
    for game in play(engine, documents, no_coalitions):
        tokens = game.tokens
        keys = tokens.word_index[tokens.content] if tokens.units is None else np.arange(tokens.n_players)
        _, word, pieces = np.unique(keys, return_inverse=True, return_counts=True)
        values = (generator_for(tokens, "random words").random(len(pieces)) / pieces)[word]
        yield replace(game.explanation(values[:, None]), ranking=random_importance(tokens))
