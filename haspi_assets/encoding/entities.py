"""Which texts name an entity of some class, according to a token classifier."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForTokenClassification

from haspi_assets.encoding.backbone import load_pretrained
from haspi_assets.encoding.batching import Runtime, map_batches, pad
from haspi_assets.encoding.tokens import Tokens, load_tokeniser
from haspi_assets.encoding.unpadded import each_as_if_alone
from haspi_assets.encoding.words import keyword_matches, keyword_pattern, normalise
from haspi_assets.errors import InputError, suggestion
from haspi_assets.progress import Progress, silent

_WINDOW, _CONTEXT, _TEXTS_AT_ONCE = 96, 16, 128
Window = tuple[np.ndarray, np.ndarray]
"""Token ids, and a mask of the tokens whose tags count."""


def _windows(text: str, tokens: Tokens, keywords: Sequence[str] | None) -> Iterator[Window]:
    """Cut a text into windows with context on both sides, leaving out the windows in which no tag could count."""
    content = tokens.content
    eligible = np.full(len(tokens), keywords is None)
    for match in keyword_matches(keyword_pattern(keywords), normalise(text)) if keywords else ():
        eligible |= tokens.overlapping(*match.span())
    for start in range(0, len(content), _WINDOW):
        if eligible[core := content[start : start + _WINDOW]].any():
            with_context = content[max(0, start - _CONTEXT) : start + _WINDOW + _CONTEXT]
            positions = np.r_[: content[0], with_context, content[-1] + 1 : len(tokens)]
            yield tokens.ids[positions], eligible[positions] & np.isin(positions, core)


def _tag_ids(model: Any, classes: Sequence[str]) -> list[int]:
    names = {tag: name.split("-", 1)[-1].upper() for tag, name in model.config.id2label.items() if name != "O"}
    for wanted in classes:
        if wanted.upper() not in names.values():
            raise InputError(
                f"The entity model has no class {wanted!r}. {suggestion(wanted, sorted({*names.values()}))}"
            )
    return [tag for tag, name in names.items() if name in map(str.upper, classes)]


@torch.inference_mode()
def names_entity(
    texts: Sequence[str],
    folder: Path,
    classes: Sequence[str],
    keywords: Sequence[str] | None,
    runtime: Runtime,
    progress: Progress = silent,
) -> np.ndarray:
    """For each text, whether any token (of one of the `keywords`, if given) is tagged with one of `classes`."""
    tokeniser = replace(load_tokeniser(folder), max_length=sys.maxsize)
    model = load_pretrained(AutoModelForTokenClassification, folder, runtime)
    tags = _tag_ids(model, classes)
    has_entity = np.zeros(len(texts), bool)

    def logits(ids: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        token_logits: torch.Tensor = model(input_ids=ids, attention_mask=mask).logits
        return token_logits

    def hits(windows: list[Window]) -> np.ndarray:
        def tag(rows: np.ndarray) -> list[bool]:
            ids, mask = pad([windows[row][0] for row in rows], tokeniser.pad_id, runtime.device)
            tagged = np.isin(each_as_if_alone(model.config, logits, ids, mask).argmax(dim=2).cpu(), tags)
            return [
                is_tagged[np.flatnonzero(windows[row][1])].any() for row, is_tagged in zip(rows, tagged, strict=True)
            ]

        result = np.zeros(len(windows), bool)
        for rows, batch in map_batches([len(ids) for ids, _ in windows], runtime, tag):
            result[rows] = batch
        return result

    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        unread = {
            row: _windows(text, tokens, keywords)
            for row, (text, tokens) in enumerate(zip(chunk, tokeniser(chunk), strict=True), start)
        }
        # A window of each text a round: the first entity settles a text, and the rest of it is never read.
        while next_windows := {
            row: window
            for row, remaining in unread.items()
            if not has_entity[row] and (window := next(remaining, None))
        }:
            has_entity[list(next_windows)] = hits(list(next_windows.values()))
        progress(start + len(chunk), len(texts), "documents")
    return has_entity
