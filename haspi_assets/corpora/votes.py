"""Raters' votes on a label, and the rules that join them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

NAMED_RULES = ("majority", "any", "all")


@dataclass(frozen=True)
class Votes:
    """For each document, how many raters voted, and how many of them for the label."""

    total: np.ndarray
    positive: np.ndarray

    @property
    def is_tied(self) -> np.ndarray:
        is_tied: np.ndarray = (self.total > 0) & (2 * self.positive == self.total)
        return is_tied

    @property
    def is_split(self) -> np.ndarray:
        is_split: np.ndarray = (self.positive > 0) & (self.positive < self.total)
        return is_split

    def truth(self, rule: str | float) -> pd.arrays.BooleanArray:
        """By one of NAMED_RULES, or from a share of the votes. Null without a vote, and for a tied majority."""
        needed = {"majority": self.total // 2 + 1, "any": 1, "all": self.total}
        # 0.67 is meant to be met by two votes of three.
        least = needed[rule] if isinstance(rule, str) else np.maximum(np.ceil((rule - 0.005) * self.total), 1)
        return pd.arrays.BooleanArray(self.positive >= least, (self.total == 0) | (self.is_tied & (rule == "majority")))
