"""Kernel SHAP (Lundberg and Lee 2017) as published, with no feature selection. On long texts it is noise."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb

import numpy as np
from scipy import linalg

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import Game, of_sizes, play
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation, generator_for
from haspi_assets.explain.options import Options
from haspi_assets.explain.shapley import deviations, equal_split, is_whole


def kernel_shap_plain(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    def choose(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        return draw_coalitions(tokens.n_players, options.coalitions, generator_for(tokens, "kernel_shap"))

    for game in play(engine, documents, choose, options.background):
        values = regress(game)
        explanation = game.explanation(values)
        equal = equal_split(game)
        if not is_whole(game):
            errors = np.zeros(len(game.score))
            for label in engine.classifier.card.scored:
                errors[label] = deviations(game, label).error_of(values[:, label], equal[:, label])
            explanation = explanation.with_error(game.at_least_noisy(errors))
        yield explanation


def draw_coalitions(tokens: int, budget: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `budget` coalitions and their kernel weights.

    From the outside in, a size and its complement are listed in full while sampling would draw them that
    often anyway. The remaining sizes are sampled in proportion to their weight, in complementary pairs.
    """
    mass = {size: 1 / (size * (tokens - size)) for size in range(1, tokens)}
    keep, weights = [np.zeros((0, tokens), bool)], [np.zeros(0)]
    all_fit = budget >= 2**tokens - 2
    for small in range(1, tokens // 2 + 1):
        sizes, count = {small, tokens - small}, comb(tokens, small)
        if not all_fit and count > budget * mass[small] / sum(mass.values()):
            break
        listed = np.zeros((count, tokens), bool)
        np.put_along_axis(listed, np.array(list(combinations(range(tokens), small))), True, axis=1)
        for size in sizes:
            keep.append(listed if size == small else ~listed)
            weights.append(np.full(count, mass.pop(size) / count))
            budget -= count
    if mass and budget >= 2:
        total = sum(mass.values())
        drawn = generator.choice(list(mass), budget // 2, p=np.array(list(mass.values())) / total)
        sampled = of_sizes(drawn, tokens, generator)
        keep += [sampled, ~sampled]
        weights.append(np.full(2 * len(sampled), total / (2 * len(sampled))))
    return np.vstack(keep), np.concatenate(weights)


def regress(game: Game) -> np.ndarray:
    """Weighted least squares, constrained to add up to score − base.

    Solved as deviations from an equal split, so no token is singled out to absorb the constraint, and what
    too few coalitions leave undetermined stays equally split.
    """
    n_units, equal = game.keep.shape[1], equal_split(game)
    if n_units < 2:
        return equal
    design = game.keep - game.keep.mean(axis=1, keepdims=True)
    weighted = design.T * game.weights
    gram = weighted @ design
    gram[np.diag_indices(n_units)] += 1e-9 * np.trace(gram) / n_units
    surplus = game.payoffs - game.base_value - game.keep @ equal
    deviations = linalg.cho_solve(linalg.cho_factor(gram), weighted @ surplus, check_finite=False)
    values: np.ndarray = equal + deviations - deviations.mean(axis=0)
    return values
