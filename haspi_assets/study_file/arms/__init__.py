"""The kinds of arm in a study file. Each module of this folder adds its own, by subclassing AnyArm."""

import importlib
import inspect
import operator
import pkgutil
from functools import reduce
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from haspi_assets.study_file.arms.base import AnyArm

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def _kinds(base: type[AnyArm]) -> list[type[AnyArm]]:
    """The subclasses of `base`, at any depth, that declare a `method` of their own."""
    descendants = (kind for subclass in base.__subclasses__() for kind in (subclass, *_kinds(subclass)))
    return [kind for kind in dict.fromkeys(descendants) if "method" in inspect.get_annotations(kind)]


if TYPE_CHECKING:
    Arm = AnyArm
else:
    Arm = Annotated[reduce(operator.or_, _kinds(AnyArm)), Field(discriminator="method")]
