"""A corpus's features on disk: safetensors chunks, each named by its first row."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from warehouse.files import replacing


@dataclass(frozen=True)
class FeatureCache:
    folder: Path

    def _path(self, start: int) -> Path:
        return self.folder / f"features-{start:09d}.safetensors"

    def has_chunk(self, start: int) -> bool:
        return self._path(start).exists()

    def write_chunk(self, start: int, features: np.ndarray) -> None:
        with replacing(self._path(start)) as partial:
            save_file({"features": features}, partial)

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each chunk that holds some of `rows`, yield those rows' positions in `rows`, and their features."""
        for path in sorted(self.folder.glob("features-*.safetensors")):
            start = int(path.stem.removeprefix("features-"))
            features = load_file(path)["features"]
            positions = np.flatnonzero((rows >= start) & (rows < start + len(features)))
            if len(positions):
                yield positions, features[rows[positions] - start]

    def read(self, rows: np.ndarray) -> np.ndarray:
        positions, parts = zip(*self.chunks(rows), strict=True)
        return np.concatenate(parts)[np.argsort(np.concatenate(positions))]
