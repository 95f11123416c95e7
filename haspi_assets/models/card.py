"""What a stored classifier says about itself, beside its weights."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from haspi_assets.encoding.tokens import Truncation
from haspi_assets.models.decision import Decision

_FILE = "classifier.json"


@dataclass(frozen=True)
class Card:
    decisions: list[Decision]
    max_length: int | None
    truncation: Truncation
    objective: Literal["chi2", "bce"] = "chi2"
    """A χ² score is linear in the mean state. A BCE score is a probability, read from one token's state."""
    lora_rank: int | None = None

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

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Card":
        fields = json.loads((folder / _FILE).read_bytes())
        return cls(**fields | {"decisions": [Decision(**decision) for decision in fields["decisions"]]})
