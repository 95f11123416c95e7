"""How a table of the warehouse is declared. An artefact's NAME.parquet goes into the table NAME."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warehouse.columns import COLUMNS

MODEL = "model_id study encoder arm seed strength fold selected"


@dataclass(frozen=True)
class Table:
    name: str
    shared: str
    """Columns of the glossary in columns.py, which has their types and comments."""
    comment: str
    own: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Further columns, each with its type and comment. One that is in `shared` too keeps its place there."""
    keeps_history: bool = False
    """Whether its superseded rows stay in the schema `history`."""

    is_of_the_data: bool = False
    """Whether it holds users' texts or what their file says of each document, and so is handed over only if asked."""

    @property
    def columns(self) -> dict[str, tuple[str, str]]:
        return {name: self.own.get(name) or COLUMNS[name] for name in [*self.shared.split(), *self.own]}


Tables = Mapping[str, Table]
