"""shap's own Partition explainer, with the masking engine as its model."""

from collections.abc import Iterator, Sequence

import numpy as np
import shap

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.coalitions import no_coalitions, play, requests_for
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import Options

_MASKS_A_CALL = 64  # shap decides what to refine next between calls, so larger ones spend the budget less well


def span_tree(words: np.ndarray) -> np.ndarray:
    """A linkage matrix that halves the text again and again, splitting a word's tokens last."""
    merges: list[tuple[int, int, int, int]] = []

    def join(start: int, stop: int) -> int:
        if stop - start == 1:
            return start
        cuts = start + 1 + np.flatnonzero(np.diff(words[start:stop]))
        middle = (start + stop) // 2
        cut = int(cuts[np.abs(cuts - middle).argmin()]) if len(cuts) else middle
        merges.append((join(start, cut), join(cut, stop), stop - start, stop - start))
        return len(words) + len(merges) - 1

    join(0, len(words))
    return np.array(merges, dtype=float)


class _MaskAsInput(shap.maskers.Masker):
    """Hands shap's mask to the model as it is. The engine applies it, to ids rather than to text."""

    immutable_outputs = True

    def __init__(self, words: np.ndarray) -> None:
        self.shape = (1, len(words))
        self.clustering = span_tree(words)

    def __call__(self, mask: np.ndarray, _: np.ndarray) -> tuple[np.ndarray]:
        return (mask[None],)


def partition_shap(engine: Engine, documents: Sequence[Tokens], options: Options) -> Iterator[Explanation]:
    for tokens in documents:
        if tokens.n_players > 1:
            yield _explain(engine, tokens, options)
        else:  # shap needs a tree
            [game] = play(engine, [tokens], no_coalitions, options.background)
            yield game.explanation(game.score - game.base_value)


def _explain(engine: Engine, tokens: Tokens, options: Options) -> Explanation:
    n_units = tokens.n_players
    cache: dict[bytes, np.ndarray] = {}

    def payoffs(masks: np.ndarray) -> np.ndarray:
        if unscored := {mask.tobytes(): mask for mask in masks if mask.tobytes() not in cache}:
            [(_, scores)] = engine.run(
                [(None, requests_for(tokens, np.array(list(unscored.values())), options.background))]
            )
            cache.update(zip(unscored, np.mean(scores, axis=0), strict=True))
        return np.array([cache[mask.tobytes()] for mask in masks])

    explainer = shap.PartitionExplainer(
        lambda masks: np.nan_to_num(payoffs(masks)),
        _MaskAsInput(tokens.word_index[tokens.content] if tokens.units is None else np.arange(n_units)),
    )

    def values_with(coalitions: int) -> np.ndarray:
        state = np.random.get_state()  # noqa: NPY002 (shap breaks ties with NumPy's global generator)
        np.random.seed(0)  # noqa: NPY002
        try:
            result = explainer(np.ones((1, n_units)), max_evals=coalitions + 2, batch_size=_MASKS_A_CALL, silent=True)
        finally:
            np.random.set_state(state)  # noqa: NPY002
        return np.asarray(result.values[0])

    values = values_with(options.coalitions)
    score, base = payoffs(np.array([[True] * n_units, [False] * n_units]))
    explanation = Explanation.of_content(tokens, values, score, base, (len(cache) - 1) * options.backgrounds + 1)
    if len(cache) + 1 < options.coalitions and n_units * n_units <= 2 * options.coalitions:
        return explanation  # shap had no coalition left to ask for
    # Nothing is sampled, so the error is judged by how far the later coalitions still moved the values.
    moved = np.square(values - values_with(options.coalitions // 2)).sum(axis=0)
    errors = moved / np.square(values).sum(axis=0).clip(1e-20)
    # Each split of a span costs two coalitions, so with fewer some units are never told apart.
    return explanation.with_error(np.maximum(errors, 1 - options.coalitions / (2 * n_units - 2)))
