"""How long computations say where they are, without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[int, int, str], None]
"""Called with the units done, the units in all, and what a unit is."""


def silent(done: int, total: int, unit: str) -> None:
    """The listener for callers that show nothing."""
