"""One typed object for each kind of work, and the graph of them that a study needs."""

import importlib
import pkgutil

from haspi_assets.auditing import schemas
from haspi_assets.pipeline.engine.step import Step

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

TABLES = schemas.TABLES | {table.name: table for step in Step.subclasses for table in step.tables}
"""Every table that a step can publish. A step may declare a table that `schemas` lacks."""
