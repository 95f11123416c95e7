"""The last step of a Classifier: from token states to one score a label."""

import torch

from haspi_assets.encoding.backbone import last_state, mean_state
from haspi_assets.models.linear import LinearHead


class Readout(torch.nn.Module):
    """A linear head on one pooled state. It computes in fp32, whatever the encoder's precision."""

    centre: torch.Tensor
    explainer: str | None = None
    """What its `contributions` are, if it has any: `exact`, or `best_additive`."""

    def __init__(self, head: LinearHead) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(head.weight, dtype=torch.float32))
        # Kept relative to the centre: whitening makes weights large, and their products cancel badly in fp32.
        self.base = torch.nn.Parameter(torch.tensor(head.scores(head.centre), dtype=torch.float32))
        self.register_buffer("centre", torch.tensor(head.centre, dtype=torch.float32))

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.pool(states - self.centre, mask) @ self.weight.T + self.base


class MeanReadout(Readout):
    explainer = "exact"

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return mean_state(states, mask)

    def contributions(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """g·(h_t − μ)/L for each document, token and label. Over tokens they sum to score − base."""
        share = mask / mask.sum(dim=1, keepdim=True)
        return (states - self.centre) @ self.weight.T * share[..., None]


class FirstTokenReadout(Readout):
    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return states[:, 0]


class LastTokenReadout(Readout):
    """For a decoder, whose first token has read nothing but itself."""

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return last_state(states, mask)
