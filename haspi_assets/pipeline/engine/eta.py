"""The time that a run has left."""

from collections.abc import Mapping
from time import monotonic

from haspi_assets.pipeline.engine.step import Cell

_SECONDS_A_CELL = 0.4
"""What any cell takes besides its encoder's work: loading, checks, a figure and Dagster's records."""
_SHARE_FOR_A_RATE = 0.1
"""A learned head's first steps are spent compiling."""


class Eta:
    """Divides the work that remains by the rate at which this run has seen each encoder get through work."""

    def __init__(self, work: Mapping[Cell, float]) -> None:
        self._waiting = dict(work)
        self._measured: dict[Cell, tuple[float, float]] = {}
        self._first: dict[Cell, tuple[float, float]] = {}

    def finish(self, cell: Cell) -> None:
        self._waiting.pop(cell, None)

    def update(self, cell: Cell, share: float) -> float | None:
        """Seconds left for the whole run when `share` of this cell is done; None until there is a rate."""
        now, work = monotonic(), self._waiting.get(cell, 0.0)
        # From the first report on, which leaves out loading and work that an earlier run did.
        start, first_share = self._first.setdefault(cell, (now, share))
        if work and share > first_share:
            self._measured[cell] = (now - start, work * (share - first_share))
        if not self._measured:
            return None
        own = 0.0
        if not work:  # such as a learned head, whose other seeds will take as long
            if share - first_share < _SHARE_FOR_A_RATE:
                return None
            own = (
                (now - start)
                / (share - first_share)
                * (sum(other.step is cell.step for other in self._waiting) - share)
            )
        paces = {encoder: self._pace(encoder) for encoder in {other.step.place.encoder for other in self._waiting}}
        left = sum(_SECONDS_A_CELL + each * paces[other.step.place.encoder] for other, each in self._waiting.items())
        return own + left - work * share * paces.get(cell.step.place.encoder, 0.0)

    def _pace(self, encoder: str | None) -> float:
        own = [measured for cell, measured in self._measured.items() if cell.step.place.encoder == encoder]
        seconds, work = zip(*(own or self._measured.values()), strict=True)
        return float(sum(seconds) / sum(work))
