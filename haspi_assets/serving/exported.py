"""What every format of export starts from: a published model, its test documents, and the check on its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.encoding.batching import Runtime
from haspi_assets.errors import InputError
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.decision_file import exported_columns, write_decision_file
from haspi_assets.models.opening import open_classifier
from haspi_assets.serving.published import card_of, encoder_folder, thresholds_by_group
from resources.encoders import EncoderStore
from warehouse.home import Home
from warehouse.query import query

TOLERANCE, _ODD_TOLERANCE = 1e-4, 1e-3
_CHECKED, _LONGEST_CHECKED, _CHARACTERS_CHECKED = 100, 3, 50_000
_ODD_TEXTS = ["", "  Cafe\u0301 [SEP] </s> <|endoftext|>\n", "word " * 700]
_MAGNIFIES = ". A `mean` head that was fitted on few texts can magnify rounding errors: give it fewer `components`"


@dataclass(frozen=True)
class Exported:
    home: Home
    study: str
    model: dict[str, Any]
    """Its entry in the study's manifest."""
    encoders: EncoderStore

    @cached_property
    def card(self) -> Card:
        return card_of(self.home, self.model)

    @property
    def only_has_scores(self) -> bool:
        """Whether the arm is a table of scores, or calls a model that its user has already."""
        return self.model["encoder"] is None or "text_arm" in self.model

    @property
    def encoder(self) -> Path:
        return encoder_folder(self.model, self.encoders)

    @cached_property
    def classifier(self) -> Classifier:
        """On the CPU and in fp32, whatever the study ran in."""
        classifier = open_classifier(self.home.store.root / self.model["fingerprint"], self.encoder, Runtime())
        classifier.card = self.card
        return classifier

    def rows(self, sql: str) -> pd.DataFrame:
        """`$1` is the model's id."""
        with query(self.home, sql, [self.model["model_id"]]) as (columns, rows):
            return pd.DataFrame(list(rows), columns=columns)

    @cached_property
    def test_documents(self) -> pd.DataFrame:
        return self.rows(
            """FROM documents SEMI JOIN (FROM predictions WHERE model_id = $1 AND split = 'test') USING (study, doc_id)
            ORDER BY hash(doc_id), doc_id"""
        )

    def refuse(self, as_format: str, because: str) -> InputError:
        return InputError(f"The arm {self.model['arm']} cannot be exported {as_format}: {because}.")

    def write_decision_file(self, folder: Path, **further: Any) -> None:
        if not exported_columns(self.card):
            raise self.refuse("with its thresholds", "no label has one. The table `thresholds` says why")
        write_decision_file(folder, self.card, thresholds_by_group(self.home, self.model), **further)

    def checker(self, as_format: str, *, with_empty: bool = True) -> Callable[[Callable[[list[str]], np.ndarray]], str]:
        """Score some texts with the model as it is now, and return the function that holds an export to those scores.

        That takes the export's function from texts to scores, and returns a sentence for the card.
        """
        if self.model["precision"] == "int8":
            raise self.refuse(
                as_format, "it was fitted with `precision: int8`, whose scores no export repeats. Run it in fp32"
            )
        texts = self.test_documents["text"].fillna("")
        longest = texts[texts.str.len().nlargest(_LONGEST_CHECKED).index]
        first = texts[:_CHECKED][texts[:_CHECKED].str.len().cumsum() <= _CHARACTERS_CHECKED]
        documents = list(dict.fromkeys([*first, *longest]))
        added = list(self.classifier.tokeniser.backend.get_added_vocab())
        odd_texts = [*_ODD_TEXTS, *(f"a {token} b" for token in (*added[:3], *added[-3:]))]
        checked = sorted((text for text in (*documents, *odd_texts) if with_empty or text.strip()), key=len)
        expected = self.classifier.score(self.classifier.tokeniser(checked))[:, exported_columns(self.card)]

        def check(scores_of: Callable[[list[str]], np.ndarray]) -> str:
            batches = np.split(np.array(checked, object), [1, *range(8, len(checked) - _LONGEST_CHECKED, 8), -1])
            found = np.concatenate([scores_of(list(batch)) for batch in batches if len(batch)])
            differences, is_document = abs(found - expected), pd.Index(checked).isin(documents)
            # Odd texts test the reading. A head that was fitted on none like them can magnify their rounding errors.
            limits = np.where(is_document[:, None], TOLERANCE, _ODD_TOLERANCE * np.maximum(abs(expected), 1))
            if len(excess := differences[~(differences <= limits)]):
                problem = f"its scores would differ by {excess.max():.2g}, and the limit is {TOLERANCE:g}"
                is_whitened = self.card.head == "linear" and not self.card.finetuned and excess.max() < 100 * TOLERANCE
                raise self.refuse(as_format, problem + _MAGNIFIES * is_whitened)
            largest = differences[is_document].max()
            return (
                f"This export was checked on {len(documents):,} test documents, among them the longest. Its scores are "
                f"within {TOLERANCE:g} of the model's in fp32: they differ by at most {largest:.1g}."
            )

        return check


def merge_adapters(backbone: Any) -> None:
    """Add each LoRA adapter to the weights that it adapts."""
    for module in backbone.modules():
        if hasattr(module, "lora_A"):
            module.merge()
