"""Does an arm treat a group differently? Signed gaps across its seeds, tested with Holm's correction."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from haspi_assets.metrics.gaps import GAPS
from haspi_assets.metrics.inference import Change
from haspi_assets.metrics.linearised import Outputs, Population
from haspi_assets.metrics.verdicts import ALPHA, with_adjusted_p

_NUMBERS = ["signed_gap", "ci_low", "ci_high", "group_value", "rest_value", "z", "error", "freedom"]
_COLUMNS = {
    **dict.fromkeys(["metric", "label", "axis", "group_name", "reason"], "str"),
    **dict.fromkeys(_NUMBERS, "float"),
    **dict.fromkeys(["n_group", "n_seeds"], "Int64"),
    "reliable": "bool",
}


def disparities(population: Population, models: Sequence[Outputs]) -> pd.DataFrame:
    rows = []
    for label, actual in population.actual.items():
        predicted = np.array([model.varying[label] for model in models if label in model.varying])
        for group, inside in population.groups.items():
            shared = {"label": label, "axis": group[0], "group_name": group[1], "n_group": inside.sum()}
            shared["reliable"] = population.is_reliable(label, group)
            for metric in ("dpd", "tpr_gap", "fpr_gap", "base_rate_gap"):
                verdicts = actual[None].astype(float) if metric == "base_rate_gap" else predicted
                rates = population.rates(verdicts, label, group, GAPS[metric].rates[0]) if len(verdicts) else None
                if rates is None:
                    reason = "fewer than two documents or clusters on one side" if len(verdicts) else None
                    rows.append(shared | {"metric": metric, "reason": reason or "no model gives both verdicts"})
                    continue
                gap = (rates[0] - rates[1]).estimate()
                found = {
                    "signed_gap": gap.value,
                    "group_value": rates[0].by_seed.mean(),
                    "rest_value": rates[1].by_seed.mean(),
                }
                rows.append(shared | asdict(Change.of(gap)) | found | {"metric": metric, "n_seeds": len(verdicts)})
    table = with_adjusted_p(pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS))
    table[["ci_low", "ci_high"]] = table[["ci_low", "ci_high"]].clip(-1, 1)
    return table.assign(found=table["p_adjusted"] < ALPHA).drop(columns=["z", "error", "freedom"])
