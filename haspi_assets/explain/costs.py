"""The forward passes that judging one document takes, at most."""

from collections.abc import Sequence

from haspi_assets.auditing.explanations.faithfulness import METRICS, REMOVALS, top_counts


def removal_passes(rankings: int, fractions: Sequence[float]) -> int:
    return 1 + len(REMOVALS) * len(METRICS) * rankings * len(fractions)


def bound_passes(tokens: int, fractions: Sequence[float], beam: int) -> int:
    """Each search tries every further token on each set in its beam, up to the largest fraction."""
    tried = sum((tokens - size) * (beam if size else 1) for size in range(top_counts(tokens, fractions).max()))
    return 1 + 2 * len(REMOVALS) * len(METRICS) * tried
