"""A study's settings as another person can use them: without this computer's paths, and without secrets."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from haspi_assets.sections import split_reference

CODE, DATA, MODELS = "code", "data", "models"
_SECRET = re.compile(
    "key|^(?!max_).*token|secret|pass(w|$)|pwd|auth|credential|signature|session|cookie|bearer", re.IGNORECASE
)
_CODE_KEYS = ("loss", "head", "function", "explainers")
_FREE_FORM = ("request", "options")


def _leaves(holder: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    """Each text and number in nested settings: its keys, and its holder and key there."""
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if isinstance(value, dict | list):
            yield from _leaves(value, (*keys, key))
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield (*keys, key), holder, key


@dataclass
class Portable:
    settings: dict[str, Any]
    places: dict[str, str] = field(default_factory=dict)
    """For each file or model folder, as the study named it, its relative path."""
    withheld: list[str] = field(default_factory=list)
    """The dotted keys that may hold a secret, and are blanked."""

    def _moved(self, path: str, folder: str) -> str:
        name, taken = Path(path).name, self.places.values()
        choices = (f"{folder}/{f'{count}/' * (count > 1)}{name}" for count in range(1, len(taken) + 2))
        return self.places.setdefault(path, next(own for own in choices if own not in taken))

    def files(self, folder: str) -> dict[str, str]:
        return {path: own for path, own in self.places.items() if own.startswith(f"{folder}/")}

    @classmethod
    def of(cls, settings: dict[str, Any], local_models: list[str]) -> "Portable":
        own = cls({key: deepcopy(value) for key, value in settings.items() if key != "base_dir"})
        own.settings["corpus"].pop("data_dir", None)
        for keys, holder, key in _leaves(own.settings):
            value, in_arm = str(holder[key]), keys[2] if keys[0] == "arms" else None
            name = keys[-2] if isinstance(key, int) else key
            if in_arm in _FREE_FORM or in_arm == "headers":
                is_named = any(_SECRET.search(str(part)) for part in keys[3:])
                is_secret = in_arm == "headers" or Path(value).is_absolute() or (is_named and "{text}" not in value)
                own.withheld += [".".join(map(str, keys))] if is_secret else []
                holder[key] = "" if is_secret else holder[key]
            elif in_arm == "url" and "?" in value:
                holder[key] = value.partition("?")[0]
                own.withheld.append(".".join(keys))
            elif name in ("encoders", "model") and value in local_models:
                holder[key] = own._moved(value, MODELS)
            elif name in _CODE_KEYS and ".py:" in value:
                path, function = split_reference(value)
                holder[key] = f"{own._moved(str(path), CODE)}:{function}"
            elif name in ("path", "model") and Path(value).is_absolute():
                holder[key] = own._moved(value, DATA)
        return own
