"""From a game of coalitions in complementary pairs to Shapley values."""

from functools import partial
from math import comb

import numpy as np

from haspi_assets.explain.coalitions import Game
from haspi_assets.explain.shrinkage import Fit, shrunk_fit

_EQUATIONS_FOR_SIZES = 1.5
"""For each unit. With fewer, terms that vary with a coalition's size would take what the values need."""


def is_whole(game: Game) -> bool:
    return len(game.keep) >= 2 ** game.keep.shape[1] - 2


def equal_split(game: Game) -> np.ndarray:
    size = game.keep.shape[1]
    return np.tile((game.score - game.base_value) / max(size, 1), (size, 1))


def deviations(game: Game, label: int, spread: np.ndarray | None = None, guides: np.ndarray | None = None) -> Fit:
    """From the equal split. A pair gives one equation, in which all interactions of even order cancel."""
    size, payoffs = (
        game.keep.shape[1],
        {row.tobytes(): own for row, own in zip(game.keep, game.payoffs[:, label], strict=True)},
    )
    keep, repeats = np.unique(game.keep[first := game.keep[:, 0]], axis=0, return_inverse=True)
    root = np.sqrt(np.bincount(repeats.ravel(), game.weights[first]))
    odd, shares = np.array([payoffs[row.tobytes()] - payoffs[(~row).tobytes()] for row in keep]) / 2, keep.mean(axis=1)
    target = odd - (shares - 0.5) * (game.score[label] - game.base_value[label])
    drawn = np.bincount(np.unique(game.keep, axis=0).sum(axis=1), minlength=size)
    unseen = np.array([1 - int(drawn[own]) / comb(size, min(own, size - own, 20)) for own in keep.sum(axis=1).tolist()])
    design = (keep - shares[:, None]) * root[:, None]
    fit = partial(shrunk_fit, design, target * root, spread=spread, guides=guides, unseen=unseen, centred=True)
    if not (first_values := (plain := fit()).values).any() or len(keep) < _EQUATIONS_FOR_SIZES * size:
        return plain
    # A unit matters more in a small coalition than in a large one. Such terms average to 0 over the sizes, so they
    # have no Shapley value, and fitting them takes their noise out.
    places = np.minimum(np.arange(1, size), np.arange(size - 1, 0, -1))
    curves = np.array([places**-1.0, np.log(places), places])
    curves = (curves - curves.mean(axis=1, keepdims=True)) / curves.std(axis=1, keepdims=True).clip(1e-9)
    by_size, direction = curves.T[keep.sum(axis=1) - 1], first_values / np.sqrt(np.square(first_values).mean())
    own = np.sqrt(np.square(direction) + 0.3) * design * by_size[:, 1, None] / 2
    sized = fit(nuisance=np.hstack([(design @ direction)[:, None] * by_size, own]))
    return sized if sized.deviance < plain.deviance else plain
