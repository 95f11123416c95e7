"""The error of sampled explanations against converged ones, and how well each knows its own error."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import shap

from benchmarks import shapley_reference as converged
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine, Request
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import Options
from haspi_assets.explain.registry import explain

TEXTS = {12: (10, 0), 30: (10, 8000), 128: (8, 8000), 256: (4, 8000), 510: (3, 10_000)}
"""By tokens: how many texts, and the passes of each reference."""
OTHERS = {30: 10, 128: 4}
"""By tokens: on how many texts LIME and Owen values are each compared with their converged values."""
PASSES, CONVERGED = 512, 6000
PEER_SETTINGS = [0, "num_features(10)", "num_features(30)", "aic", "bic"]


def _explained(name: str, engine: Engine, tokens: Tokens, passes: int) -> Explanation:
    return explain(name, engine, [tokens], Options(coalitions=passes - 2))[0]


def _row(name: str, explanation: Explanation, halves: np.ndarray) -> dict[str, object]:
    return {
        "estimator": name,
        "error": converged.error_of(explanation.by_unit()[:, 0], halves),
        "stored": explanation.worst_error,
    }


def _peer(engine: Engine, tokens: Tokens, halves: np.ndarray) -> list[dict[str, object]]:
    """The error of the shap library under each of PEER_SETTINGS. All settings see the same coalitions."""
    rows = []
    cached_payoffs: dict[bytes, np.ndarray] = {}

    def payoffs(masks: np.ndarray) -> np.ndarray:
        if masks.tobytes() not in cached_payoffs:
            cached_payoffs[masks.tobytes()] = engine.scores(Request(tokens, masks > 0.5))[:, 0]
        return cached_payoffs[masks.tobytes()]

    for setting in PEER_SETTINGS:
        np.random.seed(0)  # noqa: NPY002 (shap draws from NumPy's global generator)
        explainer = shap.KernelExplainer(payoffs, np.zeros((1, tokens.n_players)))
        try:
            values = explainer.shap_values(np.ones(tokens.n_players), nsamples=PASSES - 2, l1_reg=setting, silent=True)
        except ValueError:  # a criterion needs more coalitions than tokens
            continue
        rows.append({"estimator": f"shap, l1_reg={setting}", "error": converged.error_of(values, halves)})
    return rows


def measure(engine: Engine, tokens: Tokens, halves: np.ndarray, *, others: bool) -> list[dict[str, object]]:
    rows = [
        _row(name, _explained(name, engine, tokens, PASSES), halves) for name in ("kernel_shap", "kernel_shap_plain")
    ]
    rows.append(_row("kernel_shap, half the passes", _explained("kernel_shap", engine, tokens, PASSES // 2), halves))
    for name in ("lime", "partition_shap") if others else ():
        limit = _explained(name, engine, tokens, CONVERGED).by_unit()[:, 0]
        rows.append(_row(name, _explained(name, engine, tokens, PASSES), np.array([limit, limit])))
    return rows + _peer(engine, tokens, halves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=converged.DATA, help="HateXplain's files")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the model and the references, which take most of the time"
    )
    parser.add_argument("--split", default="test", help="the estimator was made on `validation`")
    parser.add_argument("--tokens", type=int, nargs="+", default=list(TEXTS), choices=list(TEXTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        posts = converged.posts(options.data_dir)
        texts = posts.loc[posts["split"] == options.split, "text"]
        engine = Engine(converged.fine_tuned(posts, folder / "model"))
        rows = []
        for size in options.tokens:
            n_texts, reference_passes = TEXTS[size]
            for number in range(n_texts):
                tokens = converged.joined(engine.classifier, texts, size, number)
                path = folder / f"{options.split}-{size}-{number}.npy"
                halves = converged.reference(engine, tokens, reference_passes, path)
                errors = measure(engine, tokens, halves, others=number < OTHERS.get(size, 0))
                rows += [row | {"tokens": size} for row in errors]
    table = pd.DataFrame(rows)
    print(
        "Median error\n",
        table.pivot_table("error", "estimator", "tokens", "median").to_string(float_format="{:.4f}".format),
    )
    self_assessed = table.dropna()
    ratio = self_assessed["stored"] / self_assessed["error"]
    self_assessed = self_assessed.assign(ratio=ratio, near=ratio.between(0.5, 2))
    print(
        "Stored error over the true one\n", self_assessed.pivot_table("ratio", "estimator", "tokens", "median").round(2)
    )
    print("Within a factor of two\n", self_assessed.groupby("estimator")["near"].agg(["sum", "size", "mean"]).round(2))


if __name__ == "__main__":
    main()
