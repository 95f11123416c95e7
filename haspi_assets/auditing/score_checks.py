"""Checks that somebody else's scores mean what they are taken to mean."""

from collections.abc import Mapping

import numpy as np

from haspi_assets.checks import Check, CheckResult, Failures, between, shown
from haspi_assets.corpora.user_files.scores import one_sided

SCORE_RANGE = Check[Failures](
    "score_range",
    "warn",
    "scores from 0 to 1 on both sides of 0.5",
    lambda values: values == "both",
    failure=lambda failures: (
        f"The scores of {failures.count('label', 'labels')} all lie on one side of 0.5 "
        f"({failures.examples(lambda label, side: f'{label}: {side}')}), so they may not be the label's probability."
    ),
    advice="For verdicts, check which is named positive. A winning class's confidence needs that class's column too.",
)
ONE_SCALE = Check[Failures](
    "one_scale",
    "warn",
    "log-probabilities in all of a server's replies, or in none",
    lambda shares: (shares == 0) | (shares == 1),
    failure=lambda failures: (
        "The server gave log-probabilities in only some replies "
        f"({failures.examples(lambda label, share: f'{label}: {share:.0%}')}). The others score 0 or 1 whatever the "
        "threshold, so rates and AUROC mix two scales."
    ),
    advice="To go by the words alone, give `request: {logprobs: false}`.",
)
SCORE_DIRECTION = Check[Failures](
    "score_direction",
    "warn",
    "positives to score higher, or at least an AUROC of 0.45",
    between(0.45),
    failure=lambda failures: (
        f"Positives score lower than negatives for {failures.count('label', 'labels')} "
        f"({failures.examples(lambda label, auroc: f'{label} has an AUROC of {shown(auroc)}')}), "
        "so the verdicts may be reversed. Check which column holds the label's score."
    ),
    advice="The column may be the score of the other class.",
)


def check_scores(scores: Mapping[str, np.ndarray], aurocs: Mapping[str, float]) -> list[CheckResult]:
    """Check that the scores lie on both sides of 0.5 and rank positives first. Both arguments are by label."""
    sides = [one_sided(values) or "both" for values in scores.values()]
    known_aurocs = {label: auroc for label, auroc in aurocs.items() if not np.isnan(auroc)}
    return [
        SCORE_RANGE.run(scores, sides, "label {}".format),
        SCORE_DIRECTION.run(known_aurocs, known_aurocs.values(), "AUROC for {}".format),
    ]
