"""The search for slices on which an arm errs more."""

import json
from collections.abc import Mapping

import pandas as pd

from haspi_assets.engine.building import Build, Result
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import reads
from haspi_assets.figures import basic as figures
from haspi_assets.metrics.population import Reliability
from haspi_assets.metrics.slices.candidates import candidates
from haspi_assets.metrics.slices.search import find_slices, units_of
from haspi_assets.steps.corpus import by_split
from haspi_assets.steps.encoded import Encoded
from haspi_assets.steps.verdicts import OverModels
from warehouse.tables import Table

_SEARCH = "study encoder arm split"
_SLICE = {"slice": ("VARCHAR", "The slice's definition in words.")}


class Slices(OverModels):
    """Sets of documents with more false alarms or misses: searched on one half, and tested on the other."""

    version = 2
    tables = (
        Table(
            "slices",
            f"{_SEARCH} label slice metric n slice_value rest_value ci_low ci_high p_adjusted confirmed reason",
            "The few slices that were tested. Only a confirmed one is a finding. Rates are of the confirming half.",
            _SLICE
            | {
                "metric": ("VARCHAR", "fpr_gap for false alarms, tpr_gap for misses."),
                "n": ("INTEGER", "The slice's documents in the whole split."),
                "slice_value": ("DOUBLE", "The slice's rate of that error."),
                "ci_low": ("DOUBLE", "Lower end of the 95% interval of slice_value − rest_value."),
                "confirmed": (
                    "BOOLEAN",
                    "Whether it has more errors, after Holm over the slices of the arm and split.",
                ),
                "n_tested": ("INTEGER", "The documents that slice_value is counted among."),
                "excess_errors": ("INTEGER", "Its errors among those, beyond what the rest's rate would give."),
                "examples": ("VARCHAR[]", "Some doc_ids: a topic's most typical, or else wrongly judged ones."),
            },
        ),
        Table("slice_members", f"{_SEARCH} slice doc_id", "The documents of each slice, in both halves.", _SLICE),
        Table("confirming_documents", f"{_SEARCH} doc_id", "The half that slices are tested on, and not searched on."),
        Table(
            "slice_searches",
            f"{_SEARCH} reason",
            "Each search for slices.",
            {
                "candidates": ("INTEGER", "The single conditions that were tried. Pairs come on top."),
                "n_confirming": ("INTEGER", "The documents in the confirming half."),
                "reason": ("VARCHAR", "Why nothing could be searched."),
            },
        ),
    )

    encoded: Mapping[str, Encoded] = reads()
    reliability: Reliability

    def outside(self, planner: Planner) -> dict[str, str]:
        return planner.facets("words", *(f"metadata:{need.step.split}" for need in self.split.values()))

    def build(self, build: Build) -> Result:
        found = {}
        for split, population in self.populations(build, self.reliability).items():
            documents, features = population.documents, None
            if step := self.encoded.get(documents["part"].iloc[0]):
                features = step.mean_states(build.read(step).folder, documents["position"].to_numpy())
            kept, texts = (
                pd.DataFrame(map(json.loads, documents.get("metadata", [])), dtype="str"),
                documents["text"].tolist(),
            )
            models = list(self.arm.outputs(build, split, population)[None].values())
            own = candidates(texts, population.groups, kept, features)
            found[split] = find_slices(population, models, own, units_of(population, texts))
        tables = {name: by_split({split: own[name] for split, own in found.items()}) for name in found["test"]}
        table = tables["slices"].sort_values("p_adjusted")
        gaps = table[table["confirmed"]].assign(value=table["slice_value"] - table["rest_value"])
        return Result(
            tables=tables,
            headline={"slices tested": table["p_adjusted"].count(), "confirmed": table["confirmed"].sum()},
            preview=table[["split", "slice", "metric", "slice_value", "rest_value", "p_adjusted", "confirmed"]],
            figure=figures.intervals(gaps, ["slice"], "Confirmed slices: errors beyond the rest's rate"),
        )
