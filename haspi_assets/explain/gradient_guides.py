"""Rough Shapley values from gradients. One backward pass says something about every unit at once."""

import numpy as np
import torch

from haspi_assets.encoding.batching import map_batches, to_device
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import generator_for
from haspi_assets.explain.options import Options

_SHARE, _FEWEST, _MOST = 0.2, 4, 128


def gradient_passes(engine: Engine, options: Options) -> int:
    """As many as fit in a fifth of the budget, where each label's backward pass counts as a forward one."""
    classifier = engine.classifier
    fitting = _SHARE * options.coalitions * options.backgrounds / (1 + len(classifier.card.scored))
    return min(int(fitting) // 2 * 2, _MOST) if classifier.has_gradients and fitting >= _FEWEST else 0


def gradient_guides(engine: Engine, tokens: Tokens, passes: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """For each scored label, units × 3 guesses at the values, and each unit's spread around them.

    Each pass takes a random coalition, and puts half of the units part of the way from hidden to shown. Their mean
    gradient estimates what they add to such coalitions.
    """
    generator, size, rounds = generator_for(tokens, "gradients"), tokens.n_players, passes // 2
    shown = generator.random((passes, size)) < (np.arange(passes)[:, None] + 0.5) / passes
    in_first = generator.random((rounds, size)) < 0.5
    between = np.stack([in_first, ~in_first], axis=1).reshape(passes, size)
    ways = generator.permuted(np.tile(np.arange(rounds)[:, None] + 0.5, size), axis=0).repeat(2, axis=0) / rounds
    gradients = np.nan_to_num(_gradients(engine, tokens, np.where(between, ways, shown), options), posinf=0, neginf=0)
    guides = np.stack([(gradients * own).sum(axis=1) for own in (between, ~between & shown, ~between & ~shown)], axis=2)
    squares = np.square(gradients).mean(axis=1)
    return guides, squares + 0.3 * squares.mean(axis=1, keepdims=True) + 1e-30


def _gradients(engine: Engine, tokens: Tokens, shown: np.ndarray, options: Options) -> np.ndarray:
    """Scored labels × passes × units."""
    classifier, device = engine.classifier, engine.classifier.runtime.device
    fills = np.tile(tokens.ids, (options.backgrounds, 1))
    fills[:, tokens.content] = classifier.tokeniser.mask_id
    for fill, other in zip(fills, options.background, strict=False):
        theirs = other.ids[other.content][: len(tokens.content)]
        fill[tokens.content[: len(theirs)]] = theirs
    (players := np.zeros(len(tokens), int))[tokens.content] = tokens.players
    ids, embed = to_device(tokens.ids[None], device), classifier.backbone.get_input_embeddings()
    whole = embed(ids).detach().float()

    @torch.enable_grad()
    def batch(rows: np.ndarray) -> np.ndarray:
        parts = to_device(shown[rows].astype(np.float32), device).requires_grad_()
        hidden = embed(to_device(fills[rows % len(fills)], device)).detach().float()
        points = (hidden + parts[:, to_device(players, device), None] * (whole - hidden)).to(classifier.runtime.dtype)
        mask = torch.ones(points.shape[:2], dtype=torch.bool, device=device)
        targets = classifier.forward(ids.expand(len(rows), -1), mask, points, padded=False).sum(dim=0)
        found = [torch.autograd.grad(targets[label], parts, retain_graph=True)[0] for label in classifier.card.scored]
        return torch.stack(found).cpu().double().numpy()

    gradients = np.empty((len(classifier.card.scored), *shown.shape))
    for rows, part in map_batches([len(tokens)] * len(shown), classifier.runtime, batch):
        gradients[:, rows] = part
        engine.advance(len(rows) * (1 + len(gradients)))
    return gradients
