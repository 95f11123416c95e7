"""Scoring coalitions: sets of tokens that stay while the others are masked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine, ScoringRequest
from haspi_assets.explain.explanation import Explanation

_FEWEST_FOR_AN_ERROR = 24


@dataclass(frozen=True)
class Game:
    """One document's scores: unmasked (`score`), with everything masked (`base_value`), and for each coalition."""

    tokens: Tokens
    keep: np.ndarray
    weights: np.ndarray
    score: np.ndarray
    base_value: np.ndarray
    payoffs: np.ndarray
    evaluations: int

    def explanation(self, values: np.ndarray) -> Explanation:
        return Explanation.of_content(self.tokens, values, self.score, self.base_value, self.evaluations)

    def at_least_noisy(self, errors: np.ndarray) -> np.ndarray:
        """Raise the errors to at least 1 where the coalitions are too few to estimate their own error."""
        return np.maximum(errors, 1) if len(self.keep) < _FEWEST_FOR_AN_ERROR else errors


def requests_for(tokens: Tokens, keep: np.ndarray, background: Sequence[Tokens]) -> list[ScoringRequest]:
    """One request for each background document, or one that masks. Their mean score is each coalition's payoff."""
    if not background:
        return [ScoringRequest(tokens, keep)]
    return [ScoringRequest(tokens, keep, background=document) for document in background]


def play(
    engine: Engine,
    documents: Sequence[Tokens],
    choose: Callable[[Tokens], tuple[np.ndarray, np.ndarray]],
    background: Sequence[Tokens] = (),
) -> Iterator[Game]:
    """Score each document's coalitions, and yield its Game. `choose` gives the coalitions and their weights."""

    def jobs() -> Iterator[tuple[tuple[Tokens, np.ndarray, np.ndarray], list[ScoringRequest]]]:
        for tokens in documents:
            keep, weights = choose(tokens)
            unmasked = np.ones((1, tokens.n_players), bool)
            yield (
                (tokens, keep, weights),
                [ScoringRequest(tokens, unmasked), *requests_for(tokens, np.vstack([~unmasked, keep]), background)],
            )

    for (tokens, keep, weights), (unmasked, *masked) in engine.run(jobs()):
        payoffs = np.mean(masked, axis=0)
        yield Game(tokens, keep, weights, unmasked[0], payoffs[0], payoffs[1:], 1 + sum(map(len, masked)))


def no_coalitions(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """Choose no coalitions, for explainers that need only the score and the base value."""
    return np.zeros((0, tokens.n_players), bool), np.zeros(0)


def of_sizes(sizes: np.ndarray, tokens: int, generator: np.random.Generator) -> np.ndarray:
    """A uniformly drawn coalition of each size."""
    return generator.permuted(np.arange(tokens) < sizes[:, None], axis=1)
