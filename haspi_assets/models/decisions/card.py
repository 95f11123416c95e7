"""What a stored classifier says about itself, beside its weights."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from haspi_assets.encoding.tokens import Truncation
from haspi_assets.models.decisions.exclusive import rival_thresholds
from haspi_assets.models.decisions.thresholds import Decision
from warehouse.files import read_record, write_record

TEXTS = "texts"
"""The head of a model that only scores texts."""

_FILE = "classifier.json"


@dataclass(frozen=True)
class Card:
    decisions: list[Decision]
    max_length: int | None
    truncation: Truncation
    objective: Literal["chi2", "bce"] = "chi2"
    """A χ² score is unbounded, and needs calibrating. A BCE score is a probability."""
    lora_rank: int | None = None
    finetuned: bool = False
    context: bool = False
    layers: float | None = None
    head: str = "linear"
    """`linear`, a learned head's name (`own:NAME` for a user's), `pretrained` for a model's own head, or TEXTS."""
    options: dict[str, Any] = field(default_factory=dict)
    """A learned head's options. For a pretrained model, the outputs that make up each label."""
    activation: Literal["sigmoid", "softmax", "none"] | None = None
    """What makes a pretrained model's outputs scores. None leaves it to the model's configuration."""
    exclusive: bool = False
    """Whether exactly one label is predicted. A model that was fine-tuned with BCE then has a softmax."""

    @property
    def labels(self) -> list[str]:
        return [decision.label for decision in self.decisions]

    @property
    def scored(self) -> list[int]:
        """The columns of the labels that have a score."""
        return [column for column, decision in enumerate(self.decisions) if decision.fitted]

    @property
    def calibrated(self) -> list[int]:
        """The columns of the labels that have a probability."""
        return [column for column in self.scored if self.objective == "bce" or self.decisions[column].slope is not None]

    def thresholds(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """For each label that has verdicts, the score that each document needs to be predicted positive."""
        fixed = np.tile(
            [np.nan if decision.threshold is None else decision.threshold for decision in self.decisions],
            (len(scores), 1),
        )
        cuts = rival_thresholds(self.decisions, scores) if self.exclusive else fixed
        return {
            decision.label: cuts[:, column]
            for column, decision in enumerate(self.decisions)
            if decision.threshold is not None
        }

    def has_verdict(self, scores: np.ndarray) -> np.ndarray:
        """Documents × labels: False where a score is missing, or among exclusive classes, where a rival's is."""
        has_score = ~np.isnan(scores)
        return has_score & has_score[:, self.scored].all(axis=1, keepdims=True) if self.exclusive else has_score

    def save(self, folder: Path) -> None:
        write_record(folder / _FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Card":
        fields = read_record(folder / _FILE)
        return cls([Decision(**decision) for decision in fields.pop("decisions")], **fields)
