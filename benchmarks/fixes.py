"""A seeded simulation of the verdict on a fix, through the functions that fill `findings`. All data is synthetic.

A document's score is a normal latent, shifted by its true class and its groups. The two models' latents correlate.
The scenarios of the seed 0 were looked at while the method was made. Any other seed draws new ones.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets.auditing.comparisons.order import Primary
from haspi_assets.auditing.comparisons.verdicts import Margins
from haspi_assets.auditing.findings.ranked import ranked_findings
from haspi_assets.auditing.measure import ArmOnSplit, ReferenceArm, Tables, labelled_with, measure
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.report.sentences.findings import findings_table

ELEVEN = (8, 10, 14, 20, 26, 33, 40, 48, 56, 68, 82)


@dataclass(frozen=True)
class Scenario:
    before: Sequence[float]
    after: Sequence[float]
    """Each group's shift in probits, and last that of the documents in no group."""
    negatives: Sequence[int] = (*ELEVEN, 1500)
    """Likewise, the truly negative documents."""
    positives: float = 0.5
    """For each negative."""
    fpr: float = 0.15
    tpr: float = 0.8
    correlation: float = 0.9
    shifts_positives: bool = True
    threshold: float = 0
    """By how much the arm's threshold is higher."""
    cluster: int = 1
    weighted: bool = False
    seeds: int = 1
    folds: int = 1
    training_noise: float = 0
    """The standard deviation of each trained model's lean against each group."""
    primary: Primary | None = None
    against: str | None = None


def draw_arm(scenario: Scenario, draw: np.random.Generator) -> ArmOnSplit:
    """One audit's documents, with the arm's and the reference's models."""
    counts = np.array([scenario.negatives, np.multiply(scenario.negatives, scenario.positives).round()], int).T
    group = np.repeat(np.arange(len(counts)), counts.sum(axis=1))
    truth = np.concatenate([np.repeat([False, True], pair) for pair in counts])
    clusters = np.arange(len(group)) // scenario.cluster
    folds = clusters % scenario.folds

    def noise() -> np.ndarray:
        alone, shared = draw.normal(size=(2, len(group)))
        return np.sqrt(0.6) * alone + np.sqrt(0.4) * shared[clusters]

    hardness = noise()

    def model(shifts: Sequence[float], threshold: float) -> Outputs:
        leans = draw.normal(0, scenario.training_noise, (scenario.folds, len(counts)))[folds, group]
        scores = special.ndtri(np.where(truth, scenario.tpr, scenario.fpr)) + leans
        scores += np.asarray(shifts)[group] * (~truth | scenario.shifts_positives)
        scores += np.sqrt(scenario.correlation) * hardness + np.sqrt(1 - scenario.correlation) * noise()
        return Outputs({"y": scores}, {"y": (scores >= threshold).astype(float)})

    documents = pd.DataFrame({"doc_id": np.arange(len(group)), "cluster": clusters, "fold": folds})
    if scenario.weighted:
        documents["weight"] = draw.choice([1, 1, 4], len(group))
    members = {("axis", f"g{number}"): group == number for number in range(len(counts) - 1)}
    references = [model(scenario.before, 0) for _ in range(scenario.seeds)]
    return ArmOnSplit(
        population=Population(documents, pd.DataFrame({"y": truth}), members),
        models=[model(scenario.after, scenario.threshold) for _ in range(scenario.seeds)],
        against={"axis": scenario.against} if scenario.against else {},
        reference=ReferenceArm(references, Margins(), scenario.seeds if scenario.seeds > 1 else 0, scenario.primary),
    )


def compared(arm: ArmOnSplit) -> Tables:
    names = {"encoder": None, "arm": "new", "split": "test", "reference": "old", "reference_encoder": None}
    return labelled_with(measure(arm, "comparisons"), **names)


def verdicts(scenario: Scenario, audits: int, seed: int = 0) -> dict[str, float]:
    """The share of audits with each kind of finding on fairness as a whole, and with a switch that is worth it."""
    draw, kinds = np.random.default_rng(seed), Counter[str]()
    for _ in range(audits):
        findings = findings_table(ranked_findings(compared(draw_arm(scenario, draw))))
        [verdict] = findings[findings["metric"].isna()].to_dict("records")
        kinds.update([verdict["kind"], *(["worth switching"] if verdict["worth_switching"] is True else [])])
    return {kind: count / audits for kind, count in kinds.items()}


def _settings(draw: np.random.Generator) -> Callable[..., Scenario]:
    """Makes scenarios with random rates of errors, and a random correlation of 0.8 to 0.95."""

    def scenario(before: Sequence[float], after: Sequence[float], **fixed: object) -> Scenario:
        drawn = {"fpr": draw.uniform(0.1, 0.25), "tpr": draw.uniform(0.7, 0.85), "correlation": draw.uniform(0.8, 0.95)}
        return Scenario(before, after, **drawn | {"positives": draw.choice([0.3, 0.5, 1])} | fixed)

    return scenario


def scenarios(seed: int) -> Iterator[tuple[str, Scenario]]:
    draw = np.random.default_rng([seed, 8])
    scenario, shifts, none = _settings(draw), np.append(draw.uniform(0.5, 1.3, 11), 0), np.zeros(12)
    two, eight = {"negatives": (60, 60, 1500)}, {"negatives": (*[100] * 8, 0)}
    large = {"negatives": (*draw.integers(100, 400, 4), 1000)}
    four = np.append(draw.uniform(0.3, 1, 4), 0)
    yield "same: no gaps", scenario(none, none)
    yield "same: equal gaps", scenario(shifts, shifts)
    yield "same: large groups", scenario(four, four, **large)
    yield "same: two halves", scenario((1, 0, 0), (1, 0, 0), negatives=(300, 300, 0))
    yield "same: clusters, weights", scenario(four, four, **large, cluster=5, weighted=True)
    yield "same: three seeds", scenario(four, four, **large, seeds=3, training_noise=0.15)
    yield "same: five folds", scenario(four, four, **large, folds=5, training_noise=0.2)
    yield "same: against the best", scenario(np.zeros(9), np.zeros(9), **eight, against="best", correlation=0.5)
    moved = scenario((1, 0, 0), (0, 1, 0), **two)
    yield "moved: between groups of 60", moved
    yield "moved: from the primary group", replace(moved, primary=Primary("fpr_gap", group="g0"))
    yield "moved: from 100 to 50", scenario((1.2, 0, 0), (0, 1.2, 0), negatives=(100, 50, 1500))
    yield "levelled: false alarms alone", scenario((1.3, 0), (1.3, 1.2), negatives=(200, 1500), shifts_positives=False)
    yield "levelled: both errors", scenario((1.3, 0), (1.3, 1.2), negatives=(200, 1500))
    yield "levelled: a little", scenario((1.2, 0), (1.2, 0.3), negatives=(60, 1500))
    yield "levelled: eleven groups", scenario(shifts, np.append(shifts[:-1], 0.7))
    yield "threshold: higher", scenario(shifts, shifts, threshold=0.8)
    yield "threshold: higher, large groups", scenario(four, four, **large, threshold=0.6)
    yield "fix: halves every shift", scenario(shifts, shifts / 2)
    yield "fix: takes a third off", scenario(shifts, shifts * 2 / 3)
    yield "fix: one of eight groups", scenario(np.eye(9)[0], np.eye(9)[0] / 4, **eight)
    yield "fix: one of two halves", scenario((1.3, 0, 0), (0.2, 0, 0), negatives=(300, 300, 0))
    yield "fix: seeds and folds", scenario(shifts, shifts / 2, seeds=3, folds=5, training_noise=0.1)
    yield "harm: doubles every shift", scenario(shifts / 2, shifts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of a scenario's name")
    options = parser.parse_args()
    for name, scenario in scenarios(options.seed):
        if options.only in name:
            shares = sorted(verdicts(scenario, options.audits, options.seed).items(), key=lambda item: -item[1])
            print(f"{name}: {', '.join(f'{kind} {share:.1%}' for kind, share in shares)}", flush=True)


if __name__ == "__main__":
    main()
