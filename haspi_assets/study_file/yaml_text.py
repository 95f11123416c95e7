"""YAML, within limits on what its aliases and brackets may grow into."""

from typing import Any

from ruamel.yaml import YAML, ScalarNode, YAMLError, events
from ruamel.yaml.constructor import ConstructorError, SafeConstructor

from haspi_assets import limits
from haspi_assets.errors import InputError

_PYTHON_ERRORS = (ValueError, TypeError, LookupError, OverflowError, AssertionError, AttributeError)
"""The errors that ruamel lets through for damaged YAML, without naming a line."""


def _refusal(node: Any, problem: str) -> ConstructorError:
    return ConstructorError(problem=problem, problem_mark=node.start_mark)


class _Constructor(SafeConstructor):
    """Builds values as the safe loader does, and names the line of a key or value that is unusable."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if not isinstance(node, ScalarNode):
            return super().construct_object(node, deep)
        try:
            # JSON escapes an emoji as a pair of surrogates, which ruamel leaves apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            str(value := super().construct_object(node, deep))  # fails for an integer of thousands of digits
        except UnicodeError:
            raise _refusal(node, "a text holds half a character (a lone surrogate). Delete its \\u escape.") from None
        except _PYTHON_ERRORS:
            kind = str(node.tag).rpartition(":")[2]
            problem = f"{node.value[:40]!r} is not a usable {kind}. Correct it, or put it in quotes if it is a text."
            raise _refusal(node, problem) from None
        return value

    def flatten_mapping(self, node: Any) -> Any:
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise _refusal(key, "a key is a list or a mapping. Put it in quotes if it is a text.")
        return super().flatten_mapping(node)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse one YAML document. `origin` is what messages call it, such as a file's path."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        _require_small(text, origin)
        return yaml.load(text)
    except InputError:
        raise
    except (YAMLError, *_PYTHON_ERRORS) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{origin}{where}: not valid YAML: {getattr(error, 'problem', error)}") from None


def _require_small(text: str | bytes, origin: str) -> None:
    """Refuse YAML that is too deep or too large once its aliases are expanded.

    Only the stream of events is read, so that nothing is built, and an alias costs one addition.
    """
    expanded_size = 0
    deepest = [0]  # the greatest depth reached in the document, and in each open collection
    open_collections: list[tuple[str | None, int]] = []  # each open collection's anchor, and the size at its start
    anchors: dict[str | None, tuple[int, int]] = {}  # each anchor's size and depth
    for event in YAML(typ="safe", pure=True).parse(text):
        where = f"{origin}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, expanded_size))
            deepest.append(len(open_collections))
            expanded_size += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, size_at_start = open_collections.pop()
            depth = deepest.pop()
            anchors[anchor] = (expanded_size - size_at_start, depth - len(open_collections))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = (len(event.value) + 1, 0)
            expanded_size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise InputError(f"{where}: the alias *{event.anchor} stands inside its own anchor. Remove the alias.")
            alias_size, alias_depth = anchors.get(event.anchor, (0, 0))
            expanded_size += alias_size
            deepest[-1] = max(deepest[-1], len(open_collections) + alias_depth)
        if deepest[-1] > limits.STUDY_DEPTH:
            raise InputError(
                f"{where}: nested more than {limits.STUDY_DEPTH} levels deep, which is the limit. Flatten it."
            )
        if expanded_size > limits.STUDY_FILE_BYTES:
            raise InputError(
                f"{where}: with its aliases expanded it has over {limits.STUDY_FILE_BYTES:,} characters, the limit. "
                "Shorten it, or use fewer aliases."
            )
