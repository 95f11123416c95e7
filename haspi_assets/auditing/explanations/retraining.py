"""Remove and retrain (Hooker et al. 2019): what a head can still learn without an explainer's top tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.linearised import auroc
from haspi_assets.auditing.population import Population

_NUMBERS = ["whole_value", "value", "random_value", "delta", "ci_low", "ci_high"]

RANDOM_DRAWS = 3
"""How often random words are removed, for the baseline."""


def retraining_table(
    population: Population, whole: np.ndarray, ranked: np.ndarray, at_random: np.ndarray
) -> pd.DataFrame:
    """From the refitted heads' scores as documents × labels; for the random rankings, draws × documents × labels."""

    def rows() -> Iterator[dict[str, Any]]:
        for at, (label, actual) in enumerate(population.actual.items()):
            stacks = [np.broadcast_to(own[..., at], at_random.shape[:2]).copy() for own in (whole, ranked, at_random)]
            before, ours, theirs = (
                auroc(population, own, actual, population.labelled[label] & ~actual, paired=True) for own in stacks
            )
            if not (before and ours and theirs) or np.isnan(stacks).any():
                yield {"label": label, "reason": "the label has too few of one class in the sampled documents"}
                continue
            change = (ours - theirs).estimate()
            numbers = [*(own.by_seed.mean() for own in (before, ours, theirs)), change.value, *change.bounds]
            yield {"label": label, **dict(zip(_NUMBERS, numbers, strict=True))}

    table = pd.DataFrame(rows(), columns=["label", *_NUMBERS, "reason"]).assign(n_documents=len(whole))
    return table.astype(dict.fromkeys(_NUMBERS, float) | {"reason": "str"})
