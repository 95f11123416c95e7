"""Exact attributions: the terms that an additive head's score is the sum of."""

from collections.abc import Sequence

import numpy as np
import torch

from haspi_assets.encoding.batching import map_batches
from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import Options, require_own


def exact(engine: Engine, documents: Sequence[Tokens], options: Options) -> list[Explanation]:
    require_own("exact", engine.classifier.own_explainer)
    return head_shares(engine, documents)


@torch.inference_mode()
def head_shares(engine: Engine, documents: Sequence[Tokens]) -> list[Explanation]:
    classifier = engine.classifier

    def contributions(rows: np.ndarray) -> list[np.ndarray]:
        batch = classifier.batch([documents[row] for row in rows])
        return [part.cpu().numpy() for part in classifier.contributions(*batch)]

    base = classifier.readout.base.detach().cpu().numpy()
    explained = {}
    lengths = [len(document) for document in documents]
    for rows, (scores, values) in map_batches(lengths, classifier.runtime, contributions):
        for row, score, value in zip(rows, scores, values, strict=True):
            explained[row] = Explanation(documents[row], value[: lengths[row]], score, base, evaluations=1)
        engine.advance(len(rows))
    return [explained[row] for row in range(len(documents))]
