"""Shapley values on a budget: a regression that is shrunk towards what gradients and the head's own shares suggest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import Game, of_sizes, play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.exact import head_shares
from haspi_assets.explain.explanation import Explanation, generator_for
from haspi_assets.explain.gradient_guides import gradient_guides, gradient_passes
from haspi_assets.explain.kernel_shap_plain import draw_coalitions, regress
from haspi_assets.explain.options import Options
from haspi_assets.explain.shapley import deviations, equal_split, is_whole


def kernel_shap(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    classifier = engine.classifier
    passes = gradient_passes(engine, options)
    has_shares = classifier.own_explainer == "exact" and options.coalitions > 16
    spent = passes * (1 + len(classifier.card.scored)) + (1 if has_shares else 0)
    spent_coalitions = -(-spent // options.backgrounds)  # rounded up
    pairs = (options.coalitions - spent_coalitions) // 2

    def choose(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        n_units, generator = tokens.n_players, generator_for(tokens, "kernel_shap")
        if 2**n_units - 2 <= options.coalitions:
            return draw_coalitions(n_units, options.coalitions, generator)
        return draw_pairs(n_units, pairs, generator)

    for game in play(engine, documents, choose, options.background):
        if is_whole(game):
            yield game.explanation(regress(game))
        else:
            yield _estimate(engine, replace(game, evaluations=game.evaluations + spent), passes, has_shares, options)


def draw_pairs(size: int, pairs: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw coalitions with their complements, and give their kernel weights. A size that has few is listed in full.

    Sizes are drawn by the root of their weight: midway between the kernel, and leverage (Musco and Witter 2024).
    """
    mass = {n_members: (n_members * (size - n_members)) ** -0.5 for n_members in range(1, size)}
    listed = []
    for small in range(1, size // 2 + 1):
        sizes = {small, size - small}
        count = comb(size, small) // (2 if 2 * small == size else 1)
        if count >= pairs / 2 or count > 1.5 * pairs * sum(map(mass.__getitem__, sizes)) / sum(mass.values()):
            break
        chosen = np.array(list(combinations(range(size), small))[:count])
        listed.append((chosen[..., None] == np.arange(size)).any(axis=1))
        mass = {n_members: share for n_members, share in mass.items() if n_members not in sizes}
        pairs -= count
    chances = np.array(list(mass.values())) / sum(mass.values())
    size_indices = chances.cumsum()[:-1].searchsorted((np.arange(pairs) + generator.random()) / pairs)
    drawn = of_sizes(np.array(list(mass))[size_indices], size, generator)
    drawn, first, repeats = np.unique(drawn ^ ~drawn[:, :1], axis=0, return_index=True, return_counts=True)
    keep = np.vstack([*listed, drawn])
    listed_weights = [1 / comb(size, n_members) for n_members in keep[: len(keep) - len(drawn)].sum(axis=1).tolist()]
    weights = (
        np.r_[listed_weights, repeats / (2 * pairs * chances[size_indices[first]])]
        / keep.sum(axis=1)
        / (~keep).sum(axis=1)
    )
    return np.vstack([keep, ~keep]), np.tile(weights, 2)


def _estimate(engine: Engine, game: Game, passes: int, has_shares: bool, options: Options) -> Explanation:
    scored = engine.classifier.card.scored
    values, errors = equal_split(game), np.zeros(len(game.score))
    guides, spreads = np.zeros((len(scored), len(values), 0)), np.ones((len(scored), len(values)))
    if passes:
        guides, spreads = gradient_guides(engine, game.tokens, passes, options)
    if has_shares:
        guides = np.dstack([guides, head_shares(engine, [game.tokens])[0].by_unit()[:, scored].T])
    for label, spread, label_guides in zip(scored, spreads, guides, strict=True):
        fit = deviations(game, label, spread, label_guides)
        equal = values[:, label].copy()
        values[:, label] += fit.values
        errors[label] = fit.error_of(values[:, label], equal)
    return game.explanation(values).with_error(game.at_least_noisy(errors))
