"""The stage that swaps identity terms and scores the documents again."""

import numpy as np
import pandas as pd

from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora.corpus import readings
from haspi_assets.corpora.swaps import swapped_documents
from haspi_assets.report import figures

_EXAMPLES = 20


@stage(kinds=["pytorch"])
def counterfactuals(build: Build) -> Result:
    """How often swapping an identity term changes the verdict, and how far it moves the score."""
    from haspi_assets.metrics.counterfactuals import COLUMNS, METRICS, summarise

    classifier, axes = build.classifier(), build.settings["axes"]
    swapped = swapped_documents(pd.concat(split.documents for split in build.splits.values()), axes)
    scores = classifier.score(classifier.tokeniser(readings(swapped, "swapped_text")), build.progress)
    by_label = [
        swapped.assign(label=label, swapped_score=scores[:, at]) for at, label in enumerate(classifier.card.labels)
    ]
    known = build.input("predictions").table("predictions").dropna(subset="predicted")
    rows = pd.concat(by_label).merge(known[["doc_id", "label", "score", "predicted", "threshold"]])
    rows["flipped"] = (rows["swapped_score"] >= rows["threshold"]) != rows["predicted"].astype(bool)
    measured = set(rows[["split", "axis"]].itertuples(index=False, name=None))
    missing = [
        {
            "split": split,
            "axis": axis,
            "metric": metric,
            "n_documents": 0,
            "reason": "no document with a verdict has these terms",
        }
        for split in build.splits
        for axis in axes
        for metric in METRICS
        if (split, axis) not in measured
    ]
    table = pd.DataFrame([*summarise(rows), *missing], columns=COLUMNS)
    table = table.astype(dict.fromkeys(["label", "term", "replacement", "reason"], "str"))
    ranked = rows.assign(size=np.abs(rows["swapped_score"] - rows["score"])).sort_values(
        ["flipped", "size"], ascending=False
    )
    examples = ranked.drop_duplicates(["doc_id", "axis"]).groupby(["split", "axis"]).head(_EXAMPLES)
    flips = table[table["metric"] == "flip_rate"].sort_values("n_documents", ascending=False, kind="stable")
    return Result(
        tables={"counterfactuals": table, "counterfactual_examples": examples.drop(columns="fold", errors="ignore")},
        headline={"swapped texts": len(swapped), "flip rate": rows["flipped"].mean()},
        preview=examples[["label", "term", "replacement", "score", "swapped_score", "flipped", "swapped_text"]],
        figure=figures.intervals(
            flips, ["split", "label", "axis", "term", "replacement"], "Flip rate, with 95% intervals"
        ),
    )
