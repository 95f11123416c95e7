"""A Classifier as one graph without a branch or a loop, from token ids to scores, for documents of any length."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from haspi_assets.encoding.backbone import token_states
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.decision_file import exported_columns
from haspi_assets.models.pretrained import PretrainedClassifier
from haspi_assets.models.readout import LastTokenReadout


class Windows:
    """The parts of each document that the encoder reads, as `Tokeniser` and `encoding.windows` choose them.

    Each tensor is documents × windows × tokens, or broadcasts to that. A shorter document's last windows weigh nothing.
    """

    def __init__(self, tokeniser: Tokeniser, mask: torch.Tensor) -> None:
        longest, opening, closing = tokeniser.max_length, tokeniser.context_start, tokeniser.closing
        lengths = mask.sum(dim=1)[:, None, None]
        places = torch.arange(torch.sym_min(mask.shape[1], longest))
        if tokeniser.truncation == "head_tail":
            is_tail = places >= longest - longest // 2
            self.positions = torch.minimum(places + is_tail * (lengths - longest).clamp(min=0), lengths - 1)
            self.mask, self.shares = places < lengths, torch.ones_like(lengths, dtype=torch.float32)
            self.weights = self.mask.float()
            return
        room, n_content = longest - opening - closing, lengths - opening - closing
        n_windows = ((n_content + room - 1) // room).clamp(min=1)
        numbers = torch.arange(torch.sym_max((mask.shape[1] - opening - closing + room - 1) // room, 1))[:, None]
        smaller, n_larger = n_content // n_windows, n_content % n_windows
        sizes = (smaller + (numbers < n_larger)) * (numbers < n_windows)
        starts = numbers * smaller + torch.minimum(numbers, n_larger)
        is_content = (places >= opening) & (places < opening + sizes)
        positions = places + torch.where(is_content, starts, (places >= opening) * (n_content - sizes))
        self.positions = torch.minimum(positions, lengths - 1)
        self.mask = places < (opening + sizes + closing).clamp(min=1)
        self.shares = torch.where(n_content > 0, sizes / n_content.clamp(min=1), (numbers == 0).float())
        self.weights = torch.where(is_content, 1.0, self.shares) * self.mask

    def of(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The windows' ids and mask, as one batch."""
        return ids.gather(1, self.positions.flatten(1)).view(self.positions.shape).flatten(0, 1), self.mask.flatten(
            0, 1
        )

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """From a row a window to a row a document."""
        return (values.view(*self.shares.shape[:2], -1) * self.shares).sum(dim=1)

    def in_place(self, states: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From the windows' states to those of the documents' tokens; and which of these were read."""
        places, weights = self.positions.flatten(1), self.weights.flatten(1)
        weighted = states.reshape(*weights.shape, -1) * weights[..., None]
        merged = states.new_zeros((*mask.shape, states.shape[2]))
        totals = weights.new_zeros(mask.shape).scatter_add(1, places, weights)
        return merged.scatter_add(1, places[..., None].expand_as(weighted), weighted), totals > 0


class Graph(torch.nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier, self._columns = classifier, exported_columns(classifier.card)
        self.is_exact, tokeniser = classifier.own_explainer == "exact", classifier.tokeniser
        self._stand_in = None if tokeniser.context_start + tokeniser.closing else tokeniser.boundary_id

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask = input_ids, attention_mask > 0
        if self._stand_in is not None:  # an empty text has no token, and a batch of them no column
            ids, mask = (torch.nn.functional.pad(part, (0, 1)) for part in (ids, attention_mask))
            is_stand_in = (mask == 0) & (torch.arange(ids.shape[1]) == 0)
            ids, mask = torch.where(is_stand_in, self._stand_in, ids), (mask > 0) | is_stand_in
        output, *shares = self._outputs(ids, mask)
        scores = self.classifier.activated(output)[:, self._columns]
        return scores, *(part[:, : input_ids.shape[1], self._columns] for part in shares)

    def _outputs(self, ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        """What the head gives, and for an exact one the tokens' shares."""
        model, readout = self.classifier, self.classifier.readout
        windows = None if model.tokeniser.truncation == "head" else Windows(model.tokeniser, mask)
        read = windows.of(ids) if windows else (ids, mask)
        if isinstance(model, PretrainedClassifier):
            logits = model.padded_logits(*read)
            return [windows.mean(logits) if windows else logits]
        states = token_states(model.backbone, *read)
        if windows and isinstance(readout, LastTokenReadout):
            return [windows.mean(readout(states, read[1]))]
        states, mask = windows.in_place(states, mask) if windows else (states, mask)
        return [readout(states, mask), *([readout.contributions(states, mask)] if self.is_exact else [])]


def trace(classifier: Classifier) -> Any:
    """The classifier as an ONNX program whose inputs can have any shape."""
    graph, tokeniser = Graph(classifier).eval(), classifier.tokeniser
    classifier.backbone.set_attn_implementation("eager")  # the fused kind becomes more nodes, not fewer
    width = min(11, tokeniser.max_length - 2) if tokeniser.truncation == "head" else 2 * tokeniser.max_length + 3
    mask = (torch.arange(width) < torch.tensor([[width], [width - 1], [width - 2]])).long()
    axes = {0: "documents", 1: "tokens"}
    logging.getLogger("torch.onnx").setLevel(logging.CRITICAL)
    # opt_einsum would plan for the example's shape, and so fix it.
    with warnings.catch_warnings(), torch.backends.opt_einsum.flags(enabled=False):
        warnings.simplefilter("ignore")
        return torch.onnx.export(
            graph,
            (5 * mask, mask),
            input_names=["input_ids", "attention_mask"],
            output_names=["scores", *["contributions"] * graph.is_exact],
            dynamic_shapes=(axes, axes),
            verbose=False,
        )


def save(program: Any, path: Path) -> list[str]:
    """Write the graph, and return the names of the nodes outside the encoder."""
    of_head = []
    for node in program.model.graph.all_nodes():
        of_head += [] if "classifier.backbone" in node.metadata_props.get("namespace", "") else [node.name]
        if node.op_type == "Add" and any(user.op_type == "LayerNormalization" for user in node.successors()):
            node.op_type = "Sum"  # ONNX Runtime would fuse the two into a kernel that is slower on a CPU
        node.metadata_props.clear()  # it has stack traces, with the paths of this installation
    program.model.graph.metadata_props.clear()
    program.save(path)
    return of_head
