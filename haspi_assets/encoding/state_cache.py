"""A corpus's token states on disk: memory-mapped safetensors chunks, each named by its first row.

Only the tokens that a head may pool are kept, in the precision that they were computed in.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from haspi_assets.encoding.config import load_config
from warehouse.files import replacing

POLICY_TOP_K = 8
"""How many of the most likely tokens are kept from a language model's next-token distribution."""
POLICY_CHANNELS = 2 * POLICY_TOP_K + 2
"""The channels after a policy's state: the top tokens' ids and probabilities, the entropy, and the true token's id."""
_EMBEDDINGS = "embeddings.safetensors"


def bytes_a_token(encoder: Path, precision: str, policy: bool) -> int:
    width = load_config(encoder).get_text_config().hidden_size
    return int(4 * (width + POLICY_CHANNELS) if policy else width * {"fp32": 4, "bf16": 2, "int8": 4}[precision])


class StateCache:
    def __init__(self, folder: Path, *further: Path) -> None:
        """The rows of the caches in `further` follow the rows in `folder`."""
        self.folder, self._folders = folder, (folder, *further)

    def _path(self, start: int) -> Path:
        return self.folder / f"states-{start:09d}.safetensors"

    def has_chunk(self, start: int) -> bool:
        return self._path(start).exists()

    def write_chunk(self, start: int, documents: Sequence[np.ndarray], *, bf16: bool) -> None:
        states = np.concatenate(documents)
        if bf16:  # the upper half of an fp32, which NumPy has no type for
            states = (states.view(np.uint32) >> 16).astype(np.uint16)
        with replacing(self._path(start)) as partial:
            save_file({"states": states, "lengths": np.array([len(document) for document in documents])}, partial)

    def write_embeddings(self, embeddings: np.ndarray) -> None:
        save_file({"embeddings": embeddings}, self.folder / _EMBEDDINGS)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The token embeddings that are stored beside a policy's states. Empty for any other cache."""
        return load_file(self.folder / _EMBEDDINGS) if (self.folder / _EMBEDDINGS).exists() else {}

    @cached_property
    def _locations(self) -> list[tuple[Any, int, int]]:
        """For each document: its chunk's states, and where the document starts and ends in them."""
        locations = []
        for path in (path for folder in self._folders for path in sorted(folder.glob("states-*.safetensors"))):
            file = safe_open(path, "np")
            states, lengths = file.get_slice("states"), file.get_tensor("lengths")
            locations += [
                (states, int(end - length), int(end)) for length, end in zip(lengths, lengths.cumsum(), strict=True)
            ]
        return locations

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([end - start for _, start, end in self._locations])

    def document(self, row: int) -> np.ndarray:
        """One document's states, as tokens × channels in fp32."""
        states, start, end = self._locations[row]
        stored: np.ndarray = states[start:end]
        return (stored.astype(np.uint32) << 16).view(np.float32) if stored.dtype == np.uint16 else stored

    def batch(self, rows: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """States and mask, padded to `shape`. A row past the documents has one token, so that no mean is over none."""
        documents = [self.document(row) for row in rows]
        states, lengths = np.zeros((*shape, documents[0].shape[1]), np.float32), np.ones(shape[0], int)
        for index, document in enumerate(documents):
            states[index, : len(document)], lengths[index] = document, len(document)
        return states, np.arange(shape[1]) < lengths[:, None]
