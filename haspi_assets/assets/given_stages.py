"""The stages that take in a model or scores that were made elsewhere."""

import pandas as pd

from haspi_assets.assets.head_stages import threshold_table
from haspi_assets.assets.stage import Build, Result, stage
from haspi_assets.corpora.scores import read_scores, refuse_unused_ids
from haspi_assets.errors import InputError, suggestion
from haspi_assets.models.card import Card
from haspi_assets.models.decision import Decision, fit_decisions
from haspi_assets.report import figures
from warehouse.files import sha256_of


def _unscored(label: str) -> Decision:
    return Decision(label, None, "the arm has no score for this label", fitted=False)


def _labels(build: Build, named: list[str]) -> list[str]:
    """The corpus's. Those from `classes` were not known when the study file was checked."""
    labels = list(build.splits["test"].truth)
    if unknown := next((label for label in named if label not in labels), None):
        arm = build.cell.node.arm
        raise InputError(f"arms.{arm}: the corpus has no label {unknown!r}. {suggestion(unknown, labels)}")
    return labels


@stage(kinds=["huggingface"])
def pretrained(build: Build) -> Result:
    """A sequence classifier as it is, with the given threshold. Nothing is fitted."""
    from haspi_assets.models.pretrained import outputs_of

    given, positive = build.settings["threshold"], build.settings["positive"]
    labels, tokeniser = _labels(build, [*positive, *(given if isinstance(given, dict) else ())]), build.tokeniser()
    try:
        outputs = outputs_of(build.encoder_folder(weights=False), labels, positive)
    except InputError as error:
        raise InputError(f"arms.{build.cell.node.arm}, {build.cell.node.encoder}: {error}") from None
    thresholds = given if isinstance(given, dict) else dict.fromkeys(labels, given)
    decisions = [
        Decision(label, thresholds.get(label, 0.5)) if label in outputs else _unscored(label) for label in labels
    ]
    card = Card(decisions, tokeniser.max_length, tokeniser.truncation, "bce", head="pretrained", options=outputs)
    card.save(build.folder)
    table = threshold_table(card)
    return Result(
        tables={"thresholds": table},
        headline={"labels scored": len(outputs)},
        preview=table.assign(outputs=table["label"].map(outputs).astype("str")),
        figure=figures.bars(table.set_index("label")["threshold"], "Threshold"),
    )


@stage()
def scores(build: Build) -> Result:
    """A table of scores by document id. A threshold that is not given comes from validation."""
    (path, checksum), thresholds = build.own_file("scores"), build.settings["threshold"]
    labels = _labels(build, list(thresholds))
    ids = {name: split.documents["doc_id"] for name, split in build.splits.items()}
    refuse_unused_ids(build.planner.study.corpus, build.settings["id"])
    tuned = "validation" in build.planner.study.splits_fitted_on(str(build.cell.node.arm))
    optional = ids.pop("validation") if "validation" in ids and not tuned else ids["test"]
    table = read_scores(path, build.settings, pd.concat(ids.values()).drop_duplicates(), optional)
    if sha256_of(path) != checksum:
        raise InputError(f"{path} changed while the study was running. Run it again.")

    def decision(label: str) -> Decision:
        if label not in thresholds:
            return _unscored(label)
        if thresholds[label] is not None:
            return Decision(label, thresholds[label])
        own, truth = table.loc[ids["validation"], [label]].to_numpy(), build.splits["validation"].truth[[label]]
        return fit_decisions([label], own, truth.to_numpy(), calibrate=False)[0]

    card = Card([decision(label) for label in labels], None, "head", head="scores")
    card.save(build.folder)
    skipped = pd.DataFrame(
        {"explainer": build.settings["explainers"], "reason": "a table of scores has no model to ask"}
    )
    return Result(
        tables={
            "thresholds": threshold_table(card),
            "given_scores": table.rename_axis(columns="label").stack().rename("score").reset_index(),
            "skipped_explainers": skipped,
        },
        headline={"documents": len(table)},
        preview=threshold_table(card),
        figure=figures.histograms({"documents": table.iloc[:, 0]}, f"Score for {table.columns[0]}"),
    )
