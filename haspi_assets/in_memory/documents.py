"""An audit's tables that have a row a document, which its report drills down into."""

from collections.abc import Iterator, Mapping
from functools import cache

import pandas as pd

from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.encoding.words import split_words, term_of
from haspi_assets.study_file.schema import Study

TEXTS = "\0texts"
"""The column that is added to an audited table for its documents' texts. No user's column has this name."""


def document_tables(
    study: Study, table: pd.DataFrame, population: Population, models: Mapping[str, Outputs], with_texts: bool
) -> Iterator[tuple[str, pd.DataFrame, dict[str, object]]]:
    """Parts of tables, `documents` first: the table's name, some rows, and the columns that have one value in those."""
    ids = pd.DataFrame({"doc_id": population.documents["doc_id"].array})
    documents = ids if population.weights is None else ids.assign(weight=population.weights)
    texts = table[TEXTS].tolist() if with_texts and study.corpus.text else None
    yield "documents", documents.assign(text=texts) if texts else documents, {"split": "test"}
    if texts:
        words, term = list(map(split_words, texts)), cache(term_of)
        yield "document_words", ids.assign(words=words, terms=[list(map(term, of_text)) for of_text in words]), {}
    for arm, model in models.items():
        for label, scores in model.scores.items():
            rows = ids.assign(truth=population.truth[label].array, score=scores, predicted=model.predicted[label] > 0)
            if (lacking := model.no_verdict.get(label)) is not None:
                rows = rows.assign(
                    score=rows["score"].mask(lacking), predicted=rows["predicted"].astype("boolean").mask(lacking)
                )
            shared = {"model_id": f"{study.name}/{arm}", "arm": arm, "selected": True, "split": "test", "label": label}
            yield "predictions", rows, shared | {"threshold": model.thresholds.get(label)}
    for (axis, name), inside in population.groups.items():
        yield "memberships", ids[inside], {"axis": axis, "group_name": name}
