"""The masking engine that every perturbing explainer and every faithfulness metric shares.

It works on token ids and never touches a special token. Requests from many documents are pooled, inputs
that turn out the same are scored once, and only the masks cross to the device, where the inputs are built.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from haspi_assets.encoding.batching import map_batches, to_device
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.models.classifier import Classifier

T = TypeVar("T")
POOL_TOKENS = 4_000_000
"""Requests are pooled until their masks have this many entries, one byte each."""
_HASHED_AT_ONCE = 1024


@dataclass(frozen=True)
class ScoringRequest:
    tokens: Tokens
    keep: np.ndarray
    """Inputs × units: False where the unit is removed."""
    delete: bool = False
    """Close the gap instead of filling it."""
    background: Tokens | None = None
    """Fill with this document's token at the same place, where it has one, instead of the mask token."""


class Engine:
    def __init__(self, classifier: Classifier, advance: Callable[[float], None] = lambda inputs: None) -> None:
        self.classifier = classifier
        self.advance = advance
        """Called after each batch with the number of requested inputs that it settled."""
        self.forward_passes = 0

    def scores(self, request: ScoringRequest) -> np.ndarray:
        [(_, [scores])] = self.run([(None, [request])])
        return scores

    def run(self, jobs: Iterable[tuple[T, Sequence[ScoringRequest]]]) -> Iterator[tuple[T, list[np.ndarray]]]:
        """For each job, in order, its tag and each request's scores: a row an input, a column a label."""
        pool: list[tuple[T, Sequence[ScoringRequest]]] = []
        inputs = width = 0
        for job in jobs:
            job_inputs = sum(len(request.keep) for request in job[1])
            job_width = max((len(request.tokens) for request in job[1]), default=0)
            if pool and (inputs + job_inputs) * max(width, job_width) > POOL_TOKENS:
                yield from self._answer(pool)
                pool, inputs, width = [], 0, 0
            pool.append(job)
            inputs, width = inputs + job_inputs, max(width, job_width)
        yield from self._answer(pool)

    def _answer(self, pool: list[tuple[T, Sequence[ScoringRequest]]]) -> Iterator[tuple[T, list[np.ndarray]]]:
        requests = [request for _, job_requests in pool for request in job_requests]
        answers = iter(self._score(requests) if requests else [])
        for tag, job_requests in pool:
            yield tag, [next(answers) for _ in job_requests]

    def _layout(self, requests: list[ScoringRequest]) -> tuple[np.ndarray, ...]:
        """Each request's ids and fill; each input's request, mask over all tokens, deletion flag and length."""
        sizes = [len(request.keep) for request in requests]
        width = max(len(request.tokens) for request in requests)
        tokeniser = self.classifier.tokeniser
        owner = np.repeat(np.arange(len(requests)), sizes)
        source = np.full((len(requests), width), tokeniser.pad_id)
        fill = np.full_like(source, tokeniser.mask_id)
        keep = np.zeros((sum(sizes), width), bool)
        for index, (request, stop) in enumerate(zip(requests, np.cumsum(sizes), strict=True)):
            tokens, rows = request.tokens, slice(stop - len(request.keep), stop)
            source[index, : len(tokens)] = tokens.ids
            keep[rows, : len(tokens)] = True
            keep[rows, tokens.content] = request.keep[:, tokens.players]
            if request.background is not None:
                background_ids = request.background.ids[request.background.content][: len(tokens.content)]
                fill[index, tokens.content[: len(background_ids)]] = background_ids
        delete = np.array([request.delete for request in requests])[owner]
        full_lengths = np.array([len(request.tokens) for request in requests])[owner]
        # Deleting everything from a model with no start token leaves one fill token, as it cannot read none.
        return source, fill, owner, keep, delete, np.where(delete, np.maximum(keep.sum(axis=1), 1), full_lengths)

    def _hashes(
        self,
        source: np.ndarray,
        fill: np.ndarray,
        owner: np.ndarray,
        keep: np.ndarray,
        delete: np.ndarray,
        lengths: np.ndarray,
    ) -> np.ndarray:
        """A 64-bit hash of each input's sequence of ids, whichever masking or deletion led to it."""
        hashes, positions = [], np.arange(keep.shape[1])
        salt = np.random.default_rng(0).integers(2**63, size=len(positions), dtype=np.uint64)
        for start in range(0, len(keep), _HASHED_AT_ONCE):
            rows = slice(start, start + _HASHED_AT_ONCE)
            ids = np.where(keep[rows], source[owner[rows]], fill[owner[rows]])
            if (deleting := delete[rows]).any():
                ids[deleting] = np.take_along_axis(
                    ids[deleting], np.argsort(~keep[rows][deleting], kind="stable"), axis=1
                )
            hashes.append(((ids + 1) * (positions < lengths[rows, None])).astype(np.uint64) @ salt)
        return np.concatenate(hashes)

    def _score(self, requests: list[ScoringRequest]) -> list[np.ndarray]:
        layout = self._layout(requests)
        hashes, distinct, inverse = np.unique(self._hashes(*layout), return_index=True, return_inverse=True)
        scores = self._score_distinct(layout, distinct, hashes, np.bincount(inverse))[inverse]
        return np.split(scores, np.cumsum([len(request.keep) for request in requests])[:-1])

    @torch.inference_mode()
    def _score_distinct(
        self, layout: tuple[np.ndarray, ...], distinct: np.ndarray, hashes: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        """Score the layout's inputs at the rows `distinct`. Each has a hash, and was requested `repeats` times."""
        classifier = self.classifier
        device = classifier.runtime.device
        deletes, lengths = layout[-2][distinct], layout[-1][distinct]
        source, fill = (to_device(array, device) for array in layout[:2])
        owner, keep, delete, length = (to_device(array[distinct], device) for array in layout[2:])

        def forward(rows: np.ndarray) -> torch.Tensor:
            device_rows, width = to_device(rows, device), int(lengths[rows].max())
            ids = torch.where(keep[device_rows], source[owner[device_rows]], fill[owner[device_rows]])
            if deletes[rows].any():
                is_deleted = (~keep[device_rows] & delete[device_rows, None]).to(torch.uint8)
                ids = ids.gather(1, is_deleted.argsort(dim=1, stable=True))
            mask = torch.arange(width, device=device) < length[device_rows, None]
            return classifier.forward(ids[:, :width], mask, padded=bool(lengths[rows].min() < width))

        order, parts = [], []
        for rows, part in map_batches(lengths, classifier.runtime, forward):
            order.append(rows)
            parts.append(part)
            self.advance(repeats[rows].sum())
        self.forward_passes += len(distinct)
        return torch.cat(parts).cpu().double().numpy()[np.argsort(np.concatenate(order))]


class RememberingEngine(Engine):
    """An engine that keeps every score, so that an input of an earlier run is not scored again."""

    def __init__(self, classifier: Classifier, advance: Callable[[float], None] = lambda inputs: None) -> None:
        super().__init__(classifier, advance)
        self._known_hashes = np.empty(0, np.uint64)
        self._known_scores = np.empty((0, len(classifier.card.labels)))

    def _score_distinct(
        self, layout: tuple[np.ndarray, ...], distinct: np.ndarray, hashes: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        is_new = ~np.isin(hashes, self._known_hashes)
        self.advance(repeats[~is_new].sum())
        if is_new.any():
            scores = super()._score_distinct(layout, distinct[is_new], hashes[is_new], repeats[is_new])
            places = np.searchsorted(self._known_hashes, hashes[is_new])
            self._known_hashes = np.insert(self._known_hashes, places, hashes[is_new])
            self._known_scores = np.insert(self._known_scores, places, scores, axis=0)
        return self._known_scores[np.searchsorted(self._known_hashes, hashes)]
