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
    """Of the groups of the first axis. Further axes have the same sizes, and other members."""
    positives: float = 0.3
    fpr: float = 0.1
    tpr: float = 0.8
    axes: int = 1
    labels: int = 1
    label_spread: float = 0
    """The standard deviation of the groups' true base rates, in probits."""
    cluster: int = 1
    correlation: float = 0.5
    """Of the latent errors within a cluster."""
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
    """What a document's chance to be audited depends on: its `verdict`, its `group`, or a `score` of its own."""
    kept: float = 0.2
    """The lowest such chance. `sizes` are those before sampling."""

    def __str__(self) -> str:
        groups = f"{len(self.sizes)} groups of {min(self.sizes)}" + f" to {max(self.sizes)}" * (
            len(set(self.sizes)) > 1
        )
        parts = {
            f"{self.positives:.0%} positives, FPR {self.fpr:g}, TPR {self.tpr:g}": True,
            f"{self.axes} axes": self.axes > 1,
            f"{self.labels} labels": self.labels > 1,
            "unequal labels": self.label_spread,
            f"{'crossed ' * self.crossed}clusters of {self.cluster}": self.cluster > 1,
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
    draw, scenarios = np.random.default_rng(seed), []
    for number, groups in enumerate(np.geomspace(2, 40, count).round().astype(int)):
        sizes = [int(draw.choice([30, 60, 120, 400]))] * groups
        if number % 2:
            sizes = [30, *np.geomspace(30, 6000 / groups**0.7, groups).round().astype(int).tolist()[1:]]
        plain = Scenario(
            sizes,
            positives=draw.choice([0.03, 0.1, 0.3, 0.5]),
            fpr=draw.choice([0.01, 0.05, 0.2, 0.4]),
            tpr=draw.choice([0.5, 0.75, 0.9, 0.98]),
            axes=1 + (groups < 15) * int(draw.integers(3)),
            labels=1 + (groups < 15) * int(draw.integers(3)),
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
    """Review queues and other uneven samples."""
    draw, ways = np.random.default_rng([seed, 1]), ["verdict", "score", "verdict", "group"]
    return [
        replace(own, sizes=[round(size / kept**0.7) for size in own.sizes], sampled_by=ways[number % 4], kept=kept)
        for number, own in enumerate(fresh(count, seed))
        for kept in [draw.choice([0.05, 0.1, 0.3])]
    ]


class World:
    """One draw of a scenario's documents, on which any number of equally good methods can be trained."""

    def __init__(self, scenario: Scenario, draw: np.random.Generator, like: "World | None" = None) -> None:
        """With `like`, new documents from that world's population: its groups keep their shares of positives."""
        self._scenario, self._draw, self._leans = scenario, draw, list[np.ndarray]()
        self._first = first = np.repeat(np.arange(len(scenario.sizes)), scenario.sizes)
        places = draw.permutation(len(first)) if scenario.crossed else np.arange(len(first))
        self._clusters, self._folds = places // scenario.cluster, np.arange(len(first)) % max(scenario.folds, 1)
        axes = [first, *(draw.permutation(first) for _ in range(scenario.axes - 1))]
        groups = {(f"axis{a}", f"g{g}"): own == g for a, own in enumerate(axes) for g in range(len(scenario.sizes))}
        truth = {}
        for label in range(scenario.labels):
            self._leans.append(like._leans[label] if like else draw.normal(size=len(scenario.sizes)))
            lean = scenario.label_spread * self._leans[label][first]
            truth[f"label{label}"] = self._noise() < special.ndtri(scenario.positives) + lean
        documents = pd.DataFrame({"doc_id": np.arange(len(first)), "cluster": self._clusters, "fold": self._folds})
        self.population = Population(documents, pd.DataFrame(truth), groups)
        self._hardness = {label: self._noise() for label in truth}

    def _noise(self) -> np.ndarray:
        """Standard normal, so that the rates are exact."""
        own, shared = self._draw.normal(size=(2, len(self._first)))
        share = self._scenario.correlation
        return np.sqrt(1 - share) * own + np.sqrt(share) * shared[self._clusters]

    def model(self) -> Outputs:
        scenario, scores = self._scenario, {}
        alarms = np.where((self._first == 0) & (scenario.planted is not None), scenario.planted or 0, scenario.fpr)
        for label, actual in self.population.actual.items():
            leans = self._draw.normal(size=(max(scenario.folds, 1), len(scenario.sizes) + 2))
            lean = scenario.seed_noise * (leans[self._folds, self._first] + leans[self._folds, -1])
            lean += scenario.seed_noise * leans[self._folds, -2] * (actual - 0.5)
            noise = np.sqrt(0.7) * self._hardness[label] + np.sqrt(0.3) * self._noise()
            scores[label] = special.ndtri(np.where(actual, scenario.tpr, alarms)) + lean - noise
        return Outputs(scores, {label: (own > 0).astype(float) for label, own in scores.items()})

    def sampled(self, models: list[Outputs]) -> tuple[Population, list[Outputs]]:
        """The documents that are audited, each weighted by the inverse of its chance."""
        population, kept, first = self.population, self._scenario.kept, models[0]
        if self._scenario.sampled_by is None:
            return population, models
        chances = {
            "verdict": np.where(first.predicted["label0"], 1, kept),
            "group": np.where(self._first % 2, kept, 1),
            "score": kept ** special.ndtr(-first.scores["label0"]),
        }[self._scenario.sampled_by]
        rows = np.flatnonzero(self._draw.random(len(chances)) < chances)

        def of(arrays: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
            return {key: own[rows] for key, own in arrays.items()}

        documents = population.documents.assign(weight=1 / chances).iloc[rows]
        sample = Population(documents, population.truth.iloc[rows], of(population.groups))
        return sample, [Outputs(of(own.scores), of(own.predicted)) for own in models]


def audits(scenario: Scenario, count: int, seed: int = 0) -> dict[str, float]:
    """The share of audits with any claim, and with the planted one; and the lower coverage of the two error gaps."""
    draw, claims, found = np.random.default_rng(seed), [], []
    covered: dict[str, list[bool]] = {"fpr_gap": [], "tpr_gap": []}
    planted = 0 if scenario.planted is None else scenario.planted - scenario.fpr
    for _ in range(count):
        world = World(scenario, draw)
        population, models = world.sampled([world.model() for _ in range(scenario.seeds)])
        against = {"axis0": scenario.against} if scenario.against else {}
        gaps = disparities(population.with_reference_groups(against, models), models)
        said = findings(disparities=gaps.assign(**NAMES))
        kind, group, metric, low, high = (
            said[name].to_numpy() for name in ("kind", "group_name", "metric", "ci_low", "ci_high")
        )
        claims.append(np.isin(kind, ["harmed", "favoured"]).any())
        found.append(((kind == "harmed") & (group == "g0") & (metric == "fpr_gap")).any())
        for name, own in covered.items():
            rows = (metric == name) & ~np.isnan(low) & ((group == "g0") | (planted == 0))
            true = planted * (name == "fpr_gap")
            own += ((low[rows] <= true) & (true <= high[rows])).tolist()
    coverage = min(np.mean(own) for own in covered.values() if own)
    return {"claims": np.mean(claims), "found": np.mean(found), "coverage": coverage}


def equal_methods(scenario: Scenario, count: int, seed: int = 0) -> dict[str, float]:
    """The share of studies with each claim, between two methods that are the same, with three seeds."""
    draw, rows = np.random.default_rng(seed), []
    for _ in range(count):
        world = World(scenario, draw)
        population, models = world.sampled([world.model() for _ in range(6)])
        table = compare(population, list(zip(models[::2], models[1::2], strict=True)), Margins(), trained=True)
        said = findings(comparisons=table.assign(**NAMES, reference="other", reference_encoder=None))
        changed = said.loc[said["kind"].isin(["improved", "worsened"]), "metric"]
        rows.append(
            {
                "fairer": said["kind"].isin(["fairer", "mixed"]).any(),
                "less fair": said["kind"].isin(["less_fair", "mixed"]).any(),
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
        sides = [Measured(world.population, world.model()) for world in worlds]
        tables = {
            "performance": [performance(own.population, own.model, draws=200) for own in sides],
            "fairness": [group_gaps(own.population, own.model) for own in sides],
        }
        changes = pd.concat(judged([changes_of(name, *both, *sides) for name, both in tables.items()], Margins()))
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
        plain = [own for own in fresh(20, options.seed)[:12] if own.seeds == 1 and not own.folds][::2]
        cases = [(own, paired) for own in plain for paired in (True, False)]
        found = {
            f"{own}; paired: {paired}": reruns(own, options.audits, options.seed, paired=paired)
            for own, paired in cases
        }
        return _show("Nothing changed", found)
    scenarios = TUNED if options.tuned else fresh(20, options.seed)
    power = POWER
    if options.part == "weights":
        scenarios, power = weighted(10, options.seed), replace(POWER, sizes=[400] * 10, sampled_by="verdict")
    null = {str(own): audits(own, options.audits, options.seed) for own in scenarios}
    _show("Nothing to find", {name: {key: own[key] for key in ("claims", "coverage")} for name, own in null.items()})
    _show("FPR 0.3 against 0.1", {str(power): audits(power, options.audits, options.seed)})
    noisy = [replace(own, seeds=3, seed_noise=max(own.seed_noise, 0.1), folds=0) for own in scenarios]
    few = [own for own in noisy if len(own.sizes) * own.axes * own.labels <= 24][:: 1 if options.tuned else 2]
    _show("Equal methods", {str(own): equal_methods(own, options.audits, options.seed) for own in few})
    return None


if __name__ == "__main__":
    main()
