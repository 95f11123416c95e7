"""The time that a run has left."""

from collections.abc import Mapping
from time import monotonic

from haspi_assets.pipeline.engine.step import Cell

_OVERHEAD_SECONDS = 0.4
"""The time that any cell takes besides its encoder's work: loading, checks, a figure and Dagster's records."""
_MIN_SHARE_FOR_A_RATE = 0.1
"""No estimate is made from less of a cell than this, since a learned head's first steps are spent compiling."""


class Eta:
    """Divides the work that remains by the rate at which this run has seen each encoder get through work."""

    def __init__(self, work: Mapping[Cell, float]) -> None:
        self._unfinished_work = dict(work)
        self._seconds_and_work: dict[Cell, tuple[float, float]] = {}
        self._first_reports: dict[Cell, tuple[float, float]] = {}

    def finish(self, cell: Cell) -> None:
        self._unfinished_work.pop(cell, None)

    def update(self, cell: Cell, share: float) -> float | None:
        """Seconds left for the whole run when `share` of this cell is done; None until there is a rate."""
        now, work = monotonic(), self._unfinished_work.get(cell, 0.0)
        # Timing starts at the first report, which leaves out loading and work that an earlier run did.
        start, first_share = self._first_reports.setdefault(cell, (now, share))
        if work and share > first_share:
            self._seconds_and_work[cell] = (now - start, work * (share - first_share))
        if not self._seconds_and_work:
            return None
        seconds_without_encoder = 0.0
        if not work:  # such as a learned head, whose other seeds will take as long
            if share - first_share < _MIN_SHARE_FOR_A_RATE:
                return None
            seconds_per_cell = (now - start) / (share - first_share)
            cells_left = sum(unfinished.step is cell.step for unfinished in self._unfinished_work) - share
            seconds_without_encoder = seconds_per_cell * cells_left
        encoders = {unfinished.step.place.encoder for unfinished in self._unfinished_work}
        paces = {encoder: self._pace(encoder) for encoder in encoders}
        seconds_for_unfinished = sum(
            _OVERHEAD_SECONDS + cell_work * paces[unfinished.step.place.encoder]
            for unfinished, cell_work in self._unfinished_work.items()
        )
        seconds_done = work * share * paces.get(cell.step.place.encoder, 0.0)
        return seconds_without_encoder + seconds_for_unfinished - seconds_done

    def _pace(self, encoder: str | None) -> float:
        """Seconds for a unit of work on this encoder, or on all encoders together if it has not been timed yet."""
        timings = [timing for cell, timing in self._seconds_and_work.items() if cell.step.place.encoder == encoder]
        seconds, work = zip(*(timings or self._seconds_and_work.values()), strict=True)
        return float(sum(seconds) / sum(work))
