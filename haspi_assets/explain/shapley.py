"""From a game of coalitions in complementary pairs to Shapley values."""

from functools import partial
from math import comb

import numpy as np

from haspi_assets.explain.coalitions import Game
from haspi_assets.explain.shrinkage import Fit, shrunk_fit

_EQUATIONS_FOR_SIZES = 1.5
"""The equations needed a unit. With fewer, terms that vary with a coalition's size would take what the values need."""


def is_whole(game: Game) -> bool:
    """Whether the game has every coalition, so that its Shapley values are exact."""
    return len(game.keep) >= 2 ** game.keep.shape[1] - 2


def equal_split(game: Game) -> np.ndarray:
    n_units = game.keep.shape[1]
    return np.tile((game.score - game.base_value) / max(n_units, 1), (n_units, 1))


def deviations(game: Game, label: int, spread: np.ndarray | None = None, guides: np.ndarray | None = None) -> Fit:
    """Fit how far one label's Shapley values deviate from the equal split.

    A coalition and its complement give one equation, in which all interactions of even order cancel.
    """
    n_units = game.keep.shape[1]
    payoffs = {row.tobytes(): payoff for row, payoff in zip(game.keep, game.payoffs[:, label], strict=True)}
    has_first_unit = game.keep[:, 0]  # picks one coalition of each pair
    keep, repeats = np.unique(game.keep[has_first_unit], axis=0, return_inverse=True)
    root_weights = np.sqrt(np.bincount(repeats.ravel(), game.weights[has_first_unit]))
    odd_part = np.array([payoffs[row.tobytes()] - payoffs[(~row).tobytes()] for row in keep]) / 2
    shares = keep.mean(axis=1)
    target = odd_part - (shares - 0.5) * (game.score[label] - game.base_value[label])
    drawn = np.bincount(np.unique(game.keep, axis=0).sum(axis=1), minlength=n_units)
    sizes = keep.sum(axis=1).tolist()
    unseen = np.array(
        [1 - int(drawn[n_members]) / comb(n_units, min(n_members, n_units - n_members, 20)) for n_members in sizes]
    )
    design = (keep - shares[:, None]) * root_weights[:, None]
    fit = partial(shrunk_fit, design, target * root_weights, spread=spread, guides=guides, unseen=unseen, centred=True)
    plain = fit()
    if not plain.values.any() or len(keep) < _EQUATIONS_FOR_SIZES * n_units:
        return plain
    # A unit matters more in a small coalition than in a large one. Such terms average to 0 over the sizes, so they
    # have no Shapley value, and fitting them takes their noise out.
    smaller_side = np.minimum(np.arange(1, n_units), np.arange(n_units - 1, 0, -1))
    curves = np.array([smaller_side**-1.0, np.log(smaller_side), smaller_side])
    curves = (curves - curves.mean(axis=1, keepdims=True)) / curves.std(axis=1, keepdims=True).clip(1e-9)
    by_size = curves.T[keep.sum(axis=1) - 1]
    direction = plain.values / np.sqrt(np.square(plain.values).mean())
    per_unit_terms = np.sqrt(np.square(direction) + 0.3) * design * by_size[:, 1, None] / 2
    with_size_terms = fit(nuisance=np.hstack([(design @ direction)[:, None] * by_size, per_unit_terms]))
    return with_size_terms if with_size_terms.deviance < plain.deviance else plain
