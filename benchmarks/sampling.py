"""How often audits of sampled logs make a claim, cover a gap and find a harm. All data is synthetic.

Each log goes through `sample` and `audit`, and what counts is in their tables. Rates are of the traffic that the log
comes from.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from haspi_assets import AuditResult, DrawnSample, audit, sample

CLAIMS = ("harmed", "favoured", "rate_differs", "fairer", "less_fair", "levelled_down", "mixed", "moved_threshold")


@dataclass(frozen=True)
class Traffic:
    """By default, eight groups of 2% to 6% with 5% to 15% positives, and the other rows in no group."""

    rows: int = 100_000
    budget: int = 600
    n_groups: int = 8
    shares: tuple[float, float] = (0.02, 0.06)
    prevalences: tuple[float, float] = (0.05, 0.15)
    false_alarms: float = 0.03
    misses: float = 0.2
    overlaps: bool = False
    second_axis: bool = False
    has_scores: bool = True
    two_models: bool = False
    error: str = "false_alarms"
    skipped: float = 0
    harm: float = 1
    """How many times the first group's rate of the error is the others'."""


NO_GAP = {
    "the plain log": Traffic(),
    "only verdicts": Traffic(has_scores=False, rows=30_000),
    "overlapping groups, two axes": Traffic(rows=40_000, budget=900, overlaps=True, second_axis=True),
    "a small log and budget": Traffic(rows=5000, budget=150, n_groups=3, shares=(0.1, 0.3)),
    "half are positive, for both errors": Traffic(rows=20_000, prevalences=(0.3, 0.7), false_alarms=0.15, error="both"),
    "rare positives, for misses": Traffic(
        rows=50_000, budget=2000, n_groups=4, prevalences=(0.01, 0.05), error="misses"
    ),
    "20 groups, a tenth skipped": Traffic(rows=60_000, budget=1000, n_groups=20, shares=(0.005, 0.04), skipped=0.1),
    "two models": Traffic(rows=30_000, budget=800, n_groups=4, shares=(0.05, 0.2), two_models=True),
}
HARM = {
    "three times the false alarms": Traffic(harm=3, has_scores=False),
    "the same, with scores": Traffic(harm=3),
    "twice the false alarms": Traffic(harm=2, has_scores=False),
}


def log_of(traffic: Traffic, draw: np.random.Generator) -> tuple[pd.DataFrame, dict[tuple[str, str], float]]:
    """A log with its hidden labels in `y`, and by group and metric the true gaps of the first axis."""
    n, k = traffic.rows, traffic.n_groups
    shares, prevalences = draw.uniform(*traffic.shares, k), draw.uniform(*traffic.prevalences, k + 1)
    first = draw.choice(k + 1, n, p=[*shares, 1 - shares.sum()])
    second = np.where(draw.random(n) < 0.3 * traffic.overlaps, draw.choice(k + 1, n, p=[*shares, 1 - shares.sum()]), k)
    chances = np.maximum(prevalences[first], np.where(second < k, prevalences[second], 0))
    y, is_harmed = draw.random(n) < chances, (first == 0) | (second == 0)
    rates = {
        metric: rate * np.where(is_harmed & (traffic.error == error), traffic.harm, 1)
        for metric, error, rate in (
            ("fpr_gap", "false_alarms", traffic.false_alarms),
            ("tpr_gap", "misses", traffic.misses),
        )
    }
    noise, means = draw.normal(size=n), np.where(y, -special.ndtri(rates["tpr_gap"]), special.ndtri(rates["fpr_gap"]))
    names = [f"g{number}" for number in range(k)]
    pairs = [
        f"{sorted({*names[one : one + 1], *names[other : other + 1]})}"
        for one in range(k + 1)
        for other in range(k + 1)
    ]
    log = pd.DataFrame({"id": np.arange(n), "g": pd.Categorical(pairs).take(first * (k + 1) + second), "y": y})
    for name, own in {"old": noise, "new": 0.9 * noise + 0.19**0.5 * draw.normal(size=n)}.items():
        log[name] = special.expit(means + own) if traffic.has_scores else means + own > 0
    log["channel"] = pd.Categorical.from_codes(draw.choice(3, n, p=[0.6, 0.3, 0.1]), ["web", "app", "mail"])
    gaps = {}
    for number, name in enumerate(names):
        inside = (first == number) | (second == number)
        for metric, sign, mass in (("fpr_gap", 1, 1 - chances), ("tpr_gap", -1, chances)):
            group, rest = (np.average(rates[metric][side], weights=mass[side]) for side in (inside, ~inside))
            gaps[name, metric] = sign * (group - rest)
    return log, gaps


def audited(
    log: pd.DataFrame, traffic: Traffic, draw: np.random.Generator, earlier: DrawnSample | None = None
) -> tuple[DrawnSample, AuditResult]:
    """Draw a round, label all rounds' rows, and audit the log."""
    keywords = {"id": "id", "predicted": ["old", "new"][: 1 + traffic.two_models]}
    keywords["groups"] = ["g", "channel"][: 1 + traffic.second_axis]
    unlabelled, seed = log.drop(columns="y"), int(draw.integers(2**31))
    drawn = sample(unlabelled, **keywords, budget=traffic.budget, error=traffic.error, seed=seed, after=earlier)
    ids = drawn.design.drawn.astype(int)
    labelled = log.loc[ids[draw.random(len(ids)) >= traffic.skipped], ["id", "y"]]
    return drawn, audit(unlabelled, **keywords, sample=drawn, join=labelled, truth="y")


def makes_a_claim(result: AuditResult) -> bool:
    return result.findings["kind"].isin(CLAIMS).any()


def finds_the_harm(result: AuditResult) -> bool:
    return len(result.findings.query("kind == 'harmed' and group_name == 'g0'")) > 0


def outcomes(traffic: Traffic, draw: np.random.Generator) -> dict[str, float]:
    log, gaps = log_of(traffic, draw)
    drawn, result = audited(log, traffic, draw)
    rows = result.disparities.query("axis == 'g' and metric in ('fpr_gap', 'tpr_gap')").dropna(subset="ci_low")
    truth = np.array([gaps[key] for key in zip(rows["group_name"], rows["metric"], strict=True)])
    covered = ((rows["ci_low"] <= truth + 1e-9) & (truth - 1e-9 <= rows["ci_high"])).groupby(rows["metric"]).mean()
    measured = {"a claim": makes_a_claim(result)} if traffic.harm == 1 else {"found": finds_the_harm(result)}
    measured |= {"false alarms covered": covered.get("fpr_gap"), "misses covered": covered.get("tpr_gap")}
    return measured | {"gap said to be detectable": drawn.expected["detectable"].iloc[0]}


def with_uniform_labels(traffic: Traffic, labels: int, draw: np.random.Generator) -> dict[str, float]:
    log, _ = log_of(replace(traffic, rows=labels), draw)
    return {"found": finds_the_harm(audit(log, truth="y", predicted="old", groups="g"))}


def topped_up(traffic: Traffic, draw: np.random.Generator) -> dict[str, float]:
    """A second round of the same size is drawn only where the first makes no claim."""
    log, _ = log_of(traffic, draw)
    drawn, result = audited(log, traffic, draw)
    outcome = makes_a_claim if traffic.harm == 1 else finds_the_harm
    second = audited(log, traffic, draw, drawn)[1]
    return {"round 1": outcome(result), "round 2": outcome(second), "either": outcome(result) or outcome(second)}


def speed(rows: int = 1_000_000) -> str:
    log, _ = log_of(traffic := Traffic(rows=rows), draw := np.random.default_rng(0))

    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    works = lambda: audit(log, id="id", truth="y", predicted="old", groups="g"), partial(audited, log, traffic, draw)
    labelled, sampled = np.median([[seconds(work) for work in works] for _ in range(5)], axis=0)
    return f"{rows:,} rows: {sampled:.2f} s to sample and audit, against {labelled:.2f} s: {sampled / labelled:.2f}×"


def main() -> None:
    threefold = HARM["three times the false alarms"]
    parts = {name: partial(outcomes, traffic) for name, traffic in (NO_GAP | HARM).items()}
    parts |= {
        f"{labels:,} uniform labels": partial(with_uniform_labels, threefold, labels) for labels in (600, 4800, 9600)
    }
    parts["topping up, no gap"] = partial(topped_up, Traffic(rows=30_000, budget=300))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=[""], help="the scenarios whose names start so, or speed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for number, (name, part) in enumerate(parts.items()):
        if name.startswith(tuple(options.only)):
            draws = (np.random.default_rng([options.seed, number, log]) for log in range(options.logs))
            means = pd.DataFrame(map(part, draws), dtype=float).mean()
            print(f"{name}: {', '.join(f'{key} {value:.1%}' for key, value in means.items())}", flush=True)
    if "speed".startswith(tuple(options.only)):
        print(speed())


if __name__ == "__main__":
    main()
