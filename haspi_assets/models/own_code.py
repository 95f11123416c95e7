"""Running a loss or a head from a user's Python file."""

import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from haspi_assets.errors import CellError, InputError, is_out_of_memory

_ESTIMATING = ("predict_proba", "decision_function")


def load_object(path: Path, name: str, sha256: str | None = None) -> Any:
    """Run a user's file, and return the function, class or estimator `name` in it.

    It runs the source, never a cached .pyc, which misses an edit made within the same second.
    """
    source = path.read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    if sha256 and digest != sha256:
        raise InputError(f"{path} changed while the study was running. Run it again.")
    module = sys.modules[f"haspi_own_{digest}"] = types.ModuleType(f"haspi_own_{digest}")
    module.__file__ = str(path)
    with blaming(path):
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    user_object = getattr(module, name, None)
    if not callable(user_object) and not any(hasattr(user_object, name) for name in _ESTIMATING):
        raise InputError(f"{path} defines no function or class {name!r}.")
    return user_object


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Turns an error in the user's code into a message with its line. With no path, errors pass."""
    try:
        yield
    except Exception as error:
        if path is None or isinstance(error, InputError | CellError | OSError) or is_out_of_memory(error):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"{path}{where}: {type(error).__name__}: {error}") from None
