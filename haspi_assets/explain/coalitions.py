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
    """One document's scores: whole, with everything masked, and for each coalition."""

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
        """A handful of coalitions cannot show their own error."""
        return np.maximum(errors, 1) if len(self.keep) < _FEWEST_FOR_AN_ERROR else errors


def requests_for(tokens: Tokens, keep: np.ndarray, background: Sequence[Tokens]) -> list[ScoringRequest]:
    """The mean of their scores is each coalition's payoff."""
    return [ScoringRequest(tokens, keep, background=other) for other in background] or [ScoringRequest(tokens, keep)]


def play(
    engine: Engine,
    documents: Sequence[Tokens],
    choose: Callable[[Tokens], tuple[np.ndarray, np.ndarray]],
    background: Sequence[Tokens] = (),
) -> Iterator[Game]:
    """`choose` gives a document's coalitions and their weights."""

    def jobs() -> Iterator[tuple[tuple[Tokens, np.ndarray, np.ndarray], list[ScoringRequest]]]:
        for tokens in documents:
            keep, weights = choose(tokens)
            whole = np.ones((1, tokens.n_players), bool)
            yield (
                (tokens, keep, weights),
                [ScoringRequest(tokens, whole), *requests_for(tokens, np.vstack([~whole, keep]), background)],
            )

    for (tokens, keep, weights), (whole, *masked) in engine.run(jobs()):
        payoffs = np.mean(masked, axis=0)
        yield Game(tokens, keep, weights, whole[0], payoffs[0], payoffs[1:], 1 + sum(map(len, masked)))


def no_coalitions(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """For explainers that need only the score and the base value."""
    return np.zeros((0, tokens.n_players), bool), np.zeros(0)


def of_sizes(sizes: np.ndarray, tokens: int, generator: np.random.Generator) -> np.ndarray:
    """A uniformly drawn coalition of each size."""
    return generator.permuted(np.arange(tokens) < sizes[:, None], axis=1)
