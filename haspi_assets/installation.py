"""The release's number, and what to say where the light install lacks a package."""

from collections.abc import Iterator
from contextlib import contextmanager

from haspi_assets.errors import InputError

VERSION = "0.1.0"
FULL_INSTALL_ONLY = (
    "accelerate", "anyio", "dagster", "dagster_webserver", "great_expectations", "httpx", "huggingface_hub", "jax",
    "optax", "peft", "psutil", "safetensors", "shap", "sklearn", "skops", "torch", "transformers",
)  # fmt: skip
"""The modules that this package imports and that `packaging/light` does not install."""


class NeedsFullInstall(InputError, ImportError):
    """The light install was asked for something that only the full one can do."""


@contextmanager
def needing_full_install(what: str, instead: str = "") -> Iterator[None]:
    """Turn a failed import of one of FULL_INSTALL_ONLY into a message that says which install has it.

    `what` is the command or function that was called. `instead` is a sentence about what works without the package.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in FULL_INSTALL_ONLY:
            raise
        raise NeedsFullInstall(
            f"{what} needs {error.name}, which the light install leaves out. The full install has it: run "
            f"`pip install .` in a clone of haspi-assets, or give pip its git URL. {instead}".strip()
        ) from error
