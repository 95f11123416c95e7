"""Rough Shapley values from gradients. One backward pass says something about every unit at once."""

import numpy as np
import torch

from haspi_assets.encoding.batching import map_batches, to_device
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import generator_for
from haspi_assets.explain.options import Options

_BUDGET_SHARE, _MIN_PASSES, _MAX_PASSES = 0.2, 4, 128


def gradient_passes(engine: Engine, options: Options) -> int:
    """How many gradient passes fit in a fifth of the budget. Each label's backward pass counts as a forward one."""
    classifier = engine.classifier
    affordable = _BUDGET_SHARE * options.coalitions * options.backgrounds / (1 + len(classifier.card.scored))
    return min(int(affordable) // 2 * 2, _MAX_PASSES) if classifier.has_gradients and affordable >= _MIN_PASSES else 0


def gradient_guides(engine: Engine, tokens: Tokens, passes: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """For each scored label, units × 3 guesses at the values, and each unit's spread around them.

    Each pass takes a random coalition, and puts half of the units part of the way from hidden to shown. Their mean
    gradient estimates what they add to such coalitions.
    """
    generator = generator_for(tokens, "gradients")
    n_units, rounds = tokens.n_players, passes // 2
    in_coalition = generator.random((passes, n_units)) < (np.arange(passes)[:, None] + 0.5) / passes
    in_first = generator.random((rounds, n_units)) < 0.5
    on_path = np.stack([in_first, ~in_first], axis=1).reshape(passes, n_units)
    path_positions = (
        generator.permuted(np.tile(np.arange(rounds)[:, None] + 0.5, n_units), axis=0).repeat(2, axis=0) / rounds
    )
    gradients = np.nan_to_num(
        _gradients(engine, tokens, np.where(on_path, path_positions, in_coalition), options), posinf=0, neginf=0
    )
    unit_states = (on_path, ~on_path & in_coalition, ~on_path & ~in_coalition)  # on the path, present, hidden
    guides = np.stack([(gradients * in_state).sum(axis=1) for in_state in unit_states], axis=2)
    squares = np.square(gradients).mean(axis=1)
    return guides, squares + 0.3 * squares.mean(axis=1, keepdims=True) + 1e-30


def _gradients(engine: Engine, tokens: Tokens, presence: np.ndarray, options: Options) -> np.ndarray:
    """The scores' gradients by each unit's presence (0 hidden, 1 present), as scored labels × passes × units."""
    classifier, device = engine.classifier, engine.classifier.runtime.device
    fills = np.tile(tokens.ids, (options.backgrounds, 1))
    fills[:, tokens.content] = classifier.tokeniser.mask_id
    for fill, background in zip(fills, options.background, strict=False):
        background_ids = background.ids[background.content][: len(tokens.content)]
        fill[tokens.content[: len(background_ids)]] = background_ids
    players = np.zeros(len(tokens), int)
    players[tokens.content] = tokens.players
    ids = to_device(tokens.ids[None], device)
    embed = classifier.backbone.get_input_embeddings()
    unmasked = embed(ids).detach().float()

    @torch.enable_grad()
    def batch(rows: np.ndarray) -> np.ndarray:
        batch_presence = to_device(presence[rows].astype(np.float32), device).requires_grad_()
        masked = embed(to_device(fills[rows % len(fills)], device)).detach().float()
        token_presence = batch_presence[:, to_device(players, device), None]
        points = (masked + token_presence * (unmasked - masked)).to(classifier.runtime.dtype)
        mask = torch.ones(points.shape[:2], dtype=torch.bool, device=device)
        targets = classifier.forward(ids.expand(len(rows), -1), mask, points, padded=False).sum(dim=0)
        by_label = [
            torch.autograd.grad(targets[label], batch_presence, retain_graph=True)[0]
            for label in classifier.card.scored
        ]
        return torch.stack(by_label).cpu().double().numpy()

    gradients = np.empty((len(classifier.card.scored), *presence.shape))
    for rows, part in map_batches([len(tokens)] * len(presence), classifier.runtime, batch):
        gradients[:, rows] = part
        engine.advance(len(rows) * (1 + len(gradients)))
    return gradients
