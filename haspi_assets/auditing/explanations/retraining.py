"""Remove and retrain (Hooker et al. 2019): what a head can still learn without an explainer's top tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.auditing.linearised import paired_auroc
from haspi_assets.auditing.population import Population

_NUMBERS = ["whole_value", "value", "random_value", "delta", "ci_low", "ci_high"]

RANDOM_DRAWS = 3
"""How often random words are removed, for the baseline."""


def retraining_table(
    population: Population, whole: np.ndarray, ranked: np.ndarray, at_random: np.ndarray
) -> pd.DataFrame:
    """Rows of the table `retraining`, from the scores of heads that were refitted on whole texts, and on texts without
    the explainer's top tokens (documents × labels), and without random ones (draws × documents × labels).
    """

    def rows() -> Iterator[dict[str, Any]]:
        for column, label in enumerate(population.actual):
            stacks = [
                np.broadcast_to(scores[..., column], at_random.shape[:2]) for scores in (whole, ranked, at_random)
            ]
            with_all, without_top, without_random = (paired_auroc(population, stack, label) for stack in stacks)
            if not (with_all and without_top and without_random) or np.isnan(stacks).any():
                yield {"label": label, "reason": "the label has too few of one class in the sampled documents"}
                continue
            change = (without_top - without_random).estimate()
            areas = [area.by_seed.mean() for area in (with_all, without_top, without_random)]
            yield {"label": label, **dict(zip(_NUMBERS, [*areas, change.value, *change.bounds], strict=True))}

    table = pd.DataFrame(rows(), columns=["label", *_NUMBERS, "reason"]).assign(n_documents=len(whole))
    return table.astype(dict.fromkeys(_NUMBERS, float) | {"reason": "str"})
