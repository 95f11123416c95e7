"""The stages that draw conclusions across seeds and arms."""

from collections import defaultdict

import pandas as pd

from haspi_assets.assets.expectations import Check, one_of
from haspi_assets.assets.metric_stages import population_of
from haspi_assets.assets.stage import Build, Result, by_split, stage
from haspi_assets.report import verdict_figures

REQUIREMENT = Check(
    "requirement", "error", "the requirement to hold in every row that it matches", one_of("met"), stops=False
)
Replicate = tuple[int | None, int | None]
"""A seed, and a fold."""
Runs = dict[float | None, dict[Replicate, dict[str, pd.DataFrame]]]
"""An arm's tables by λ, replicate and name. The λ None is each seed's selected one."""


def _ranks(predictions: pd.DataFrame) -> pd.Series:
    """From 0 to 1. Each fold's model has a scale of its own, so only ranks can be pooled."""
    scores = predictions.groupby("label")["score"]
    return (scores.rank() - 0.5) / scores.transform("size")


def _runs(build: Build, role: str, split: str) -> Runs:
    """On `test`, a seed's folds together predict each document once. On a further file, each fold is a replicate."""
    parts: dict[tuple[float | None, Replicate, str], list[pd.DataFrame]] = defaultdict(list)
    selections = build.inputs.get(f"{role}:selection", {})
    winners = {cell.seed: artefact.record["facts"]["strength"] for cell, artefact in selections.items()}
    for name, table in (("predictions", "predictions"), ("faithfulness", "document_faithfulness")):
        for cell, artefact in build.inputs.get(f"{role}:{name}", {}).items():
            if f"{table}.parquet" in artefact.record["files"]:
                rows, winner = artefact.table(table), winners.get(cell.seed)
                rows = rows[rows["split"] == split]
                if name == "predictions" and cell.fold is not None:
                    rows = rows.assign(score=_ranks(rows))
                own = winner if cell.strength is None else cell.strength
                for strength in {own, None} if own == winner else {own}:
                    parts[strength, (cell.seed, None if split == "test" else cell.fold), name].append(rows)
    runs: Runs = defaultdict(lambda: defaultdict(dict))
    for (strength, replicate, name), frames in parts.items():
        runs[strength][replicate][name] = pd.concat(frames)
    return runs


@stage()
def disparities(build: Build) -> Result:
    """Which groups the arm treats differently from the rest: signed gaps across seeds, Holm-corrected."""
    from haspi_assets.metrics.disparities import disparities

    tables = {}
    for split in build.splits:
        population, runs = population_of(build, split, build.settings), _runs(build, "arm", split)[None]
        tables[split] = disparities(population, [population.outputs(**own) for own in runs.values()])
    table = by_split(tables)
    dpd = table[table["metric"] == "dpd"].sort_values("p_adjusted")
    return Result(
        tables={"disparities": table},
        headline={"groups tested": dpd["p_adjusted"].count(), "with a gap in positive rate": dpd["found"].sum()},
        preview=dpd[["split", "label", "axis", "group_name", "signed_gap", "ci_low", "ci_high", "p_adjusted", "found"]],
        figure=verdict_figures.signed_gaps(table.assign(model=build.cell.node.arm)),
    )


@stage()
def comparisons(build: Build) -> Result:
    """Did it help? Performance, fairness and faithfulness against the reference, with Holm-corrected verdicts."""
    from haspi_assets.metrics.comparisons import compare
    from haspi_assets.metrics.seed_comparisons import compare_models
    from haspi_assets.metrics.verdicts import Margins

    margins, draws = Margins(**build.settings["margins"]), build.settings["fairness"]["draws"]
    across, by_seed = [], []
    for split in build.splits:
        arm, reference = _runs(build, "arm", split), _runs(build, "reference", split)[None]
        population = population_of(build, split, build.settings["fairness"])
        theirs = {replicate: population.outputs(**own) for replicate, own in reference.items()}
        known: dict[tuple[int, Replicate], pd.DataFrame] = {}
        for strength in sorted(arm, key=lambda strength: -1 if strength is None else strength):
            ours = {replicate: population.outputs(**own) for replicate, own in arm[strength].items()}
            seeded = sorted(replicate for replicate in {*ours, *theirs} if replicate[0] is not None)
            pairs = {
                (seed, fold): (
                    ours.get((seed, fold)) or ours[None, fold],
                    theirs.get((seed, fold)) or theirs[None, fold],
                )
                for seed, fold in seeded or ours
            }
            across.append(compare(population, list(pairs.values()), margins).assign(split=split, strength=strength))
            for (seed, fold), (own, other) in pairs.items():
                # The selected λ comes round again under its own name.
                key = (hash(b"".join(scores.tobytes() for scores in own.scores.values())), (seed, fold))
                if key not in known:
                    known[key] = compare_models(population, own, other, draws=draws, margins=margins)
                by_seed.append(known[key].assign(split=split, strength=strength, seed=seed, fold=fold))
            build.progress(len(across), len(build.splits) * len(arm), "comparisons")
    table = pd.concat(across, ignore_index=True).astype({"strength": float})
    selected = table[table["strength"].isna()]
    decided = selected.sort_values("p_adjusted")
    return Result(
        tables={
            "comparisons": table,
            "seed_comparisons": pd.concat(by_seed, ignore_index=True).astype(
                {"strength": float, "seed": "Int64", "fold": "Int64"}
            ),
        },
        headline=selected["verdict"].value_counts().to_dict(),
        preview=decided[
            ["split", "metric", "label", "group_name", "explainer", "delta", "ci_low", "ci_high", "verdict"]
        ],
        figure=verdict_figures.changes(selected[selected["split"] == "test"]),
    )


@stage(checks=[REQUIREMENT])
def requirement(build: Build) -> Result:
    """A limit that results must keep. A broken one makes `run` exit with status 3."""
    from haspi_assets.metrics.requirements import KEYS, judge, outcomes

    rule, frames = build.settings, [pd.DataFrame(columns=["split", "strength"])]
    for cells in build.inputs.values():
        for cell, artefact in cells.items():
            if f"{rule['table']}.parquet" in artefact.record["files"]:
                frames.append(artefact.table(rule["table"]).assign(encoder=cell.node.encoder, arm=cell.node.arm))
    rows = pd.concat(frames[1:] or frames, ignore_index=True)
    if rule["table"] == "comparisons":
        rows = rows[rows["strength"].isna()]
    table = judge(rows if rule["split"] else rows[rows["split"].isin(rule["result_splits"])], rule)
    models = dict.fromkeys((cell.node.encoder, cell.node.arm) for cells in build.inputs.values() for cell in cells)
    subjects, found = zip(*outcomes(table, rule, models), strict=True)
    result = REQUIREMENT.expecting(rule["sentence"]).run(list(subjects), list(found))
    return Result(
        tables={
            "requirements": table.assign(requirement=rule["sentence"]).astype(
                {"met": "boolean", "tested_value": float, "top_fraction": float}
                | dict.fromkeys([*(key for key in KEYS if key != "top_fraction"), "reason"], "str")
            )
        },
        headline={"requirement": rule["sentence"], "holds": "yes" if result["passed"] else "no", "rows": len(table)},
        preview=table.sort_values("met").dropna(axis=1, how="all"),
        checks=[result],
    )
