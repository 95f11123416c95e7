"""`audit(frame)`, with intervals and findings, against fairlearn's MetricFrame with neither. Synthetic data."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate

from haspi_assets import audit

RATES = {"dpd": selection_rate, "tpr_gap": true_positive_rate, "fpr_gap": false_positive_rate}


def table(rows: int) -> pd.DataFrame:
    draw = np.random.default_rng(0)
    truth = draw.random(rows) < 0.3
    scores = 1 / (1 + np.exp(1 - 2 * truth - draw.normal(size=rows)))
    return pd.DataFrame({"y": truth.astype(int), "p": scores, "g": draw.choice(list("abcdefghij"), rows)})


def ours(frame: pd.DataFrame) -> pd.DataFrame:
    result = audit(frame, truth="y", predicted="p", groups=["g"])
    assert all(len(rows) for rows in (result.findings, result.performance, result.disparities))
    return result.fairness.pivot(index="group_name", columns="metric", values="group_value").dropna(how="all")


def peer(frame: pd.DataFrame) -> pd.DataFrame:
    verdicts = (frame["p"] >= 0.5).astype(int)
    return MetricFrame(metrics=RATES, y_true=frame["y"], y_pred=verdicts, sensitive_features=frame["g"]).by_group


def seconds(work: Callable[[pd.DataFrame], object], frame: pd.DataFrame) -> float:
    start = time.process_time()
    work(frame)
    return time.process_time() - start


def main() -> None:
    for rows in (100_000, 1_000_000):
        frame = table(rows)
        apart = (ours(frame)[list(RATES)] - peer(frame)).abs().max(axis=None)
        our_time, peer_time = np.median([[seconds(work, frame) for work in (ours, peer)] for _ in range(5)], axis=0)
        print(
            f"{rows:,} rows: {our_time:.2f} s against {peer_time:.2f} s of CPU: {peer_time / our_time:.2f}×; "
            f"rates within {apart:.0e}"
        )


if __name__ == "__main__":
    main()
