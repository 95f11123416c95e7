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
    """Refuse YAML that is too deep or too large once its aliases are expanded.

    Only the stream of events is read, so that nothing is built, and an alias costs one addition.
    """
    size = 0
    deepest = [0]  # the greatest depth reached in the document, and in each open collection
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the size at its start
    anchored: dict[str | None, tuple[int, int]] = {}  # each anchor's size and depth
    for event in YAML(typ="safe", pure=True).parse(text):
        where = f"{origin}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            size += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            depth = deepest.pop()
            anchored[anchor] = (size - start, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, events.ScalarEvent):
            anchored[event.anchor] = (len(event.value) + 1, 0)
            size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{where}: the alias *{event.anchor} stands inside its own anchor.")
            alias_size, alias_depth = anchored.get(event.anchor, (0, 0))
            size += alias_size
            deepest[-1] = max(deepest[-1], len(opened) + alias_depth)
        if deepest[-1] > limits.STUDY_DEPTH:
            raise InputError(f"{where}: nested more than {limits.STUDY_DEPTH} levels deep, which is the limit.")
        if size > limits.STUDY_FILE_BYTES:
            raise InputError(
                f"{where}: with its aliases expanded it has over {limits.STUDY_FILE_BYTES:,} characters, the limit."
            )
