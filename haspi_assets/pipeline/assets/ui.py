"""Starting Dagster's UI and daemon on a home."""

import os
import re
import socket
import sys
from typing import NoReturn

from haspi_assets.errors import InputError
from resources.instance import dagster_home, open_instance, release_dead_runs
from warehouse.files import write_atomically
from warehouse.home import Home

HOST = "127.0.0.1"
_WORKSPACE = """\
load_from:
  - python_module:
      module_name: haspi_assets.definitions
      location_name: haspi_assets
"""


def require_servable(home: Home, port: int) -> None:
    """Raise an InputError if Dagster cannot serve this home on this port."""
    if re.search(r"\[.+\]", str(home.path)):
        raise InputError(f"Dagster's server cannot read its settings under {home.path}: move it to a path without [ ].")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {HOST}:{port} ({os.strerror(error.errno or 0)}). Choose another --port."
        ) from None


def serve(home: Home, port: int, device: str | None) -> NoReturn:
    """Replace this process with `dagster dev`, so that Ctrl-C and other signals reach it directly."""
    with open_instance(home) as instance:
        release_dead_runs(instance)
    folder = dagster_home(home)
    write_atomically(folder / "workspace.yaml", _WORKSPACE)
    environment = os.environ | {"DAGSTER_HOME": str(folder), "HASPI_HOME": str(home.path)}
    environment["PYTHONWARNINGS"] = "ignore:Function `dev_command` is superseded"
    if device:
        environment["HASPI_DEVICE"] = device
    # Dagster imports from its working directory, where a user's own `resources` would shadow ours.
    os.chdir(folder)
    arguments = ["dev", "-w", "workspace.yaml", "--host", HOST, "--port", str(port), "--log-level", "warning"]
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *arguments], environment)
