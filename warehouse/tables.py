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
    """The table's own columns, each with its type and comment. A column also in `shared` keeps its place there."""
    keeps_history: bool = False
    """Whether the table's superseded rows stay in the schema `history`."""

    is_of_the_data: bool = False
    """Whether the table holds users' texts or their data on each document, and so is handed over only on request."""

    @property
    def columns(self) -> dict[str, tuple[str, str]]:
        return {name: self.own.get(name) or COLUMNS[name] for name in [*self.shared.split(), *self.own]}


Tables = Mapping[str, Table]
