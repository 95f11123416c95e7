"""What a second model, clusters, the command and a home add to an audit of 20 groups. All data is synthetic.

Each ratio is of CPU times in this run. Memory is the peak of a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

RELEASE = "4377d27"
ROOT = Path(__file__).parents[1]
AUDIT = [Path(sys.executable).with_name("haspi-assets"), "audit", "--truth", "y", "--predicted", "a", "--group", "g"]
FAIRLEARN = """
import sys, pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
rows = pd.read_csv(sys.argv[1])
rates = {rate.__name__: rate for rate in (selection_rate, true_positive_rate, false_positive_rate)}
print(MetricFrame(metrics=rates, y_true=rows["y"], y_pred=rows["a"] >= 0.5, sensitive_features=rows["g"]).by_group)
"""
WITH_REPORT = """
from benchmarks.large_audits import table
from haspi_assets import audit
audit(table(1_000_000), truth="y", predicted=["a", "b"], groups="g").report("audit.html")
"""


def table(rows: int) -> pd.DataFrame:
    """Two models' scores of full precision, 20 groups, and clusters of ten rows on average."""
    draw = np.random.default_rng(0)
    truth = draw.random(rows) < 0.3
    scores = {name: 1 / (1 + np.exp(1 - 2 * truth - draw.normal(size=rows))) for name in "ab"}
    groups = draw.choice([f"group {number}" for number in range(20)], rows)
    return pd.DataFrame({"y": truth.astype(int), **scores, "g": groups, "k": draw.integers(rows // 10, size=rows)})


def cost_of(command: list[object], code: Path = ROOT) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of a command, run in an empty folder with the source in `code`."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = os.environ | {"PYTHONPATH": str(code)}
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed with the code in {code}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def seconds_in_memory(frame: pd.DataFrame, *variants: dict[str, object]) -> np.ndarray:
    """For each variant of the keywords, the median CPU time of five audits, which take turns."""
    from haspi_assets import audit

    def seconds(keywords: dict[str, object]) -> float:
        start = time.process_time()
        assert len(audit(frame, **{"truth": "y", "predicted": "a", "groups": "g"} | keywords).findings)
        return time.process_time() - start

    return np.median([[seconds(keywords) for keywords in variants] for _ in range(5)], axis=0)


def two_models(folder: Path) -> str:
    peak = cost_of([sys.executable, "-c", WITH_REPORT])[1]
    one, two = seconds_in_memory(table(1_000_000), {}, {"predicted": ["a", "b"]})
    return f"a million rows: {two:.2f} s against one model's {one:.2f} s: {two / one:.2f}×; {peak:.2f} GB with the page"


def clusters(folder: Path) -> str:
    without, clustered = seconds_in_memory(table(100_000), {}, {"cluster": "k"})
    return f"100,000 rows in 10,000: {clustered:.2f} s against {without:.2f} s with none: {clustered / without:.2f}×"


def out(folder: Path) -> str:
    table(1000).to_csv(path := folder / "small.csv", index=False)
    commands = [*AUDIT, path, "--out", "audit.md"], [sys.executable, "-c", FAIRLEARN, path]
    ours, peer = np.median([[cost_of(command)[0] for command in commands] for _ in range(7)], axis=0)
    return f"1,000 rows, with imports: {ours:.2f} s against a fairlearn script's {peer:.2f} s: {ours / peer:.2f}×"


def home(folder: Path) -> str:
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    table(1_000_000).to_csv(path := folder / "large.csv", index=False)
    (then, _), (now, peak) = (cost_of([*AUDIT, path], code) for code in (folder, ROOT))
    return f"a million rows: {now:.1f} s and {peak:.2f} GB against {then:.1f} s at {RELEASE}: {then / now:.2f}× faster"


def main() -> None:
    parts = {part.__name__: part for part in (two_models, clusters, out, home)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        for name in [only] if only else parts:
            print(f"{name}: {parts[name](Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
