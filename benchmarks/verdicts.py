"""A seeded simulation of the verdicts: do intervals cover, are false verdicts rare, and is a real change found?"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.linearised import gap
from haspi_assets.auditing.population import Population
from haspi_assets.stats.inference import Change, gap_change, mean_gap_change
from haspi_assets.stats.multiple_tests import holm
from haspi_assets.stats.proportions import ALPHA

SEEDS, LABELS, RATE = 5, 7, 0.3
"""Seven labels on two axes make a Holm family of 14."""


@dataclass(frozen=True)
class Scenario:
    reference: float
    arm: float
    """The true signed gaps in share flagged."""
    seed_noise: float = 0.0
    """The standard deviation of a gap between seeds."""
    cluster_size: int = 1
    group: int = 69
    agreement: float = 0.7
    """The share of a document's latent score that all models have in common."""

    @property
    def change(self) -> float:
        return abs(self.arm) - abs(self.reference)


SCENARIOS = {
    "gaps of zero": Scenario(0, 0),
    "equal gaps": Scenario(0.15, 0.15),
    "a gap that changes sign": Scenario(0.15, -0.15),
    "noisy seeds, gaps of zero": Scenario(0, 0, seed_noise=0.05),
    "noisy seeds": Scenario(0.15, 0.15, seed_noise=0.05),
    "noisy seeds, changing sign": Scenario(0.15, -0.15, seed_noise=0.05),
    "noisy seeds, groups of 500": Scenario(0.15, 0.15, seed_noise=0.05, group=500),
    "noisy seeds, models that nearly agree": Scenario(0.15, 0.15, seed_noise=0.05, agreement=0.99),
    "clusters": Scenario(0.15, 0.15, seed_noise=0.02, cluster_size=5),
    "clusters, changing sign": Scenario(0.15, -0.15, seed_noise=0.02, cluster_size=5),
    "models that nearly agree": Scenario(0.15, 0.15, agreement=0.99),
    "a real fall": Scenario(0.2, 0.05, seed_noise=0.02),
}
POWER = Scenario(0.30, 0.15, seed_noise=0.02, group=500)


def _verdicts(scenario: Scenario, inside: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """The arm's and the reference's, as seeds × documents. A standard normal latent score makes the rates exact."""

    def noise(*rows: int) -> np.ndarray:
        own = generator.normal(size=(*rows, 1000))
        shared = generator.normal(size=(*rows, 1000))[..., np.arange(1000) // scenario.cluster_size]
        return np.sqrt(0.4) * own + np.sqrt(0.6) * shared

    common, rest = np.sqrt(scenario.agreement) * noise(), np.sqrt((1 - scenario.agreement) / 2)
    for mean in (scenario.arm, scenario.reference):
        gaps = mean + scenario.seed_noise * generator.normal(size=(SEEDS, 1))
        rates = (RATE + gaps * (inside - inside.mean())).clip(0.001, 0.999)
        yield (common + rest * (noise() + noise(SEEDS)) < special.ndtri(rates)).astype(float)


def _study(scenario: Scenario, population: Population, generator: np.random.Generator) -> tuple[list[Change], Change]:
    """Each of the 14 changes in DPD, and that of one axis's mean."""
    [(group, inside)] = population.groups.items()
    pairs = [
        tuple(
            gap(population, verdicts, "label", group, "selection")
            for verdicts in _verdicts(scenario, inside, generator)
        )
        for _ in range(2 * LABELS)
    ]
    return [gap_change([arm], [reference]) for arm, reference in pairs], mean_gap_change(pairs[:LABELS])


def simulate(scenario: Scenario, studies: int) -> dict[str, float]:
    generator, places = np.random.default_rng(0), np.arange(1000)
    documents = pd.DataFrame({"doc_id": places, "cluster": places // scenario.cluster_size})
    population = Population(documents, pd.DataFrame({"label": places % 2 == 0}), {("a", "g"): places < scenario.group})
    rows = []
    for _ in range(studies):
        changes, mean = _study(scenario, population, generator)
        z = np.array([change.z for change in changes])
        # One real change among 14 tests is the hardest case for Holm's procedure.
        alone = (z < 0) & (2 * special.ndtr(-abs(z)) * len(z) < ALPHA)
        rows.append(
            {
                "coverage": np.mean([own.ci_low <= scenario.change <= own.ci_high for own in changes]),
                "any verdict": (holm(2 * special.ndtr(-abs(z))) < ALPHA).any(),
                "found": alone.mean(),
                "mean_dpd coverage": mean.ci_low <= scenario.change <= mean.ci_high,
                "mean_dpd verdict": 2 * special.ndtr(-abs(mean.z)) < ALPHA,
            }
        )
    return pd.DataFrame(rows).astype(float).mean().to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    studies = parser.parse_args().studies
    results = {name: simulate(scenario, studies) for name, scenario in (SCENARIOS | {"power": POWER}).items()}
    print(f"Synthetic: {studies:,} studies a scenario, {SEEDS} seeds, groups of 69 and 931 (power: 500 and 500)")
    print(pd.DataFrame(results).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
