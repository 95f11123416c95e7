"""Which rows to have labelled, which have been, and what the raters made of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from haspi_assets.auditing.label_counts import SKIPPED_ROWS, check_skipped, label_counts
from haspi_assets.auditing.measure import joined, labelled_with, measure
from haspi_assets.auditing.population import Reliability
from haspi_assets.auditing.raters import rater_agreement
from haspi_assets.auditing.sampling.drawing import draw
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.corpora.samples import Design
from haspi_assets.errors import InputError
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Step, merged, reads
from haspi_assets.pipeline.steps.corpus import Splits
from haspi_assets.pipeline.steps.groups import Groups
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.pipeline.steps.verdicts import OverModels
from haspi_assets.report.figures import basic as figures
from haspi_assets.study_file.schema import SampleSection
from warehouse.files import digest_of


class ToLabel(Step):
    """The rows of the log that are worth labelling. `haspi-assets sample STUDY` writes the file for raters."""

    tables = tables_named("to_label", "expected_gaps")
    predictions: Mapping[str, Predictions] = reads()
    groups: Groups = reads()
    split: Splits = reads()
    after: Path | None = reads()
    wanted: SampleSection = merged()
    min_group: int
    columns: list[str]
    """Those of the corpus's file by which an audit will know the log again."""

    def is_wanted_for(self, arms: set[str], encoders: set[str | None]) -> bool:
        return {step.place.arm for step in self.predictions.values()} <= arms

    def outside(self, planner: Planner) -> dict[str, str]:
        return {"files": digest_of(planner.corpus_checksums)}

    def build(self, build: Build) -> Result:
        corpus, log = build.planner.study.corpus, self.split.load(build)["test"]
        population = self.groups.population(build, "test", log, Reliability(self.min_group))
        stored = (build.read(step).table("predictions").query("split == 'test'") for step in self.predictions.values())
        models = list(map(population.outputs, stored))
        if not all(model.predicted for model in models):
            raise InputError("sample: an arm gives no verdicts for the corpus's label. Give it scores for that label.")
        table, _ = corpus.table.read([*self.columns, str(corpus.id_column)])
        earlier, keys = Design.load(self.after) if self.after else None, self.wanted.fingerprinted()
        drawn = draw(corpus.table.path, population, models, table[self.columns], **keys, after=earlier)
        chosen = log.documents.iloc[drawn.rows].reset_index(drop=True)
        names = {"doc_id": corpus.id_column, "text": corpus.text}
        for_raters = pd.DataFrame({name: chosen[column] for column, name in names.items() if name})
        shown = drawn.expected[(drawn.expected["error"] == drawn.design.error) | (drawn.design.error == "both")]
        return Result(
            tables={
                "to_label": chosen[["doc_id"]].assign(position=chosen.index + 1),
                "expected_gaps": drawn.expected,
                "rows": for_raters,
            },
            headline={"rows to label": len(chosen), "round": drawn.design.round},
            preview=shown,
            figure=figures.bars(shown.groupby("group_name")["detectable"].max(), "Smallest gap that could be shown"),
            facts={"design": drawn.design.model_dump(mode="json")},
        )


class Labels(Step):
    """How many rows of each group are labelled, skipped or tied, and how far their raters agree."""

    tables = tables_named("label_counts", "rater_agreement")
    groups: Groups = reads()
    split: Splits = reads()
    min_group: int

    @property
    def checks(self) -> Sequence[Check]:
        return [SKIPPED_ROWS]

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets(*(f"votes:{split}" for split in self.split))

    def build(self, build: Build) -> Result:
        parts = []
        for name, split in self.split.load(build).items():
            population = self.groups.population(build, name, split, Reliability(self.min_group))
            of_split = {"label_counts": label_counts(population), "rater_agreement": rater_agreement(population)}
            parts.append(labelled_with(of_split, split=name))
        tables = joined(parts)
        counts, agreement = tables["label_counts"], tables["rater_agreement"]
        totals = counts[counts["axis"].isna()]
        return Result(
            tables=tables,
            headline={"documents without a label": (totals["n_rows"] - totals["n_labelled"]).sum()},
            preview=agreement if counts.empty else counts,
            figure=figures.intervals(agreement, ["label", "group_name"], "Two raters agree")
            if len(agreement)
            else None,
            checks=[check_skipped(counts)],
        )


class Raters(OverModels):
    """The arm's gaps under each way to join the raters' votes, and the texts that are worth a second look."""

    tables = tables_named("vote_rules", "second_look")
    reliability: Reliability

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets(*(f"votes:{split}" for split in self.split))

    def build(self, build: Build) -> Result:
        populations = self.populations(build, self.reliability).items()
        tables = joined(
            [
                labelled_with(measure(self.on_split(build, name, rows), "raters"), split=name)
                for name, rows in populations
            ]
        )
        return Result(tables, {"texts for a second look": len(tables["second_look"])}, tables["vote_rules"])
