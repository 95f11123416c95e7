"""Integrated Gradients (Sundararajan et al. 2017) on word embeddings, by Gauss-Legendre quadrature."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from haspi_assets.encoding.batching import map_batches, pad, to_device
from haspi_assets.encoding.tokens import SPECIAL, Tokens
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError, Options

_DOCUMENTS_AT_ONCE = 16
_TOLERATED_SHARE, _TOLERATED_ERROR = 0.05, 0.01


def integrated_gradients(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    if options.gradient == "norm" and not engine.classifier.card.calibrated:
        raise NotApplicableError("`gradient: norm` needs a probability, and no label has both classes in validation")
    if not engine.classifier.has_gradients:
        raise NotApplicableError("this model reads token ids as well as their embeddings, and ids have no gradient")
    for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
        yield from _Paths(engine, documents[start : start + _DOCUMENTS_AT_ONCE], options).explanations()


class _Paths:
    """The straight lines from a few documents' baselines to their embeddings. Special tokens do not move."""

    def __init__(self, engine: Engine, documents: Sequence[Tokens], options: Options) -> None:
        self.engine, self.classifier, self.documents, self.options = engine, engine.classifier, documents, options
        self.device = self.classifier.runtime.device
        self.lengths = np.array([len(tokens) for tokens in documents])
        self.ids, self.mask = self.classifier.batch(documents)
        moves = pad([tokens.word_index != SPECIAL for tokens in documents], 0, self.device)[0][..., None]
        embed = self.classifier.backbone.get_input_embeddings()
        self.end = embed(self.ids).detach().float()
        masked = embed(torch.full_like(self.ids[:1, :1], self.classifier.tokeniser.mask_id)).detach().float()
        self.change = (self.end - masked if options.baseline == "mask" else self.end) * moves
        self.scored_columns = self.classifier.card.scored

    def _scores(self, document: np.ndarray, position: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores at these positions (0 to 1) of these documents' paths, and the embeddings there."""
        device_rows, width = to_device(document, self.device), int(self.lengths[document].max())
        remaining = to_device((1 - position).astype(np.float32), self.device)[:, None, None]
        points = (self.end[device_rows, :width] - remaining * self.change[device_rows, :width]).to(
            self.classifier.runtime.dtype
        )
        points.requires_grad_(torch.is_grad_enabled())
        return self.classifier.forward(self.ids[device_rows, :width], self.mask[device_rows, :width], points), points

    def _targets(self, scores: torch.Tensor) -> torch.Tensor:
        if self.options.gradient == "norm":
            return self.classifier.probabilities(scores).sum(dim=1, keepdim=True)
        return scores[:, self.scored_columns]

    def _integral(self) -> torch.Tensor:
        """The integral along each path: documents × tokens × labels, or for `norm`, × embedding dimensions."""
        nodes, weights = np.polynomial.legendre.leggauss(self.options.steps)
        document, step = np.divmod(np.arange(len(self.documents) * len(nodes)), len(nodes))
        by_dimension = self.options.gradient == "norm"

        def terms(rows: np.ndarray) -> torch.Tensor:
            with torch.enable_grad():
                scores, points = self._scores(document[rows], (nodes[step[rows]] + 1) / 2)
                targets = self._targets(scores).sum(dim=0).unbind()
            scale = to_device((weights[step[rows]] / 2).astype(np.float32), self.device)[:, None, None]
            change = self.change[to_device(document[rows], self.device), : points.shape[1]] * scale
            parts = []
            for number, target in enumerate(targets, 1):  # one forward pass serves every label's backward pass
                product = torch.autograd.grad(target, points, retain_graph=number < len(targets))[0] * change
                parts.append(product if by_dimension else product.sum(dim=2, keepdim=True))
            return torch.cat(parts, dim=2)

        total = self.end.new_zeros((*self.ids.shape, self.end.shape[2] if by_dimension else len(self.scored_columns)))
        for rows, part in map_batches(self.lengths[document], self.classifier.runtime, terms):
            total[:, : part.shape[1]].index_add_(0, to_device(document[rows], self.device), part)
            self.engine.advance(len(rows))
        return total

    @torch.no_grad()
    def _ends(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores of the documents, and of their baselines."""
        document, position = np.divmod(np.arange(2 * len(self.documents)), 2)
        scores = self.end.new_empty((len(document), len(self.classifier.card.labels)))
        for rows, (part, _) in map_batches(
            self.lengths[document], self.classifier.runtime, lambda rows: self._scores(document[rows], position[rows])
        ):
            scores[to_device(rows, self.device)] = part
            self.engine.advance(len(rows))
        return scores[1::2], scores[::2]

    def explanations(self) -> Iterator[Explanation]:
        integral = self._integral().cpu().numpy()
        scores, bases = self._ends()
        rises = (self._targets(scores) - self._targets(bases)).cpu().numpy()
        for tokens, terms, score, base, rise in zip(
            self.documents, integral, scores.cpu().numpy(), bases.cpu().numpy(), rises, strict=True
        ):
            values, errors = np.zeros((len(tokens), len(score))), np.zeros(len(score))
            if self.options.gradient == "norm":
                values[:] = np.linalg.norm(terms[: len(tokens)], axis=1, keepdims=True)
                errors[:] = rise[0] - terms.sum()
            else:
                values[:, self.scored_columns] = terms[: len(tokens)]
                errors[self.scored_columns] = rise - terms.sum(axis=0)
            worst, steps = np.abs(errors).max(), self.options.steps
            unstable = worst > max(_TOLERATED_ERROR, _TOLERATED_SHARE * np.abs(rise).max())
            instability = f"a completeness error of {worst:.2g} after {steps} steps" if unstable else None
            if instability and self.classifier.runtime.precision == "int8":
                instability += ", with int8's rounding, which only `precision: fp32` removes"
            yield Explanation(tokens, values, score, base, steps + 2, instability, errors)
