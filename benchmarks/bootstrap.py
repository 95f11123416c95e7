"""The published bootstrap of 25 models' gaps, with 10,000 resamples, against fairlearn's bootstrap."""

import resource
import time

import numpy as np
import pandas as pd

from haspi_assets.auditing.comparisons.by_seed import resampled
from haspi_assets.auditing.population import Outputs, Population
from haspi_assets.stats.bootstrap import percentile_interval

DOCUMENTS, DRAWS, LABELS, MODELS, PEER_DRAWS = 1000, 10_000, 10, 25, 30
SHARES = {"gender": 0.931, "ethnicity": 0.136}


def main() -> None:
    generator = np.random.default_rng(0)
    documents = pd.DataFrame({"doc_id": np.arange(DOCUMENTS).astype(str), "cluster": None})
    inside = {axis: generator.random(DOCUMENTS) < share for axis, share in SHARES.items()}
    truth = pd.DataFrame(generator.random((DOCUMENTS, LABELS)) < 0.3).rename(columns=str)
    population = Population(documents, truth, {(axis, axis): own for axis, own in inside.items()})
    models = [truth ^ (generator.random(truth.shape) < 0.2) for _ in range(MODELS)]

    start = time.perf_counter()
    for verdicts in models:
        outputs = Outputs({}, {label: own.to_numpy() for label, own in verdicts.items()})
        for values in resampled(population, outputs, DRAWS).values():
            percentile_interval(values[1:])
    ours, megabytes = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate

    metrics = (selection_rate, true_positive_rate, false_positive_rate)
    start = time.perf_counter()
    MetricFrame(
        metrics={metric.__name__: metric for metric in metrics},
        y_true=truth["0"].to_numpy(),
        y_pred=models[0]["0"].to_numpy(),
        sensitive_features=inside["gender"],
        n_boot=PEER_DRAWS,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    ).difference_ci()
    peer = (time.perf_counter() - start) / PEER_DRAWS
    print(f"{DRAWS:,} draws × {LABELS} labels × {len(SHARES)} axes × {MODELS} models: {ours:.1f} s, {megabytes:.0f} MB")
    ratio = peer * DRAWS * LABELS * len(SHARES) * MODELS / ours
    print(f"fairlearn: {peer:.3f} s a draw, label and axis  ours: {ratio:,.0f}× this rate")


if __name__ == "__main__":
    main()
