"""An audit's tables that have a row a document, which its report drills down into."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.encoding.words import split_words, term_of
from haspi_assets.study_file.schema import Study
from haspi_assets.tables.cells import document_text


def document_tables(
    study: Study, table: pd.DataFrame, population: Population, models: Mapping[str, Outputs], with_texts: bool
) -> dict[str, pd.DataFrame]:
    ids = pd.DataFrame({"doc_id": population.documents["doc_id"].astype("str").array})
    tables = {"documents": ids.assign(split="test", weight=population.weights)}
    tables["predictions"] = pd.concat(
        ids.assign(model_id=f"{study.name}/{arm}", arm=arm, selected=True, split="test", label=label).assign(
            truth=population.truth[label].array,
            score=scores,
            threshold=model.thresholds.get(label, np.nan),
            predicted=model.predicted[label].astype(bool),
        )
        for arm, model in models.items()
        for label, scores in model.scores.items()
    )
    if members := [
        ids[inside].assign(axis=axis, group_name=name) for (axis, name), inside in population.groups.items()
    ]:
        tables["memberships"] = pd.concat(members)
    if with_texts and study.corpus.text:
        tables["documents"]["text"] = texts = list(map(document_text, table[study.corpus.text].tolist()))
        words, term = list(map(split_words, texts)), cache(term_of)
        tables["document_words"] = ids.assign(words=words, terms=[list(map(term, own)) for own in words])
    return tables
