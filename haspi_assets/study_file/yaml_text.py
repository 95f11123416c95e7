"""YAML, within limits on what its aliases and brackets may grow into."""

from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from haspi_assets import limits
from haspi_assets.errors import InputError


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        _require_small(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{origin}{where}: not valid YAML: {getattr(error, 'problem', error)}") from None


def _require_small(text: str | bytes, origin: str) -> None:
    """From the stream of events, so that nothing is built, and an alias costs one addition."""
    size, deepest = 0, [0]
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, tuple[int, int]] = {}
    for event in YAML(typ="safe", pure=True).parse(text):
        where = f"{origin}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            size += 1
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), deepest.pop()
            anchored[anchor], deepest[-1] = (size - start, depth - len(opened)), max(deepest[-1], depth)
        elif isinstance(event, events.ScalarEvent):
            anchored[event.anchor] = (len(event.value) + 1, 0)
            size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{where}: the alias *{event.anchor} stands inside its own anchor.")
            own_size, own_depth = anchored.get(event.anchor, (0, 0))
            size, deepest[-1] = size + own_size, max(deepest[-1], len(opened) + own_depth)
        if deepest[-1] > limits.STUDY_DEPTH:
            raise InputError(f"{where}: nested more than {limits.STUDY_DEPTH} levels deep, which is the limit.")
        if size > limits.STUDY_FILE_BYTES:
            raise InputError(
                f"{where}: with its aliases expanded it has over {limits.STUDY_FILE_BYTES:,} characters, the limit."
            )
