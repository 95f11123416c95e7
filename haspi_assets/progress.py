"""How long computations say where they are, without knowing who listens."""

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[int, int, str], None]
"""Called with the units done, the units in all, and what a unit is."""


def silent(done: int, total: int, unit: str) -> None:
    """The listener for callers that show nothing."""


@dataclass
class WorkCounter:
    """Turns reports of further work done into Progress. `total` may be an overestimate."""

    progress: Progress
    total: int
    unit: str
    done: float = 0

    def advance(self, amount: float) -> None:
        self.done += amount
        self.progress(min(int(self.done), self.total), self.total, self.unit)
