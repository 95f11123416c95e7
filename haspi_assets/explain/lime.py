"""LIME (Ribeiro et al. 2016), with the sampling, kernel and ridge penalty of its text explainer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import of_sizes, play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation, generator_for
from haspi_assets.explain.options import Options
from haspi_assets.explain.shrinkage import shrunk_fit

_KERNEL_WIDTH = 0.25
_RIDGE = 1.0


def draw_neighbours(tokens: Tokens, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Versions with a uniformly drawn number of tokens masked, weighted by cosine distance to the whole."""
    size, generator = tokens.n_players, generator_for(tokens, "lime")
    kept = generator.integers(size, size=count) if size else np.zeros(0, int)
    distance = 1 - np.sqrt(kept / max(size, 1))
    return of_sizes(kept, size, generator), np.exp(-0.5 * (distance / _KERNEL_WIDTH) ** 2)


def lime(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    """The base value is the fitted intercept, so the residual is the linear model's error on the whole text."""
    for game in play(engine, documents, lambda tokens: draw_neighbours(tokens, options.coalitions), options.background):
        size = game.keep.shape[1]
        design, payoffs = np.vstack([np.ones((1, size)), game.keep]), np.vstack([game.score, game.payoffs])
        weights = np.r_[1.0, game.weights]
        centre, mean = weights @ design / weights.sum(), weights @ payoffs / weights.sum()
        weighted = (design - centre).T * weights
        values = np.linalg.solve(weighted @ (design - centre) + _RIDGE * np.eye(size), weighted @ (payoffs - mean))
        errors, root = np.zeros(len(game.score)), np.sqrt(weights)
        for label in engine.classifier.card.scored:
            fit = shrunk_fit((design - centre) * root[:, None], (payoffs - mean)[:, label] * root)
            errors[label] = fit.error_of(values[:, label])
        found = game.explanation(values).with_error(game.at_least_noisy(errors))
        yield replace(found, base_value=mean - centre @ values)
