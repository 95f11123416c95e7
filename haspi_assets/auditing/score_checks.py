"""Checks that somebody else's scores mean what they are taken to mean."""

from collections.abc import Mapping

import numpy as np

from haspi_assets.checks import Check, CheckResult, between
from haspi_assets.corpora.user_files.scores import one_sided

SCORE_RANGE = Check("score_range", "warn", "scores from 0 to 1 on both sides of 0.5", lambda values: values == "both")
SCORE_DIRECTION = Check(
    "score_direction", "warn", "positives to score higher, or at least an AUROC of 0.45", between(0.45)
)


def check_scores(scores: Mapping[str, np.ndarray], aurocs: Mapping[str, float]) -> list[CheckResult]:
    """Check that the scores lie on both sides of 0.5 and rank positives first. Both arguments are by label."""
    sides = {f"label {label}": one_sided(values) or "both" for label, values in scores.items()}
    areas = {f"AUROC for {label}": area for label, area in aurocs.items() if not np.isnan(area)}
    return [
        SCORE_RANGE.run(
            sides, sides.values(), " The confidence of a winning class is no score: name that class's column too."
        ),
        SCORE_DIRECTION.run(areas, areas.values(), " The column may be the score of the other class."),
    ]
