"""The kinds of arm in a study file. Each module of this folder adds its own, by subclassing AnyArm."""

import importlib
import operator
import pkgutil
from functools import reduce
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from haspi_assets.study_file.arms.base import AnyArm

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def _kinds(base: type[AnyArm]) -> list[type[AnyArm]]:
    """The leaves of the tree of subclasses under `base`."""
    return [kind for subclass in base.__subclasses__() for kind in _kinds(subclass)] or [base]


if TYPE_CHECKING:
    Arm = AnyArm
else:
    Arm = Annotated[reduce(operator.or_, _kinds(AnyArm)), Field(discriminator="method")]
