"""Whole runs of the command: ten times the documents, and confirming that a study of 125 models is fresh."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

WORDS = ["kind", "cruel", "she", "he", "city", "road", "work", "late", "small", "river", "good", "bad", "the", "was"]


def write_study(folder: Path, documents: int, **settings: object) -> Path:
    generator = np.random.default_rng(0)
    texts = pd.Series(map(" ".join, generator.choice(WORDS, (documents, 10))))
    table = pd.DataFrame(
        {"text": texts, "toxic": texts.str.contains("cruel"), "team": generator.choice(list("abcd"), documents)}
    )
    table.to_csv(folder / "synthetic.csv", index=False)
    study = {
        "name": "synthetic",
        "corpus": {"path": "synthetic.csv", "text": "text", "labels": ["toxic"]},
        "groups": {"team": {"column": "team"}},
        "encoders": ["google/bert_uncased_L-2_H-128_A-2"],
        "arms": {"linear": {"method": "frozen"}},
    }
    (folder / "study.yaml").write_text(json.dumps(study | settings))
    return folder / "study.yaml"


def run(study: Path) -> tuple[float, float, str]:
    """Run the study, and return its seconds, its peak gigabytes and the printed line that counts the cells."""
    command = [Path(sys.executable).with_name("haspi-assets"), "run", study, "--home", study.with_name("home")]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(printed)
    [counts] = (line for line in printed.splitlines() if " built, " in line)
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, counts


def growth() -> None:
    results = {}
    for documents in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as folder:
            seconds, gigabytes, _ = run(write_study(Path(folder), documents))
        results[documents] = seconds, gigabytes
        print(f"{documents:7,} synthetic documents: {seconds:5.0f} s  {gigabytes:.2f} GB")
    small, large = results.values()
    print(f"ten times the documents: {large[0] / small[0]:.1f}× the time, {large[1] / small[1]:.2f}× the memory")


def freshness() -> None:
    """Time a second run of a study shaped like the SCM study: five seeds of a baseline and of six arms with four λ."""
    arms = {f"pairs_{n}": {"method": "finetune", "pairs": ["kind/cruel"], "margin": n / 10} for n in range(6)}
    settings = {
        "seeds": [1, 2, 3, 4, 5],
        "finetune": {"epochs": 1, "batch_size": 128},
        "arms": {"baseline": {"method": "finetune"}} | arms,
        "fairness": {"draws": 100, "min_group": 3, "min_positives": 3},
        "explain": {"explainers": ["random"], "documents": 2},
    }
    with tempfile.TemporaryDirectory() as folder:
        study = write_study(Path(folder), 100, **settings)
        for name in ("building 125 models", "running again"):
            seconds, _, counts = run(study)
            print(f"{name}: {seconds:.1f} s ({counts})")


def main() -> None:
    parts = {"growth": growth, "freshness": freshness}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
