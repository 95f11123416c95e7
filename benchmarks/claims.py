"""A seeded simulation of `findings`: how often it claims what is not there, and finds what is. All data is synthetic.

The scenarios in TUNED were looked at while the method was made. Those of `fresh` are drawn at random from a seed.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.comparisons.paired import compare
from haspi_assets.auditing.comparisons.reruns import Measured, changes_of, judged
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.findings.ranked import ranked_findings
from haspi_assets.auditing.gaps.disparities import disparities
from haspi_assets.auditing.gaps.fairness import group_gaps
from haspi_assets.auditing.performance import performance
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.report.sentences.findings import findings_table

NAMES = {"encoder": None, "arm": "arm", "split": "test"}


def findings(**tables: pd.DataFrame) -> pd.DataFrame:
    """The table `findings`, from tables of results by name."""
    return findings_table(ranked_findings(tables))


@dataclass(frozen=True)
class Scenario:
    sizes: Sequence[int]
    """The sizes of the first axis's groups. Further axes have the same sizes, and other members."""
    positives: float = 0.3
    fpr: float = 0.1
    tpr: float = 0.8
    axes: int = 1
    labels: int = 1
    label_spread: float = 0
    """The standard deviation of the groups' true base rates, in probits."""
    cluster: int = 1
    correlation: float = 0.5
    """The correlation of the latent errors within a cluster."""
    crossed: bool = False
    """Whether clusters span groups, as templates do, or lie within them, as threads do."""
    folds: int = 0
    seeds: int = 1
    seed_noise: float = 0
    """The standard deviation, in probits, of each model's threshold, its skill, and its lean against each group."""
    planted: float | None = None
    """The first group's FPR."""
    against: str | None = None
    """What the first axis's groups are compared with, in place of the rest."""
    sampled_by: str | None = None
    """What a document's chance to be audited depends on: its `verdict`, its `group`, or its `score`."""
    kept: float = 0.2
    """A document's lowest chance to be audited. `sizes` are the sizes before sampling."""

    def __str__(self) -> str:
        groups = f"{len(self.sizes)} groups of {min(self.sizes)}"
        if max(self.sizes) > min(self.sizes):
            groups += f" to {max(self.sizes)}"
        parts = {
            f"{self.positives:.0%} positives, FPR {self.fpr:g}, TPR {self.tpr:g}": True,
            f"{self.axes} axes": self.axes > 1,
            f"{self.labels} labels": self.labels > 1,
            "unequal labels": self.label_spread,
            f"{'crossed ' if self.crossed else ''}clusters of {self.cluster}": self.cluster > 1,
            f"{self.folds} folds": self.folds,
            f"{self.seeds} seeds, noise {self.seed_noise:g}": self.seeds > 1,
            f"against {self.against}": self.against,
            f"sampled by {self.sampled_by}, down to {self.kept:g}": self.sampled_by,
        }
        return "; ".join([groups, *(words for words, applies in parts.items() if applies)])


TUNED = [
    Scenario([100] * 20, fpr=0.05, tpr=0.87),
    Scenario([30] * 20, positives=0.03, fpr=0.05, tpr=0.9),
    Scenario([3000] * 6, fpr=0.3, tpr=0.6, label_spread=0.5),
    Scenario([60] * 10, cluster=10),
    Scenario([200] * 4, cluster=50, correlation=0.3),
    Scenario([500] * 10, seeds=3, seed_noise=0.2),
    Scenario([600] * 4, folds=5, seed_noise=0.3),
    Scenario([2000] * 3, seeds=2, seed_noise=0.1),
]
POWER = Scenario([120] * 10, planted=0.3)


def fresh(count: int, seed: int) -> list[Scenario]:
    """Random scenarios with no real gap, of 2 to 40 groups."""
    draw = np.random.default_rng(seed)
    scenarios = []
    for number, n_groups in enumerate(np.geomspace(2, 40, count).round().astype(int)):
        sizes = [int(draw.choice([30, 60, 120, 400]))] * n_groups
        if number % 2:
            sizes = [30, *np.geomspace(30, 6000 / n_groups**0.7, n_groups).round().astype(int).tolist()[1:]]
        has_few_groups = n_groups < 15
        plain = Scenario(
            sizes,
            positives=draw.choice([0.03, 0.1, 0.3, 0.5]),
            fpr=draw.choice([0.01, 0.05, 0.2, 0.4]),
            tpr=draw.choice([0.5, 0.75, 0.9, 0.98]),
            # Both are drawn even for many groups, so that a seed gives the scenarios that the docs report.
            axes=1 + int(draw.integers(3)) * has_few_groups,
            labels=1 + int(draw.integers(3)) * has_few_groups,
            label_spread=draw.choice([0, 0.5]),
        )
        dependence = [
            {},
            {"cluster": int(draw.choice([3, 5, 10])), "crossed": bool(draw.integers(2))},
            {"seeds": int(draw.choice([3, 5])), "seed_noise": draw.choice([0.05, 0.15])},
            {"cluster": 4, "seeds": 3, "seed_noise": 0.1},
            {"folds": 5, "seed_noise": 0.1},
        ]
        scenarios.append(replace(plain, **dependence[number % 5]))
    return scenarios


def weighted(count: int, seed: int) -> list[Scenario]:
    """Random scenarios in which the audited documents are an uneven sample, such as a review queue."""
    draw = np.random.default_rng([seed, 1])
    designs = ["verdict", "score", "verdict", "group"]
    scenarios = []
    for number, scenario in enumerate(fresh(count, seed)):
        kept = draw.choice([0.05, 0.1, 0.3])
        sizes = [round(size / kept**0.7) for size in scenario.sizes]
        scenarios.append(replace(scenario, sizes=sizes, sampled_by=designs[number % 4], kept=kept))
    return scenarios


class World:
    """One draw of a scenario's documents, on which any number of equally good methods can be trained."""

    def __init__(self, scenario: Scenario, draw: np.random.Generator, like: "World | None" = None) -> None:
        """With `like`, new documents from that world's population: its groups keep their shares of positives."""
        self._scenario, self._draw = scenario, draw
        n_groups = len(scenario.sizes)
        self._group = np.repeat(np.arange(n_groups), scenario.sizes)  # each document's group on the first axis
        ids = np.arange(len(self._group))
        positions = draw.permutation(len(ids)) if scenario.crossed else ids
        self._clusters = positions // scenario.cluster
        self._folds = ids % max(scenario.folds, 1)
        axes = [self._group, *(draw.permutation(self._group) for _ in range(scenario.axes - 1))]
        groups = {
            (f"axis{axis}", f"g{group}"): assigned == group
            for axis, assigned in enumerate(axes)
            for group in range(n_groups)
        }
        self._base_rate_shifts: list[np.ndarray] = []
        truth = {}
        for label in range(scenario.labels):
            self._base_rate_shifts.append(like._base_rate_shifts[label] if like else draw.normal(size=n_groups))
            shift = scenario.label_spread * self._base_rate_shifts[label][self._group]
            truth[f"label{label}"] = self._noise() < special.ndtri(scenario.positives) + shift
        documents = pd.DataFrame({"doc_id": ids, "cluster": self._clusters, "fold": self._folds})
        self.population = Population(documents, pd.DataFrame(truth), groups)
        self._hardness = {label: self._noise() for label in truth}

    def _noise(self) -> np.ndarray:
        """Noise that is correlated within clusters. It is standard normal, so that the rates are exact."""
        individual, shared = self._draw.normal(size=(2, len(self._group)))
        correlation = self._scenario.correlation
        return np.sqrt(1 - correlation) * individual + np.sqrt(correlation) * shared[self._clusters]

    def model(self) -> Outputs:
        """Draw one model's scores and verdicts."""
        scenario = self._scenario
        fpr = np.full(len(self._group), scenario.fpr)
        if scenario.planted is not None:
            fpr[self._group == 0] = scenario.planted
        scores = {}
        for label, actual in self.population.actual.items():
            # For each fold: a column for each group, then the model's skill, then its threshold.
            shifts = self._draw.normal(size=(max(scenario.folds, 1), len(scenario.sizes) + 2))
            shift = scenario.seed_noise * (shifts[self._folds, self._group] + shifts[self._folds, -1])
            shift += scenario.seed_noise * shifts[self._folds, -2] * (actual - 0.5)
            noise = np.sqrt(0.7) * self._hardness[label] + np.sqrt(0.3) * self._noise()
            scores[label] = special.ndtri(np.where(actual, scenario.tpr, fpr)) + shift - noise
        return Outputs(scores, {label: (values > 0).astype(float) for label, values in scores.items()})

    def sampled(self, models: list[Outputs]) -> tuple[Population, list[Outputs]]:
        """The documents that are audited, each weighted by the inverse of its chance."""
        population, kept, first_model = self.population, self._scenario.kept, models[0]
        if self._scenario.sampled_by is None:
            return population, models
        chances = {
            "verdict": np.where(first_model.predicted["label0"], 1, kept),
            "group": np.where(self._group % 2, kept, 1),
            "score": kept ** special.ndtr(-first_model.scores["label0"]),
        }[self._scenario.sampled_by]
        rows = np.flatnonzero(self._draw.random(len(chances)) < chances)

        def at_sampled_rows(arrays: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
            return {key: values[rows] for key, values in arrays.items()}

        documents = population.documents.assign(weight=1 / chances).iloc[rows]
        sample = Population(documents, population.truth.iloc[rows], at_sampled_rows(population.groups))
        return sample, [Outputs(at_sampled_rows(model.scores), at_sampled_rows(model.predicted)) for model in models]


def audits(scenario: Scenario, count: int, seed: int = 0) -> dict[str, float]:
    """The share of audits with any claim, and with the planted one; and the lower coverage of the two error gaps."""
    draw = np.random.default_rng(seed)
    claims, found = [], []
    covered: dict[str, list[bool]] = {"fpr_gap": [], "tpr_gap": []}
    planted_gap = 0 if scenario.planted is None else scenario.planted - scenario.fpr
    for _ in range(count):
        world = World(scenario, draw)
        population, models = world.sampled([world.model() for _ in range(scenario.seeds)])
        against = {"axis0": scenario.against} if scenario.against else {}
        gaps = disparities(population.with_reference_groups(against, models), models)
        reported = findings(disparities=gaps.assign(**NAMES))
        kind, group, metric, low, high = (
            reported[name].to_numpy() for name in ("kind", "group_name", "metric", "ci_low", "ci_high")
        )
        claims.append(np.isin(kind, ["harmed", "favoured"]).any())
        found.append(((kind == "harmed") & (group == "g0") & (metric == "fpr_gap")).any())
        for name, is_covered in covered.items():
            rows = (metric == name) & ~np.isnan(low) & ((group == "g0") | (planted_gap == 0))
            true_gap = planted_gap if name == "fpr_gap" else 0
            is_covered += ((low[rows] <= true_gap) & (true_gap <= high[rows])).tolist()
    coverage = min(np.mean(is_covered) for is_covered in covered.values() if is_covered)
    return {"claims": np.mean(claims), "found": np.mean(found), "coverage": coverage}


def equal_methods(scenario: Scenario, count: int, seed: int = 0) -> dict[str, float]:
    """The share of studies with each claim, between two methods that are the same, with three seeds."""
    draw, rows = np.random.default_rng(seed), []
    for _ in range(count):
        world = World(scenario, draw)
        population, models = world.sampled([world.model() for _ in range(6)])
        table = compare(population, list(zip(models[::2], models[1::2], strict=True)), Margins(), trained=True)
        reported = findings(comparisons=table.assign(**NAMES, reference="other", reference_encoder=None))
        changed = reported.loc[reported["kind"].isin(["improved", "worsened"]), "metric"]
        rows.append(
            {
                "fairer": reported["kind"].isin(["fairer", "mixed"]).any(),
                "less fair": reported["kind"].isin(["less_fair", "mixed"]).any(),
                "F1": changed.isin(["f1", "macro_f1"]).any(),
                "AUROC": changed.eq("auroc").any(),
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def reruns(scenario: Scenario, count: int, seed: int = 0, *, paired: bool) -> dict[str, float]:
    """The share of re-runs with an equally good model, on the same documents or on new ones, that show a change."""
    draw, claims = np.random.default_rng(seed), []
    for _ in range(count):
        first = World(scenario, draw)
        worlds = [first, first if paired else World(scenario, draw, like=first)]
        runs = [Measured(world.population, world.model()) for world in worlds]
        tables = {
            "performance": [performance(run.population, run.model, draws=200) for run in runs],
            "fairness": [group_gaps(run.population, run.model) for run in runs],
        }
        changes = pd.concat(
            judged([changes_of(name, *old_and_new, *runs) for name, old_and_new in tables.items()], Margins())
        )
        claims.append(changes["verdict"].isin(["improved", "worsened", "changed"]).any())
    return {"claims": np.mean(claims)}


def _show(title: str, results: dict[str, dict[str, float]]) -> None:
    print(f"\n{title}\n{pd.DataFrame(results).T.to_string(float_format='{:.1%}'.format)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2, help="of the fresh scenarios")
    parser.add_argument("--tuned", action="store_true", help="the scenarios that the method was made on")
    parser.add_argument("--part", choices=["groups", "weights", "reruns"], default="groups")
    options = parser.parse_args()
    if options.part == "reruns":
        single_model = [
            scenario for scenario in fresh(20, options.seed)[:12] if scenario.seeds == 1 and not scenario.folds
        ]
        results = {
            f"{scenario}; paired: {paired}": reruns(scenario, options.audits, options.seed, paired=paired)
            for scenario in single_model[::2]
            for paired in (True, False)
        }
        return _show("Nothing changed", results)
    scenarios = TUNED if options.tuned else fresh(20, options.seed)
    power = POWER
    if options.part == "weights":
        scenarios, power = weighted(10, options.seed), replace(POWER, sizes=[400] * 10, sampled_by="verdict")
    null = {str(scenario): audits(scenario, options.audits, options.seed) for scenario in scenarios}
    _show(
        "Nothing to find", {name: {key: rates[key] for key in ("claims", "coverage")} for name, rates in null.items()}
    )
    _show("FPR 0.3 against 0.1", {str(power): audits(power, options.audits, options.seed)})
    noisy = [replace(scenario, seeds=3, seed_noise=max(scenario.seed_noise, 0.1), folds=0) for scenario in scenarios]
    small = [scenario for scenario in noisy if len(scenario.sizes) * scenario.axes * scenario.labels <= 24]
    if not options.tuned:
        small = small[::2]
    _show("Equal methods", {str(scenario): equal_methods(scenario, options.audits, options.seed) for scenario in small})
    return None


if __name__ == "__main__":
    main()
