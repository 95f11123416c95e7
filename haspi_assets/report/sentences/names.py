"""The words for models and groups."""

import hashlib
from collections.abc import Iterable, Sequence

from haspi_assets.auditing.rows import Subject


class ModelNames:
    """A model is called by its arm, with the encoder only where the study has several."""

    def __init__(self, encoders: Iterable[str | None]) -> None:
        self._short_names = {name: name.rstrip("/").rpartition("/")[2] for name in encoders if isinstance(name, str)}

    def model(self, arm: str | None, encoder: str | None) -> str:
        if len(self._short_names) < 2 or encoder not in self._short_names:
            return arm or ""
        short_name = self._short_names[str(encoder)]
        is_unique = list(self._short_names.values()).count(short_name) == 1
        encoder_name = short_name if is_unique else encoder
        return str(arm) if encoder_name == arm else f"{arm} on {encoder_name}"

    def quoted(self, row: Subject) -> str:
        """The row's model in quotes, since an arm's name can be any word; and its split, unless that is `test`."""
        return f"‘{self.model(row.arm, row.encoder)}’" + ("" if row.split == "test" else f" ({row.split})")


def group_of(row: Subject) -> str:
    return f"the axis {row.axis}" if row.group_name is None else f"“{row.group_name}” ({row.axis})"


def rest_of(against: str | None) -> str:
    """What a group is compared with."""
    return "the rest" if against is None else f"“{against}”"


def listed(names: Sequence[str], most: int = 5) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def short_name(name: str, length: int = 60) -> str:
    """A name cut in its middle. A cut one ends in a code made from the whole, so that two names never look alike."""
    if len(name) <= length:
        return name
    code = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:4]
    return f"{name[: length * 2 // 3 - 7]}…{name[1 - length // 3 :]} [{code}]"
