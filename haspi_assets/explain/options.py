"""Settings of the explainers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from haspi_assets.encoding.tokens import Reading, Tokeniser, Tokens
from haspi_assets.encoding.units import Unit
from haspi_assets.errors import InputError


@dataclass(frozen=True)
class Options:
    coalitions: int = 512
    """Masked versions of a document, for the SHAP explainers and LIME."""
    target_error: float | None = None
    """If set, `coalitions` is a cap, and a document gets only as many as bring its error down to this target."""
    unit: Unit = "token"
    own: Callable[..., Any] | None = None
    """A user's explainer."""
    background: Sequence[Tokens] = ()
    """Documents whose tokens replace masked ones in the SHAP explainers and LIME. With none, the mask token does."""
    steps: int = 50
    baseline: Literal["mask", "zero"] = "mask"
    gradient: Literal["signed", "norm"] = "signed"
    """`norm` is the published form: the gradient of the sum of the labels' probabilities, as one L2 norm a token."""

    @property
    def backgrounds(self) -> int:
        """The number of model inputs that one coalition costs."""
        return len(self.background) or 1


def explainer_options(settings: Mapping[str, Any], background: Sequence[Reading], tokeniser: Tokeniser) -> Options:
    """Make the options from a study's settings, in which `background` is only a number of documents."""
    return Options(**{**settings, "background": tokeniser(background)})


class NotApplicableError(Exception):
    """The explainer cannot work on this model. The message is the reason that is stored."""


class WrongValuesError(InputError):
    """A user's explainer broke its contract. The message completes a sentence that starts with the explainer's name."""

    def __init__(self, message: str, place: int = 0) -> None:
        super().__init__(message)
        self.place = place
        """The index of the document among the documents that the explainer was given."""


def require_own(explainer: str, head_explainer: str | None) -> None:
    """Raise NotApplicableError unless `explainer` is the one that comes with the model's head."""
    if explainer == "exact" and head_explainer != explainer:
        raise NotApplicableError("it needs a score that is a sum over tokens, as with `objective: chi2` or most heads")
    if head_explainer != explainer:
        raise NotApplicableError(
            "this head has an exact split, so use `exact`" if head_explainer else "it is for learned heads"
        )
