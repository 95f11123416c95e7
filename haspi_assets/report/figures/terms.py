"""The words that raise a model's scores most."""

import pandas as pd

from haspi_assets.encoding.words import split_words, term_of


def strongest_terms(explanations: pd.DataFrame, documents: pd.DataFrame, top: int = 12) -> pd.DataFrame:
    """By mean attribution for the first label, among terms seen five times where there are such."""
    first = explanations[explanations["label"].isin(explanations["label"].head(1))].head(2000)
    words = {doc_id: split_words(text) for doc_id, text in documents[["doc_id", "text"]].to_numpy()}
    uses = pd.DataFrame(
        [
            (label, words[doc_id][index], float(value))
            for doc_id, label, indices, values in first[["doc_id", "label", "word_indices", "word_values"]].to_numpy()
            for index, value in zip(indices, values, strict=True)
        ],
        columns=["label", "word", "value"],
    ).astype({"value": float})
    uses["term"] = uses["word"].map({word: term_of(word) or word for word in uses["word"].unique()})
    terms = uses.groupby(["label", "term"])["value"].agg(mean_value="mean", uses="size").reset_index()
    return terms[terms["uses"] >= min(5, terms["uses"].max())].nlargest(top, "mean_value")
