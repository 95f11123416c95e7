"""A tiny BERT fine-tuned on HateXplain, texts of joined posts, and their converged Shapley values, kept in a folder."""

from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
from huggingface_hub import snapshot_download

from haspi_assets.corpora.builtin import hatexplain
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import Tokens, load_tokeniser
from haspi_assets.explain.engine import Engine, Request
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.finetune.fitting import Examples, finetune, load_for_training, untrained_classifier
from haspi_assets.models.finetune.trainer import Recipe
from haspi_assets.models.opening import open_classifier

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
DATA = Path(__file__).parents[2] / "shared" / "data" / "hatexplain"
BRUTE_FORCE = 12


def posts(data: Path) -> pd.DataFrame:
    records = hatexplain.read({name: data / name for name in hatexplain.SOURCE.downloads})
    return records.documents.assign(toxic=records.labels["toxic"] == "1")


def fine_tuned(table: pd.DataFrame, folder: Path) -> Classifier:
    encoder = Path(snapshot_download(ENCODER, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    if not (folder / "encoder.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        recipe = Recipe(epochs=1, learning_rate=1e-4, batch_size=16)
        tokeniser = load_tokeniser(encoder)
        runtime = Runtime()
        splits = (table[table["split"] == name] for name in ("train", "validation"))
        train, validation = (
            Examples(tokeniser(split["text"].tolist()), split[["toxic"]].to_numpy()) for split in splits
        )
        model = untrained_classifier(
            load_for_training(encoder, recipe, runtime), tokeniser, ["toxic"], recipe, 0, runtime
        )
        finetune(model, train, validation, recipe, 0, folder, folder / "scratch")
    return open_classifier(folder, encoder, Runtime())


def joined(classifier: Classifier, texts: pd.Series, size: int, number: int) -> Tokens:
    """Join posts in an order that `number` seeds, and cut the text to `size` tokens."""
    [whole] = classifier.tokeniser([" ".join(texts.sample(60, random_state=1000 * size + number))])
    kept = np.r_[: size + 1, -1]
    return Tokens(whole.ids[kept], whole.word_index[kept], whole.spans[kept], size + 2)


def _by_definition(engine: Engine, tokens: Tokens) -> np.ndarray:
    """Exact Shapley values, from the payoffs of all coalitions. The bits of a coalition's number are its players."""
    size = len(tokens.content)
    keep = (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(bool)
    payoffs = engine.scores(Request(tokens, keep))[:, 0]
    weight_by_size = [1 / size / comb(size - 1, n_others) for n_others in range(size)]
    values = []
    for player in range(size):
        without_player = np.flatnonzero(~keep[:, player])
        marginal_contributions = payoffs[without_player + 2**player] - payoffs[without_player]
        values.append(marginal_contributions @ np.take(weight_by_size, keep[without_player].sum(axis=1)))
    return np.array(values)


def _by_regression(engine: Engine, tokens: Tokens, passes: int, draw: np.random.Generator) -> np.ndarray:
    """Plain weighted least squares on complementary pairs, with no shrinkage."""
    size = len(tokens.content)
    sizes = np.arange(passes // 2) % (size - 1) + 1
    keep = draw.permuted(np.arange(size) < sizes[:, None], axis=1)
    full_and_empty = np.array([[True] * size, [False] * size])
    whole, nothing, *payoffs = engine.scores(Request(tokens, np.vstack([full_and_empty, keep, ~keep])))[:, 0]
    paired_differences = np.subtract(*np.split(np.array(payoffs), 2)) / 2 - (sizes / size - 0.5) * (whole - nothing)
    sqrt_weights = (sizes * (size - sizes) * np.bincount(sizes)[sizes]) ** -0.5
    values = np.linalg.lstsq(
        (keep - sizes[:, None] / size) * sqrt_weights[:, None], paired_differences * sqrt_weights, rcond=1e-8
    )[0]
    return values - values.mean() + (whole - nothing) / size


def reference(engine: Engine, tokens: Tokens, passes: int, path: Path) -> np.ndarray:
    """Two independent estimates, each from half the passes. Short texts get their exact values twice."""
    if not path.exists():
        if len(tokens.content) <= BRUTE_FORCE:
            np.save(path, [_by_definition(engine, tokens)] * 2)
        else:
            np.save(path, [_by_regression(engine, tokens, passes // 2, np.random.default_rng(seed)) for seed in (1, 2)])
    return np.load(path)


def error_of(values: np.ndarray, halves: np.ndarray) -> float:
    """The squared error over the values' squared size. Products across the halves cancel their own noise."""
    return float((values - halves[0]) @ (values - halves[1]) / (halves[0] @ halves[1]))
