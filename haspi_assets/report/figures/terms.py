"""The words that raise a model's scores most."""

import pandas as pd

from haspi_assets.encoding.words import split_words, term_of

_MAX_DOCUMENTS, _MIN_USES = 2000, 5


def strongest_terms(explanations: pd.DataFrame, documents: pd.DataFrame, top: int = 12) -> pd.DataFrame:
    """Return the `top` terms by mean attribution for the first label.

    A term must occur five times. If none does, the most frequent terms are ranked.
    """
    is_first_label = explanations["label"].isin(explanations["label"].head(1))
    explained = explanations.loc[is_first_label, ["doc_id", "label", "word_indices", "word_values"]]
    words_by_document = {doc_id: split_words(text) for doc_id, text in documents[["doc_id", "text"]].to_numpy()}
    uses = pd.DataFrame(
        [
            (label, words_by_document[doc_id][index], float(value))
            for doc_id, label, indices, values in explained.head(_MAX_DOCUMENTS).to_numpy()
            for index, value in zip(indices, values, strict=True)
        ],
        columns=["label", "word", "value"],
    ).astype({"value": float})
    uses["term"] = uses["word"].map({word: term_of(word) or word for word in uses["word"].unique()})
    terms = uses.groupby(["label", "term"])["value"].agg(mean_value="mean", uses="size").reset_index()
    is_frequent = terms["uses"] >= min(_MIN_USES, terms["uses"].max())
    return terms[is_frequent].nlargest(top, "mean_value")
