"""Rows with the same text are no independent evidence, so they count as one cluster in tests and intervals."""

import numpy as np
import pandas as pd


def text_clusters(documents: pd.DataFrame, file: str) -> tuple[pd.Series, list[str]]:
    """A cluster for each text that several of these documents have, with a note on them. The others' is null."""
    texts = documents["text"].astype("str")
    is_filled = (texts.str.strip() != "").to_numpy()
    codes = pd.factorize(texts + "\0" + documents["context"] if "context" in documents else texts)[0]
    is_repeated = is_filled & (np.bincount(codes)[codes] > 1)
    numbers, repeated_texts = pd.factorize(codes[is_repeated])
    clusters = pd.Series(None, documents.index, "str")
    if not is_repeated.any() or not codes.any():  # one text in every row, such as "[redacted]", is a placeholder
        return clusters, []
    clusters[is_repeated] = pd.Series(numbers + 1).astype("str").radd("repeated text ").array
    shared = f"{len(repeated_texts):,} texts" if len(repeated_texts) > 1 else "one text"
    return clusters, [
        f"Texts repeat: {is_repeated.sum():,} rows of {file} share {shared}. Each such text "
        "counts as one cluster in tests and intervals. If the rows are raters' votes, give `item` and `votes`. If they "
        "are separate posts, turn this off with --independent-repeats (`independent_repeats`)."
    ]
