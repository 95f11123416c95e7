"""Explaining a model that may give no verdict: a document that needs a missing score is left out, whole."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.models.texts.answers import NoVerdictError

if TYPE_CHECKING:
    from haspi_assets.models.classifier import Classifier

logger = logging.getLogger(__name__)


def where_answered(
    classifier: "Classifier", documents: Mapping[str, Tokens], work: Callable[[Mapping[str, Tokens]], pd.DataFrame]
) -> pd.DataFrame:
    """The rows that `work` gives for the documents that have a verdict, with all that it hides of them."""

    def attempt(some: Mapping[str, Tokens]) -> pd.DataFrame | NoVerdictError:
        try:
            classifier.require_verdicts(list(some.values()))
            return work(some)
        except NoVerdictError as error:
            return error

    if isinstance(whole := attempt(documents), pd.DataFrame):
        return whole
    parts = [attempt({doc_id: tokens}) for doc_id, tokens in documents.items()]
    tables = [part for part in parts if isinstance(part, pd.DataFrame)]
    logger.warning("%d of %d explained documents are left out. %s", len(parts) - len(tables), len(parts), whole)
    return pd.concat(tables, ignore_index=True) if tables else work({})
