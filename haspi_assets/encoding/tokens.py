"""Token ids, the word that each belongs to, and truncation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from haspi_assets.encoding.config import OWN_CODE, load_config
from haspi_assets.encoding.families import longest_input
from haspi_assets.encoding.words import normalise, word_ends
from haspi_assets.errors import InputError

SPECIAL = -1
DEFAULT_MAX_LENGTH = 512
Truncation = Literal["head", "head_tail", "windows"]
Reading = str | tuple[str, str]
"""A text, or a context and a text."""


@dataclass(frozen=True)
class Tokens:
    """One document as a model reads it."""

    ids: np.ndarray
    word_index: np.ndarray
    """For each token its word's position in the text, or SPECIAL."""
    spans: np.ndarray
    """For each token where it starts and ends in the normalised text."""
    full_length: int
    """The number of tokens before truncation."""
    units: np.ndarray | None = None
    """For each word of the text, the unit that it is hidden with. With none, each token is a unit."""
    text: str = ""
    """The normalised text that `spans` refer to."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def content(self) -> np.ndarray:
        """The positions of the tokens that are not special."""
        return np.flatnonzero(self.word_index != SPECIAL)

    @cached_property
    def players(self) -> np.ndarray:
        """For each content token, the index of its unit among the units that the model reads: its Shapley player."""
        words = self.word_index[self.content]
        return np.arange(len(words)) if self.units is None else np.unique(self.units[words], return_inverse=True)[1]

    @property
    def n_players(self) -> int:
        return int(self.players.max(initial=-1)) + 1

    def unit_texts(self) -> list[str]:
        first_tokens = np.unique(self.players, return_index=True)[1]
        starts, ends = self.spans[self.content].T
        return [
            self.text[start:end].strip()
            for start, end in zip(starts[first_tokens], ends[np.r_[first_tokens[1:], 0] - 1], strict=True)
        ]

    def overlapping(self, start: int, end: int) -> np.ndarray:
        """A mask of the content tokens that hold some of the characters from `start` to `end`."""
        overlaps: np.ndarray = (self.spans[:, 0] < end) & (self.spans[:, 1] > start) & (self.word_index != SPECIAL)
        return overlaps


@dataclass(frozen=True)
class Tokeniser:
    backend: Any
    max_length: int
    truncation: Truncation = "head"
    context: bool = False
    """Put a context and a separator before each text. To explainers they are special tokens, and stay untouched."""

    @property
    def separator_id(self) -> int:
        candidates = (self.backend.sep_token_id, self.backend.eos_token_id, self.boundary_id)
        return next(int(token) for token in candidates if token is not None)

    @cached_property
    def context_start(self) -> int:
        """The number of special tokens that open every input."""
        return int(self.backend("a", return_special_tokens_mask=True)["special_tokens_mask"].index(0))

    @cached_property
    def closing(self) -> int:
        """The number of special tokens that end every input."""
        return int(self.backend("a", return_special_tokens_mask=True)["special_tokens_mask"][::-1].index(0))

    @property
    def pad_id(self) -> int:
        """Padding is never attended to, so any id serves where the vocabulary has none."""
        return int(self.backend.pad_token_id or 0)

    @property
    def boundary_id(self) -> int:
        """The id that stands in for an input with no tokens, which a model without a start token cannot read."""
        candidates = (self.backend.bos_token_id, self.backend.eos_token_id, self.pad_id)
        return next(int(token) for token in candidates if token is not None)

    @property
    def mask_id(self) -> int:
        """The id that hides a token. A decoder has no mask token, and gets its unknown or boundary token."""
        candidates = (self.backend.mask_token_id, self.backend.unk_token_id, self.boundary_id)
        return next(int(token) for token in candidates if token is not None)

    def __call__(self, texts: Sequence[Reading]) -> list[Tokens]:
        documents = []
        # A slice at a time: the backend's own records are many times the size of the ids.
        for start in range(0, len(texts), 512):
            pairs = [("", text) if isinstance(text, str) else text for text in texts[start : start + 512]]
            batch = [normalise(text) for _, text in pairs]
            encoded = self.backend(
                batch,
                split_special_tokens=True,  # a typed "[SEP]" is text
                return_offsets_mapping=True,
                return_special_tokens_mask=True,
                verbose=False,
            )
            columns = (encoded[name] for name in ("input_ids", "offset_mapping", "special_tokens_mask"))
            documents += [self._align(*row) for row in zip(batch, self._contexts(pairs), *columns, strict=True)]
        return documents

    def _contexts(self, pairs: Sequence[tuple[str, str]]) -> list[list[int]]:
        if not self.context:
            return [[]] * len(pairs)
        contexts = [normalise(context) for context, _ in pairs]
        encoded = self.backend(contexts, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return [[*ids, self.separator_id] for ids in encoded["input_ids"]]

    def _align(
        self, text: str, context: list[int], ids: list[int], offsets: list[tuple[int, int]], special: list[int]
    ) -> Tokens:
        """Give each token its word, truncate the text, and insert the context."""
        if not ids and not context:
            return Tokens(np.array([self.boundary_id]), np.array([SPECIAL]), np.zeros((1, 2), np.int32), 1)
        ends, spans = word_ends(text), np.array(offsets, np.int32).reshape(-1, 2)
        # The first word that ends after the token starts: white space goes to the word that follows.
        words = np.searchsorted(ends, spans[:, 0], side="right")
        words = np.where(special, SPECIAL, np.minimum(words, len(ends) - 1))
        # A context gives way to the text, down to a quarter of the input.
        context = context[:-1][: max(self.max_length // 4, self.max_length - len(ids)) - 1] + context[-1:]
        kept_positions = self._kept_positions(words, self.max_length - len(context))
        if not context:
            return Tokens(
                np.array(ids)[kept_positions], words[kept_positions], spans[kept_positions], len(ids), text=text
            )
        insert_at = [self.context_start] * len(context)
        return Tokens(
            np.insert(np.array(ids, int)[kept_positions], insert_at, context),
            np.insert(words[kept_positions], insert_at, SPECIAL),
            np.insert(spans[kept_positions], insert_at, 0, axis=0),
            len(ids) + len(context),
            text=text,
        )

    def _kept_positions(self, words: np.ndarray, room: int) -> np.ndarray:
        length = len(words)
        if length <= room or self.truncation == "windows":
            return np.arange(length)
        closing_specials = int(np.argmax(words[::-1] != SPECIAL))
        tail = room // 2 if self.truncation == "head_tail" else closing_specials
        return np.r_[: room - tail, length - tail : length]


def load_tokeniser(
    folder: Path, max_length: int | None = None, truncation: Truncation = "head", context: bool = False
) -> Tokeniser:
    """The tokenizer in a model's folder. `max_length` is capped at what the model can read."""
    from transformers import AutoTokenizer

    config = load_config(folder)
    advice = (
        "Save the one that the model was trained with beside its weights, in a local folder: "
        "AutoTokenizer.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)."
    )
    try:
        backend = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exceptions
        if (settings := folder / "tokenizer_config.json").is_file() and b'"auto_map"' in settings.read_bytes():
            raise InputError(f"The tokenizer in {folder} {OWN_CODE}") from error
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"Cannot load a tokenizer from {folder}: {cause}. {advice}") from error
    # Without vocabulary files, transformers builds a tokenizer that reads every word as unknown.
    files = {"tokenizer.json", *backend.vocab_files_names.values()}
    is_tiny = len(backend) <= len(backend.all_special_ids) + 8
    lacks_vocabulary = is_tiny and not any((folder / name).is_file() for name in files)
    if lacks_vocabulary or len(backend) <= len(backend.all_special_ids):
        raise InputError(f"{folder} has no tokenizer. {advice}")
    if not backend.is_fast:
        raise InputError(
            f"The tokenizer of this {config.model_type} model, {type(backend).__name__}, gives no character offsets, "
            "which words are found by. Choose a model that has a tokenizer.json."
        )
    limits = [
        limit for limit in (max_length or DEFAULT_MAX_LENGTH, backend.model_max_length, longest_input(config)) if limit
    ]
    return Tokeniser(backend, int(min(limits)), truncation, context)
