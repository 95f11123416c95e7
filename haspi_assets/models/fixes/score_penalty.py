"""A penalty on the squared difference between a group's mean score and the rest's, within each true class.

A batch seldom holds a small group's negatives, so its own means would be noise. The differences are taken over the
latest score of every training document instead, and a batch gets its share of their gradient.
"""

from dataclasses import dataclass, field

import numpy as np

WEIGHT = 8.0
"""The penalty's weight when `amount` is 1."""
SHARPNESS = 3.0
"""The factor that turns a χ² score, which lies near ±1, into a logit."""
_MIN_GROUP_SIZE = 5


def class_contrasts(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Labels × documents × (2 · groups). Times scores, a column is a group's mean minus the rest's in a class."""
    contrasts = np.zeros((truth.shape[1], len(members), 2, members.shape[1]), np.float32)
    for label_contrasts, actual in zip(contrasts, truth.T, strict=True):
        for true_class, in_class in enumerate((~actual[:, None], actual[:, None])):
            inside, rest = members & in_class, ~members & in_class
            sizes = inside.sum(axis=0), rest.sum(axis=0)
            both_large_enough = np.minimum(*sizes) >= _MIN_GROUP_SIZE
            label_contrasts[:, true_class] = (inside / sizes[0].clip(1) - rest / sizes[1].clip(1)) * both_large_enough
    return contrasts.reshape(*contrasts.shape[:2], -1)


@dataclass
class ScorePenalty:
    contrasts: np.ndarray
    amount: float
    latest: np.ndarray = field(init=False)
    """Documents × labels: each document's probability when it was last trained on."""

    def __post_init__(self) -> None:
        self.latest = np.full(self.contrasts.shape[1::-1], 0.5, np.float32)
        self._gaps = np.zeros(self.contrasts.shape[::2])
        self._scale = WEIGHT * self.amount / self.contrasts.any(axis=1).sum().clip(1)

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The arrays that a resumed training has to restore, by writing into them."""
        return {"latest": self.latest, "gaps": self._gaps}

    @property
    def value(self) -> float:
        return float(self._scale * np.square(self._gaps).sum())

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        """Rows × labels: the penalty's derivative by each probability, scaled so that the batch stands for all."""
        slopes: np.ndarray = 2 * self._scale * np.einsum("ldk,lk->dl", self.contrasts[:, rows], self._gaps)
        return (slopes * len(self.latest) / len(rows)).astype(np.float32)

    def remember(self, rows: np.ndarray, probabilities: np.ndarray) -> None:
        self._gaps += np.einsum("ldk,dl->lk", self.contrasts[:, rows], probabilities - self.latest[rows], dtype=float)
        self.latest[rows] = probabilities
