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
    """Draw versions of a text with a uniformly drawn number of units masked, weighted by cosine distance to it."""
    n_units, generator = tokens.n_players, generator_for(tokens, "lime")
    n_present = generator.integers(n_units, size=count) if n_units else np.zeros(0, int)
    distance = 1 - np.sqrt(n_present / max(n_units, 1))
    return of_sizes(n_present, n_units, generator), np.exp(-0.5 * (distance / _KERNEL_WIDTH) ** 2)


def lime(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    """The base value is the fitted intercept, so the residual is the linear model's error on the whole text."""
    for game in play(engine, documents, lambda tokens: draw_neighbours(tokens, options.coalitions), options.background):
        n_units = game.keep.shape[1]
        design, payoffs = np.vstack([np.ones((1, n_units)), game.keep]), np.vstack([game.score, game.payoffs])
        weights = np.r_[1.0, game.weights]
        centre, mean = weights @ design / weights.sum(), weights @ payoffs / weights.sum()
        weighted = (design - centre).T * weights
        values = np.linalg.solve(weighted @ (design - centre) + _RIDGE * np.eye(n_units), weighted @ (payoffs - mean))
        errors, root_weights = np.zeros(len(game.score)), np.sqrt(weights)
        for label in engine.classifier.card.scored:
            fit = shrunk_fit((design - centre) * root_weights[:, None], (payoffs - mean)[:, label] * root_weights)
            errors[label] = fit.error_of(values[:, label])
        explanation = game.explanation(values).with_error(game.at_least_noisy(errors))
        yield replace(explanation, base_value=mean - centre @ values)
