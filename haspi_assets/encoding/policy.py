"""A causal language model as a policy: for each token, the state before it and what the model expected there."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers

from haspi_assets.encoding.backbone import is_causal, load_backbone, load_pretrained
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.state_cache import POLICY_TOP_K
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.errors import InputError


class Policy(torch.nn.Module):
    """Stands in for a backbone. Its states end in the channels that POLICY_CHANNELS describes."""

    def __init__(self, model: Any, start_id: int) -> None:
        super().__init__()
        self.model, self.config, self._start_id = model, model.config, start_id

    def embeddings(self) -> np.ndarray:
        weight: np.ndarray = self.model.get_input_embeddings().weight.detach().float().cpu().numpy()
        return weight

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> SimpleNamespace:
        # Padding is on the right, where a causal model cannot see it.
        shifted_ids = torch.cat([torch.full_like(input_ids[:, :1], self._start_id), input_ids[:, :-1]], dim=1)
        output = self.model(input_ids=shifted_ids, output_hidden_states=True, use_cache=False)
        log_policy = output.logits.float().log_softmax(dim=-1)
        top_log_probabilities, actions = log_policy.topk(POLICY_TOP_K)
        entropy = -torch.linalg.vecdot(log_policy.exp(), log_policy)
        channels = [
            output.hidden_states[-1],
            actions,
            top_log_probabilities.softmax(dim=-1),
            entropy[..., None],
            input_ids[..., None],
        ]
        return SimpleNamespace(last_hidden_state=torch.cat([part.float() for part in channels], dim=-1))


def load_policy(folder: Path, tokeniser: Tokeniser, runtime: Runtime) -> Policy:
    if not is_causal(load_backbone(folder, runtime, layers=1)):
        raise InputError(
            "The head iq_learn needs a causal language model as its encoder, such as distilbert/distilgpt2."
        )
    return Policy(load_pretrained(transformers.AutoModelForCausalLM, folder, runtime), tokeniser.boundary_id)
