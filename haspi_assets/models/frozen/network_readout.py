"""A learned head as the last step of a torch Classifier, gradients included."""

from typing import Any

import numpy as np
import torch

from haspi_assets.encoding.backbone import mean_state
from haspi_assets.models.frozen.network import (
    Network,
    gradient_of,
    head_scores,
    head_shares,
    rounded_up,
    scores_of,
    shares_of,
)


def _through_jax(
    function: Any, network: Network, states: torch.Tensor, mask: torch.Tensor, *upstream: torch.Tensor
) -> torch.Tensor:
    """Call a JAX function on torch tensors, which are padded to one of a few shapes to save compilations."""
    n_documents, n_tokens = mask.shape
    padding = [(0, rounded_up(n_documents) - n_documents), (0, rounded_up(max(n_tokens, 16)) - n_tokens), (0, 0)]
    padded = [np.pad(part.detach().cpu().numpy(), padding[: part.dim()]) for part in (states, mask)]
    padded[1][n_documents:, 0] = True
    padded += [np.pad(part.cpu().numpy(), padding[::2]) for part in upstream]
    result = np.array(function(network.definition, network.params, *padded))[:n_documents]
    return torch.from_numpy(result[:, :n_tokens] if result.ndim == 3 else result).to(states.device)


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: torch.Tensor, mask: torch.Tensor, network: Network) -> torch.Tensor:
        context.network = network
        context.save_for_backward(states, mask)
        return _through_jax(scores_of, network, states, mask)

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor) -> Any:
        return _through_jax(gradient_of, context.network, *context.saved_tensors, *upstream), None, None


class NetworkReadout(torch.nn.Module):
    """For any head, such as a user's. The states go to the host, where JAX reads them."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.base = network, torch.tensor(network.base)
        self.explainer = network.definition.explainer

    def pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return mean_state(states, mask)

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = _Score.apply(states, mask, self.network)
        return scores

    def contributions(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return _through_jax(shares_of, self.network, states, mask)


class TorchNetworkReadout(NetworkReadout):
    """For a head that is built from `heads.parts`. It runs where the states are."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        for name, value in network.params.items():
            self.register_buffer(name, torch.tensor(np.asarray(value)))

    def _apply_head(self, function: Any, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        params = {name: getattr(self, name) for name in self.network.params}
        result: torch.Tensor = function(self.network.definition, params, states, mask)
        return result

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self._apply_head(head_scores, states, mask)

    def contributions(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self._apply_head(head_shares, states, mask)
