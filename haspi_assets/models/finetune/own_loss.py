"""A user's extra loss, which λ weighs in the pair loss's place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from haspi_assets.errors import InputError
from haspi_assets.models.own_code import blaming


@dataclass(frozen=True)
class OwnLoss:
    function: Callable[..., torch.Tensor]
    path: Path
    options: Mapping[str, Any]
    memberships: Mapping[str, Mapping[str, np.ndarray]]
    """By axis and group, which training documents are in it."""

    def __call__(
        self, rows: np.ndarray, states: torch.Tensor, mask: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        memberships = {
            axis: {name: torch.from_numpy(inside[rows]).to(states.device) for name, inside in groups.items()}
            for axis, groups in self.memberships.items()
        }
        with blaming(self.path):
            loss = self.function(states, mask, logits, labels, memberships, **self.options)
        if isinstance(loss, int | float) and loss == 0:  # as from a sum over no groups
            return logits.new_zeros(())
        if not (isinstance(loss, torch.Tensor) and loss.numel() == 1):
            returned = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else repr(loss)[:60]
            raise InputError(f"{self.path}: the loss should return a tensor that holds one number, not {returned}.")
        return loss.reshape(())
