"""One text's verdict and each word's share, for the terminal."""

import numpy as np

from haspi_assets.encoding.words import split_words
from haspi_assets.explain.explanation import MOSTLY_NOISE, Explanation
from haspi_assets.models.decisions.card import Card
from haspi_assets.report.output import print_table, say

_BAR_WIDTH, _EXCERPT = 16, 48


def _excerpt(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _EXCERPT else f"{text[: _EXCERPT - 17]} … {text[-14:]}"


def print_verdict(text: str, explanation: Explanation, card: Card) -> None:
    words = split_words(text)
    read, values, special = explanation.by_word()
    by_unit = (tokens := explanation.tokens).units is not None and tokens.n_players < len(read)
    for column, decision in enumerate(card.decisions):
        score, base = float(explanation.score[column]), float(explanation.base_value[column])
        if decision.threshold is None:
            say(f"\n{decision.label}: no verdict, as {decision.reason}", style="bold")
            continue
        [needed] = card.thresholds(explanation.score[None].astype(float))[decision.label]
        verdict = "yes" if score >= needed else "no"
        say(
            f"\n{decision.label}: {verdict} (score {score:.4f}, threshold {needed:.4f})",
            style="bold",
        )
        shares = [(words[word], float(value)) for word, value in zip(read, values[:, column], strict=True)]
        if by_unit:
            shares = list(
                zip(map(_excerpt, tokens.unit_texts()), explanation.by_unit()[:, column].tolist(), strict=True)
            )
        shares.append(("(special tokens)", float(special[column])))
        unit = max(abs(value) for _, value in shares) / _BAR_WIDTH or 1.0
        rows = [(word, value, ("+" if value > 0 else "−") * round(abs(value) / unit)) for word, value in shares]
        print_table(["passage" if by_unit else "word", "share", ""], rows)
        if explanation.error is not None:
            error = float(explanation.error[column])
            noise = " They are mostly noise: do not read them one by one." if error >= MOSTLY_NOISE else ""
            say(
                f"The shares' estimated error is {error:.2g}, where 1 is no better than all zeros.{noise}",
                style="yellow" if noise else "",
            )
        say(f"base {base:.4f} + shares {np.sum([value for _, value in shares]):.4f}; score {score:.4f}")
    if explanation.instability:
        say(f"\nWarning: this estimate is unstable: {explanation.instability}.", style="yellow")
    if len(read) < len(words):
        say(f"\nThe model did not read {len(words) - len(read):,} of the {len(words):,} words.")
