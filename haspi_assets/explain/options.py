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
    """With it, `coalitions` is a cap, and a document gets only as many as bring its error down to this."""
    unit: Unit = "token"
    own: Callable[..., Any] | None = None
    """A user's explainer."""
    background: Sequence[Tokens] = ()
    """Documents whose tokens replace masked ones in those explainers. With none, the mask token does."""
    steps: int = 50
    baseline: Literal["mask", "zero"] = "mask"
    gradient: Literal["signed", "norm"] = "signed"
    """`norm` is the published form: of the sum of the labels' probabilities, and one L2 norm a token."""

    @property
    def backgrounds(self) -> int:
        """The inputs that one coalition costs."""
        return len(self.background) or 1


def explainer_options(settings: Mapping[str, Any], background: Sequence[Reading], tokeniser: Tokeniser) -> Options:
    """From a study's settings, in which `background` is only a number of documents."""
    return Options(**{**settings, "background": tokeniser(background)})


class NotApplicableError(Exception):
    """The explainer cannot work on this model. The message is the reason that is stored."""


class WrongValuesError(InputError):
    """A user's explainer broke its contract. The message follows its name."""

    def __init__(self, message: str, place: int = 0) -> None:
        super().__init__(message)
        self.place = place
        """Of the document, among those that were given."""


def require_own(explainer: str, own: str | None) -> None:
    """For the explainers that come with a head."""
    if explainer == "exact" and own != explainer:
        raise NotApplicableError("it needs a score that is a sum over tokens, as with `objective: chi2` or most heads")
    if own != explainer:
        raise NotApplicableError("this head has an exact split, so use `exact`" if own else "it is for learned heads")
