"""The explainers by name. Importing this loads none of them, so that a study can be planned without torch."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError, Options

if TYPE_CHECKING:
    from haspi_assets.explain.engine import Engine


@dataclass(frozen=True)
class Explainer:
    """Stands for the function `name(engine, documents, options)` in the module of the same name."""

    description: str
    passes: Callable[[int, Options], int]
    """At most this many forward passes for a document with so many tokens, special ones not counted."""
    options: tuple[str, ...] = ()
    """The options that it reads. No other makes its results stale."""
    comes_with_head: bool = False
    """Then it is read off the head, and covers every test document."""
    looks_inside: bool = False
    """Whether it needs more of a model than its scores."""


def _sampled(tokens: int, options: Options) -> int:
    return (min(2**tokens, options.coalitions + 2) - 1) * options.backgrounds + 1


_SAMPLING = ("coalitions", "background")
EXPLAINERS = {
    "exact": Explainer(
        "Each word's exact share of the score, for every test document.",
        lambda tokens, options: 1,
        comes_with_head=True,
    ),
    "best_additive": Explainer(
        "Each word's share in the linear head nearest to this one.", lambda tokens, options: 1, comes_with_head=True
    ),
    "kernel_shap": Explainer("Shapley values, estimated from sampled coalitions of tokens.", _sampled, _SAMPLING),
    "partition_shap": Explainer("Owen values over nested spans of words, by the shap library.", _sampled, _SAMPLING),
    "integrated_gradients": Explainer(
        "The score's gradient, integrated from a baseline to the text.",
        lambda tokens, options: options.steps + 2,
        ("steps", "baseline", "gradient"),
        looks_inside=True,
    ),
    "occlusion": Explainer("The fall in the score when one token is masked.", lambda tokens, options: tokens + 2),
    "lime": Explainer(
        "A linear model fitted to masked versions of the text.",
        lambda tokens, options: (options.coalitions + 1) * options.backgrounds + 1,
        _SAMPLING,
    ),
    "attention": Explainer(
        "The last layer's attention from what the head reads.", lambda tokens, options: 3, looks_inside=True
    ),
    "random": Explainer("Seeded random values: the floor that an explainer has to beat.", lambda tokens, options: 2),
}


def explain(name: str, engine: "Engine", documents: Sequence[Tokens], options: Options) -> list[Explanation]:
    """An explanation of each document, for all labels."""
    if EXPLAINERS[name].looks_inside and engine.classifier.backbone is None:
        raise NotApplicableError("this model only gives scores for texts")
    explainer = getattr(importlib.import_module(f"haspi_assets.explain.{name}"), name)
    explained: Iterable[Explanation] = explainer(engine, documents, options)
    if EXPLAINERS[name].comes_with_head or (name == "integrated_gradients" and options.gradient == "norm"):
        return list(explained)
    return [explanation.settle_single_word() for explanation in explained]
