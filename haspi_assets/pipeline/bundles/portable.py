"""A study's settings as another person can use them: without this computer's paths, and without secrets."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from haspi_assets.explain.registry import is_stored
from haspi_assets.sections import split_reference
from haspi_assets.tables.shards import files_of, natural_order

CODE, DATA, MODELS = "code", "data", "models"
_SECRET = re.compile(
    "key|^(?!max_).*token|secret|pass(w|$)|pwd|auth|credential|signature|session|cookie|bearer", re.IGNORECASE
)
_FIRST_SHARD_FOLDER = 1001
"""Lower numbers are for files that share a name."""
_CODE_KEYS = ("loss", "head", "function", "explainers")
_FREE_FORM = ("request", "options")


def _leaves(container: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    """Yield each text and number in nested settings as its path of keys, its container, and its key there."""
    for key, value in list(container.items() if isinstance(container, dict) else enumerate(container)):
        if isinstance(value, dict | list):
            yield from _leaves(value, (*keys, key))
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield (*keys, key), container, key


@dataclass
class Portable:
    """A study's settings as a bundle holds them, with a record of what was moved and what was blanked."""

    settings: dict[str, Any]
    places: dict[str, str] = field(default_factory=dict)
    """From the path of each file or model folder in the study to its path in the bundle."""
    patterns: dict[str, str] = field(default_factory=dict)
    """From each folder or pattern of shards in the study to its pattern in the bundle."""
    shards: dict[str, Path] = field(default_factory=dict)
    """Their files, by their paths in the bundle."""
    withheld: list[str] = field(default_factory=list)
    """The dotted keys that may hold a secret, and are blanked."""

    def _place_in(self, path: str, folder: str) -> str:
        """Give a file a path in the bundle: `folder/name`, or `folder/2/name` for a second file of that name."""
        name, taken = Path(path).name, self.places.values()
        choices = [f"{folder}/{name}", *(f"{folder}/{number}/{name}" for number in range(2, len(taken) + 2))]
        return self.places.setdefault(path, next(choice for choice in choices if choice not in taken))

    def _place_table(self, path: str) -> str:
        """A table of several shards gets a folder of its own, in which they keep their order."""
        if Path(path).is_file() or not (shards := files_of(Path(path))):
            return self._place_in(path, DATA)
        if path not in self.patterns:
            names = [shard.name for shard in shards]
            if len(set(names)) < len(names) or sorted(names, key=natural_order) != names:
                names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
            folder = f"{DATA}/{_FIRST_SHARD_FOLDER + len(self.patterns)}"
            self.patterns[path] = f"{folder}/*"
            self.shards |= {f"{folder}/{name}": shard for name, shard in zip(names, shards, strict=True)}
        return self.patterns[path]

    def files(self, folder: str) -> dict[str, str]:
        """Return the entries of `places` that lie in one folder of the bundle."""
        return {path: place for path, place in self.places.items() if place.startswith(f"{folder}/")}

    @classmethod
    def of(cls, settings: dict[str, Any], local_models: list[str]) -> "Portable":
        """Copy the settings, with paths made relative to the bundle and possible secrets blanked."""
        portable = cls({key: deepcopy(value) for key, value in settings.items() if key != "base_dir"})
        portable.settings["corpus"].pop("data_dir", None)
        for keys, container, key in _leaves(portable.settings):
            value, arm_key = str(container[key]), keys[2] if keys[0] == "arms" else None
            name = keys[-2] if isinstance(key, int) else key
            if arm_key in _FREE_FORM or arm_key == "headers":
                has_secret_name = any(_SECRET.search(str(part)) for part in keys[3:])
                if arm_key == "headers" or Path(value).is_absolute() or (has_secret_name and "{text}" not in value):
                    portable.withheld.append(".".join(map(str, keys)))
                    container[key] = ""
            elif arm_key == "url" and "?" in value:
                container[key] = value.partition("?")[0]
                portable.withheld.append(".".join(keys))
            elif arm_key == "model" and "url" in container:  # a server's name for its model, which may be a path there
                if Path(value).is_absolute():
                    container[key] = Path(value).name
                    portable.withheld.append(".".join(keys))
            elif name in ("encoders", "model") and value in local_models:
                container[key] = portable._place_in(value, MODELS)
            elif name == "explainers" and is_stored(value):
                container[key] = portable._place_in(value, DATA)
            elif name in _CODE_KEYS and ".py:" in value:
                path, function = split_reference(value)
                container[key] = f"{portable._place_in(str(path), CODE)}:{function}"
            elif name in ("path", "model", "sample", "after") and Path(value).is_absolute():
                container[key] = portable._place_table(value)
        return portable
